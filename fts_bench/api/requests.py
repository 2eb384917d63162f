"""Each command's options. The Python functions and the command line both take these."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import KW_ONLY, dataclass, field
from inspect import signature
from numbers import Real
from typing import Any, ClassVar, Literal, Self

from fts_bench.core.metric import Metric
from fts_bench.core.options import Options, as_list, option
from fts_bench.core.recipe import BUDGETS, Recipe
from fts_bench.core.settings import DataSource, Machine
from fts_bench.models.registry import network_choices
from fts_bench.paper.presets import (
    CONVERGENCE_MODEL,
    FIRST_MODEL,
    PAPER_FTS,
    PAPER_RIVALS,
    PAPER_RUNS,
)
from fts_bench.util.errors import InputError, require, suggestion
from fts_bench.util.files import PathLike

Code = str | Callable[..., Any]
Rows = Code | Iterable[Code] | Mapping[str, Code]
Models = Code | Iterable[Code | int] | Mapping[str, Code]
Paths = PathLike | Iterable[PathLike] | None

TABLE_MODEL = "128-128"  # the paper's networks are sized for MNIST's 784 pixels


@dataclass(frozen=True, kw_only=True)
class Request(Options):
    plot: Paths = option(None, "FILE", "Draw the result as .png, .svg or .pdf.")
    given: frozenset[str] = field(default=frozenset(), init=False)  # the options that were named
    _name: ClassVar[str] = ""  # of its command, if that is not the class's
    _needed: ClassVar[tuple[str, ...]] = ()  # options for which None would mean "do without"

    @classmethod
    def of(cls, *values: Any, **named: Any) -> Self:
        """None leaves an option at its default."""
        names = {each.name for each in cls.declared()}
        for name in named.keys() - names:
            raise InputError(f"There is no option '{name}' here.{suggestion(name, names)}")
        arguments = signature(cls).bind(*values, **named).arguments
        given = {name: v for name, v in arguments.items() if v is not None or name in cls._needed}
        request = cls(**given)
        object.__setattr__(request, "given", frozenset(given))
        return request

    @property
    def command(self) -> str | None:
        """The line that gives this result again. None if Python gave what no line can say."""
        placing = (*DataSource.declared(), *Machine.declared())
        idle = {
            "quiet",
            "plot",
            "output",
            *(each.name for each in placing if not each.in_rerun_command),
        }
        words = ["fts-bench", self._name or type(self).__name__.lower()]
        for each in (each for each in self.declared() if each.name in self.given - idle):
            given = getattr(self, each.name)
            values = (
                self.datasets
                if each.name == "dataset" and isinstance(self, DataSource)
                else as_list(given)
            )
            plain: Any = str if each.name == "model" else str | os.PathLike | Real
            if isinstance(given, Mapping) or not all(isinstance(v, plain) for v in values):
                return None
            for value in values:
                words += [each.flag] * value if each.value_type is bool else [each.flag, str(value)]
        return shlex.join(words)


@dataclass(frozen=True, kw_only=True)
class StudyRequest(Request, Recipe, DataSource, Machine):
    seeds: int = option(PAPER_RUNS, "N", "How many seeds to train.", within=(1, 100_000))
    seed: int = option(0, "S", "The first seed.", within=(0, 2**32 - 1))
    metric: Literal["accuracy", "loss"] | None = option(
        None,
        "",
        "What to judge by.",
        default_text="accuracy; for text and regression, loss",
    )
    details: bool = option(False, "", "Print every table and note, and not only a summary.")
    quiet: bool = option(False, "", "Show no progress.", short="-q")
    lr: float | str | Iterable[float] = Recipe.lr  # type: ignore[assignment]
    init: Literal["xavier", "he"] = "xavier"

    def check(self, metrics: Set[Metric], smoke: Set[bool]) -> None:
        """Refuse an option that does not suit the columns' metrics, or their being samples."""

    @property
    def auto_rate(self) -> bool:
        rates = set(as_list(self.lr))
        require(
            rates == {"auto"} or "auto" not in rates, "lr", "auto and a number", "one or the other"
        )
        return "auto" in rates

    @property
    def rates(self) -> tuple[float, ...]:
        require(self.lr, "lr", "empty", "at least one number")
        numbers = "lr" in self.given and not self.auto_rate
        return tuple(dict.fromkeys(as_list(self.lr))) if numbers else ()

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    @property
    def recipe(self) -> dict[str, Any]:
        """What overrides each network's usual recipe, but for the rate."""
        names = {each.name for each in Recipe.declared()} - {"lr"}
        return {name: getattr(self, name) for name in names & self.given}


@dataclass(frozen=True)
class WithRows(Request):
    activation: Rows | None = option(
        None,
        "TEXT",
        "A name, name:value, a formula in x or file.py:name. Put 'short=' first to name the row. "
        "Repeatable.",
        short="-a",
    )
    _: KW_ONLY
    output: Paths = option(
        None, "FILE", "Also write .txt, .md, .tex, .html, .csv or .json.", short="-o"
    )


@dataclass(frozen=True)
class WithColumns(WithRows, StudyRequest):
    model: Models = option(
        FIRST_MODEL,
        "MODEL",
        f"{network_choices()} or file.py:name. Put 'short=' first to name the column. Repeatable. "
        f"On a table of your own, the default is {TABLE_MODEL}.",
        short="-m",
    )


