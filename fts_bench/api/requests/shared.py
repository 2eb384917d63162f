"""Groups of options that several commands share. `commands.py` combines them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

from fts_bench.api.requests.base import Request
from fts_bench.core.options import as_list, option
from fts_bench.core.recipe import Recipe
from fts_bench.core.settings import DataSource, Machine
from fts_bench.models.registry import network_choices
from fts_bench.paper.presets import FIRST_MODEL, PAPER_RUNS
from fts_bench.util.errors import InputError, require
from fts_bench.util.files import PathLike

if TYPE_CHECKING:
    from fts_bench.studies.task import StudyTask

TextOrCode = str | Callable[..., Any]
# In a dictionary, the keys are short names for the report.
Activations = TextOrCode | Iterable[TextOrCode] | Mapping[str, TextOrCode]
Models = TextOrCode | Iterable[TextOrCode | int] | Mapping[str, TextOrCode]
Paths = PathLike | Iterable[PathLike] | None

TABLE_MODEL = "128-128"  # the default on a table: the paper's networks are sized for 784 pixels


@dataclass(frozen=True, kw_only=True)
class WithPlot(Request):
    plot: Paths = option(
        None, "FILE", "Draw the result as .png, .svg or .pdf.", in_rerun_command=False
    )


@dataclass(frozen=True, kw_only=True)
class WithDisplay(WithPlot):
    details: bool = option(False, "", "Print every table and note, and not only a summary.")
    quiet: bool = option(False, "", "Show no progress.", short="-q", in_rerun_command=False)


@dataclass(frozen=True, kw_only=True)
class StudyRequest(WithDisplay, Recipe, DataSource, Machine):
    """The options of every command that trains."""

    seeds: int = option(
        PAPER_RUNS, "N", "How many seeds to train each activation with.", within=(1, 100_000)
    )
    seed: int = option(0, "S", "The first seed.", within=(0, 2**32 - 1))
    metric: Literal["accuracy", "loss"] | None = option(
        None,
        "",
        "The test score that activations are judged by.",
        default_text="accuracy; for text and regression, loss",
    )
    dry_run: bool = option(
        False,
        "",
        "Only say how many runs would be trained, and about how long that would take.",
        in_rerun_command=False,
    )
    # Two options of the recipe, with the values that a user may give.
    lr: float | str | Iterable[float] = Recipe.lr  # type: ignore[assignment]
    init: Literal["xavier", "he"] = "xavier"

    def check_tasks(self, tasks: Sequence["StudyTask"]) -> None:
        """Refuse options that do not suit the tasks. Called once their data is loaded."""

    @property
    def auto_learning_rate(self) -> bool:
        """Whether --lr auto was given."""
        values = set(as_list(self.lr))
        is_auto = any(isinstance(value, str) for value in values)
        require(not is_auto or len(values) == 1, "lr", "auto and a number", "one or the other")
        return is_auto

    @property
    def tuning_start(self) -> float | None:
        """The RATE of --lr auto:RATE, if that was given."""
        if not self.auto_learning_rate:
            return None
        start = as_list(self.lr)[0].partition(":")[2]
        return float(start) if start else None

    @property
    def learning_rates(self) -> tuple[float, ...]:
        """The numbers that were given to --lr, without repeats."""
        require(self.lr, "lr", "empty", "at least one number")
        if "lr" not in self.given or self.auto_learning_rate:
            return ()
        return tuple(dict.fromkeys(as_list(self.lr)))

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def recipe_overrides(self) -> dict[str, Any]:
        """The given options that change a network's default recipe, except for --lr."""
        recipe_options = {declared.name for declared in Recipe.declared()} - {"lr"}
        return {name: getattr(self, name) for name in recipe_options & self.given}


@dataclass(frozen=True)
class WithActivations(WithPlot):
    activation: Activations | None = option(
        None,
        "TEXT",
        "An activation: a name, name:value, a formula in x, or file.py:name. On a GPT, also "
        "gated(ACTIVATION). Put 'NAME=' first to give it a short name. Repeatable.",
        short="-a",
    )
    _: KW_ONLY
    output: Paths = option(
        None,
        "FILE",
        "Also write the result as .txt, .md, .tex, .html, .csv or .json.",
        short="-o",
        in_rerun_command=False,
    )


@dataclass(frozen=True)
class WithModels(WithActivations, StudyRequest):
    model: Models = option(
        FIRST_MODEL,
        "MODEL",
        f"A network: {network_choices()} or file.py:name, which may have arguments such as "
        "(width=32). Put 'NAME=' first to give it a short name. Repeatable. all is the paper's "
        f"five dense networks. On a table of your own, the default is {TABLE_MODEL}.",
        short="-m",
    )


@dataclass(frozen=True, kw_only=True)
class WithBaselines(Request):
    """The options of every command that gives verdicts."""

    baseline: TextOrCode | Iterable[TextOrCode] = option(
        "relu", "TEXT", "The activation that the others are tested against. Repeatable."
    )
    margin: float | None = option(
        None,
        "NUMBER",
        "The largest difference that counts as equivalent.",
        default_text="0.1 points of accuracy; for a loss, 2.5% of the baseline's, and at most "
        "0.01; for your own score, none",
        must=(lambda value: 0 < value < 1e38, "a finite number above 0"),
    )
    fail_on: Literal["worse", "not-better"] | None = option(
        None,
        "",
        "For CI. With worse, exit with status 3 if an activation is worse than a baseline. With "
        "not-better, also if it is equivalent or inconclusive. Both fail one that diverged, did "
        "not learn, or is mixed: better on some tasks and worse on others.",
    )


@dataclass(frozen=True, kw_only=True)
class WithVerdicts(WithBaselines, WithModels):
    """The options of the commands that train activations and test them against baselines."""

    until_decided: bool = option(False, "", "Add seeds until each comparison has a verdict.")
    max_seeds: int = option(
        40, "N", "The number of seeds at which --until-decided gives up.", within=(1, 1000)
    )

    @property
    def seed_range(self) -> range:
        seeds = max(self.seeds, 2) if self.until_decided else self.seeds  # a test needs two
        return range(self.seed, self.seed + seeds)

    @property
    def seed_limit(self) -> int | None:
        """--max-seeds, or None without --until-decided."""
        if not self.until_decided:
            left_out = "max_seeds" not in self.given
            require(left_out, "max-seeds", self.max_seeds, "left out without --until-decided")
            return None
        if "seeds" in self.given:
            wanted = f"at least --seeds, which is {self.seeds}"
            require(self.max_seeds >= self.seeds, "max-seeds", self.max_seeds, wanted)
        return self.max_seeds

    def check_tasks(self, tasks: Sequence["StudyTask"]) -> None:
        if self.margin and not tasks[0].is_external:
            require_one_metric("margin", tasks)
            require(self.margin <= 100, "margin", self.margin, "above 0 and at most 100")
        if self.fail_on and any(task.smoke for task in tasks):
            raise InputError(
                "--fail-on needs verdicts, and a smoke run gives none. Go online for the data, "
                "or give --data-dir a folder that holds it."
            )


def require_one_metric(option_name: str, tasks: Sequence["StudyTask"]) -> str:
    """Return the name of the tasks' metric. Refuses the option if they have different ones."""
    names = {task.metric.name for task in tasks}
    if len(names) > 1:
        raise InputError(
            f"--{option_name} cannot suit both an accuracy and a loss, and these tasks have both. "
            "Leave it out, or give --metric loss."
        )
    return names.pop()
