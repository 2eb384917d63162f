"""One request class for each command: its own options, and its defaults for the shared ones.

A class's docstring is the command's line in --help.
"""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from fts_bench.api.requests.base import Request
from fts_bench.api.requests.loops import WithLoop, WithScore
from fts_bench.api.requests.shared import (
    Activations,
    Models,
    Paths,
    StudyRequest,
    TextOrCode,
    WithActivations,
    WithBaselines,
    WithDisplay,
    WithModels,
    WithVerdicts,
    require_one_metric,
)
from fts_bench.core.options import as_list, option
from fts_bench.core.recipe import BUDGETS
from fts_bench.paper.presets import CONVERGENCE_MODEL, PAPER_FTS, PAPER_RIVALS
from fts_bench.util.errors import InputError, require
from fts_bench.util.files import PathLike

if TYPE_CHECKING:
    from fts_bench.studies.task import StudyTask

_LAYERS_HELP = "Measure each layer's flat units, outputs and gradient, from the start to the end."


@dataclass(frozen=True)
class Train(WithModels):
    """Train activations, and show their loss and accuracy by epoch."""

    command_name = "train"
    activation: Activations | None = PAPER_FTS
    _: KW_ONLY
    seeds: int = 1
    layers: bool = option(False, "", _LAYERS_HELP)


@dataclass(frozen=True)
class Compare(WithLoop):
    """Test activations against a baseline (the paper's Tables 2 and 3)."""

    command_name = "compare"
    activation: Activations | None = (*PAPER_RIVALS, "fts:0", PAPER_FTS)
    _: KW_ONLY
    layers: bool = option(False, "", _LAYERS_HELP)


@dataclass(frozen=True)
class Sweep(WithLoop):
    """Vary FTS's threshold T, or any parameter (the paper's Table 5)."""

    command_name = "sweep"
    activation: Activations | None = (*PAPER_RIVALS, "fts")
    model: Models = "all"
    _: KW_ONLY
    t_min: float | None = option(
        None,
        "NUMBER",
        "The lowest value of the swept parameter.",
        default_text="-0.4, or the activation's own range",
    )
    t_max: float | None = option(
        None, "NUMBER", "The highest value of the swept parameter.", default_text="0"
    )
    step: float | None = option(
        None,
        "NUMBER",
        "The distance from one swept value to the next. The length of training is --steps.",
        default_text="0.05",
    )


@dataclass(frozen=True)
class Search(WithLoop):
    """Race many activations, and confirm the best on fresh seeds.

    In -a, b=grid(0.5,1,2) makes one candidate for each value. Several grids multiply.
    """

    command_name = "search"
    _: KW_ONLY
    candidates: Paths = option(
        None, "FILE", "A text file with a candidate on each line, as -a takes it. Repeatable."
    )
    space: bool = option(
        False, "", "Add every binary(unary(x), unary(x)) that the formulas' functions can make."
    )
    finalists: int = option(
        4, "N", "How many candidates to test against the baseline at the end.", within=(1, 100)
    )
    seeds: int = option(10, "N", "How many seeds confirm each finalist.", within=(1, 100_000))
    _without = ("fail_on",)


@dataclass(frozen=True)
class Suite(WithVerdicts):
    """Try an activation on five standard tasks, against ReLU, GELU and Swish.

    The tasks are DFNN-5 on MNIST and on Fashion-MNIST, ResNet-8 on Fashion-MNIST, and GPT and
    GPT-GLU on Tiny Shakespeare. On a CPU, the baselines' runs are published ones that come with
    the package, so only your activation is trained.
    """

    command_name = "suite"
    activation: Activations | None = PAPER_FTS
    model: Models = option(
        "all",
        "MODEL",
        "Only the tasks on this network: dfnn-5, resnet-8, gpt or gpt-glu. Repeatable.",
        short="-m",
    )
    _: KW_ONLY
    baseline: TextOrCode | Iterable[TextOrCode] = ("relu", "gelu", "swish")
    seeds: int = 10
    _without = (
        "dataset",
        "task",
        "label_column",
        "drop_column",
        "keep_column",
        "group_column",
        "image_size",
        "mirror",
    )

    def check_tasks(self, tasks: Sequence["StudyTask"]) -> None:
        super().check_tasks(tasks)
        tasks_without_data = [task for task in tasks if task.smoke]
        if 0 < len(tasks_without_data) < len(tasks) and not self.given & BUDGETS:
            raise InputError(
                "Some of the suite's data is missing, so hours of training would give no verdict. "
                "Go online for it, or give --data-dir a folder that holds all three sets."
            )


@dataclass(frozen=True)
class WithTable(Request):
    """A class of its own, so that the table comes before -a among the positional arguments."""

    file: PathLike | Any = option(
        None,
        "FILE",
        "A CSV, TSV, Excel or Parquet file with a row for each run: activation, seed, the score, "
        "and optionally model and dataset. In Python, also a DataFrame.",
        is_argument=True,
    )
    _: KW_ONLY
    activation_column: str | None = option(
        None, "NAME", "The column that names each run's activation.", default_text="activation"
    )
    seed_column: str | None = option(
        None, "NAME", "The column that holds each run's seed.", default_text="seed"
    )
    task_column: str | Iterable[str] | None = option(
        None, "NAME", "Judge each value of this column as a task of its own. Repeatable."
    )
    ignore_column: str | Iterable[str] | None = option(
        None,
        "NAME",
        "Declare that this column may differ between activations or repeat among runs. Repeatable.",
    )


@dataclass(frozen=True)
class Judge(WithScore, WithBaselines, WithActivations, WithDisplay, WithTable):
    """Give verdicts on a table of runs that were trained elsewhere."""

    command_name = "judge"
    activation: str | Iterable[str] | None = option(
        None,
        "NAME",
        "Judge only this activation, as the table names it. Repeatable.",
        short="-a",
        default_text="all",
    )
    _: KW_ONLY
    baseline: str | Iterable[str] = "relu"


@dataclass(frozen=True)
class Converge(WithModels):
    """Measure the epochs needed to reach a score (the paper's Figure 7)."""

    command_name = "converge"
    activation: Activations | None = PAPER_FTS
    model: Models = CONVERGENCE_MODEL
    _: KW_ONLY
    baseline: TextOrCode = option(
        "relu", "TEXT", "The activation that speed-ups are measured against.", refuse_repeats=True
    )
    target: float | Iterable[float] | None = option(
        None,
        "NUMBER",
        "Also measure the epochs needed to reach this accuracy (in percent) or loss. Repeatable.",
        must=(lambda value: 0 < value < 1e38, "a finite number above 0"),
    )
    evals_per_epoch: int = option(
        8, "N", "How many times in each epoch to score the test set.", within=(1, 1000)
    )

    def check_tasks(self, tasks: Sequence["StudyTask"]) -> None:
        for target in as_list(self.target):
            if require_one_metric("target", tasks) == "accuracy":
                require(1 < target <= 100, "target", target, "a percentage above 1, such as 96.5")


@dataclass(frozen=True)
class Reproduce(StudyRequest):
    """Run the paper's whole study, and score its claims."""

    command_name = "reproduce"
    output: PathLike = option(
        "reproduction", "DIR", "The folder to write.", short="-o", in_rerun_command=False
    )
    _none_is_a_value = ("output",)  # so that output=None is refused, and writes no default folder


@dataclass(frozen=True)
class Catalogue(WithActivations):
    """List the activations, or plot any with their derivatives."""

    command_name = "activations"