@dataclass(frozen=True, kw_only=True)
class WithVerdicts(WithColumns):
    baseline: Code | Iterable[Code] = option(
        "relu", "TEXT", "A row that the others are tested against. Repeatable."
    )
    margin: float | None = option(
        None,
        "NUMBER",
        "The largest difference that counts as equivalent.",
        default_text="0.1 points of accuracy; for a loss, 2.5% of the baseline's, and at most 0.01",
        must=(lambda value: 0 < value <= 100, "above 0 and at most 100"),
    )
    until_decided: bool = option(False, "", "Add seeds until each comparison has a verdict.")
    max_seeds: int = option(40, "N", "Where --until-decided gives up.", within=(1, 1000))
    fail_on: Literal["worse", "not-better"] | None = option(
        None,
        "",
        "Exit with status 3 if that is an activation's overall verdict against any baseline. "
        "Either also fails one that is mixed, diverged or did not learn.",
    )

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + max(self.seeds, 2 * self.until_decided))

    @property
    def most_seeds(self) -> int | None:
        if not self.until_decided:
            alone = "max_seeds" not in self.given
            require(alone, "max-seeds", self.max_seeds, "left out without --until-decided")
            return None
        if "seeds" in self.given:
            least = f"at least --seeds, which is {self.seeds}"
            require(self.max_seeds >= self.seeds, "max-seeds", self.max_seeds, least)
        return self.max_seeds

    def check(self, metrics: Set[Metric], smoke: Set[bool]) -> None:
        if self.margin:
            _require_one_unit("margin", metrics)
        if self.fail_on and any(smoke):
            raise InputError(
                "--fail-on needs verdicts, and a smoke run gives none. Go online for the data, "
                "or give --data-dir a folder that holds it."
            )


@dataclass(frozen=True)
class Train(WithColumns):
    """Train one activation, with loss and accuracy by epoch."""

    activation: Rows | None = PAPER_FTS
    _: KW_ONLY
    seeds: int = 1
    layers: bool = option(False, "", "Show each layer's mean, dead units and zero gradients.")


@dataclass(frozen=True)
class Compare(WithVerdicts):
    """Compare activations, with a verdict on each (Tables 2 and 3)."""

    activation: Rows | None = (*PAPER_RIVALS, "fts:0", PAPER_FTS)


@dataclass(frozen=True)
class Sweep(WithVerdicts):
    """Vary the threshold T, or another parameter (Table 5)."""

    activation: Rows | None = (*PAPER_RIVALS, "fts")
    model: Models = "all"
    _: KW_ONLY
    t_min: float | None = option(
        None, "NUMBER", "The lowest value.", default_text="-0.4, or the activation's own range"
    )
    t_max: float | None = option(None, "NUMBER", "The highest value.", default_text="0")
    step: float | None = option(None, "NUMBER", "From one value to the next.", default_text="0.05")


@dataclass(frozen=True)
class Suite(WithVerdicts):
    """Try an activation on five standard tasks, against ReLU, GELU and Swish."""

    activation: Rows | None = PAPER_FTS
    _: KW_ONLY
    baseline: Code | Iterable[Code] = ("relu", "gelu", "swish")
    _without = (
        "model",
        "dataset",
        "task",
        "label_column",
        "drop_column",
        "keep_column",
        "group_column",
        "image_size",
        "mirror",
    )

    def check(self, metrics: Set[Metric], smoke: Set[bool]) -> None:
        super().check(metrics, smoke)
        if len(smoke) > 1 and not self.given & BUDGETS:
            raise InputError(
                "Some of the suite's data is missing, so hours of training would give no verdict. "
                "Go online for it, or give --data-dir a folder that holds all three sets."
            )


@dataclass(frozen=True)
class Converge(WithColumns):
    """Measure the epochs needed to reach an accuracy or a loss (Figure 7)."""

    activation: Rows | None = PAPER_FTS
    model: Models = CONVERGENCE_MODEL
    _: KW_ONLY
    baseline: Code = option(
        "relu", "TEXT", "The row that the others are set against.", refuse_repeats=True
    )
    target: float | Iterable[float] | None = option(
        None,
        "NUMBER",
        "Another accuracy in percent, or loss, to time. Repeatable.",
        must=(lambda value: 0 < value < 1e38, "a finite number above 0"),
    )
    evals_per_epoch: int = option(8, "N", "How often to evaluate.", within=(1, 1000))

    def check(self, metrics: Set[Metric], smoke: Set[bool]) -> None:
        for target in as_list(self.target):
            if _require_one_unit("target", metrics) == "accuracy":
                require(1 < target <= 100, "target", target, "a percentage above 1, such as 96.5")


@dataclass(frozen=True)
class Reproduce(StudyRequest):
    """Run the paper's whole study, and score its claims."""

    output: PathLike = option("reproduction", "DIR", "The folder to write.", short="-o")
    _needed = ("output",)


@dataclass(frozen=True)
class Catalogue(WithRows):
    """List the activations, or plot any with their derivatives."""

    _name = "activations"


def _require_one_unit(option: str, metrics: Set[Metric]) -> str:
    name, *others = {metric.name for metric in metrics}
    if others:
        raise InputError(
            f"--{option} cannot suit both an accuracy and a loss, and these columns have both. "
            "Leave it out, or give --metric loss."
        )
    return name
