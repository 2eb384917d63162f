"""What a study sets out to train."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import Plan
from fts_bench.core.run import RunSpec
from fts_bench.studies.column import Column, Problem
from fts_bench.util.errors import InputError

MAX_RUNS = 100_000
Watch = Callable[[Architecture, Activation], Plan]


@dataclass(frozen=True)
class Design:
    problems: list[Problem]  # one for each column
    activations: list[Activation]
    seeds: range
    rates: tuple[float, ...] = ()  # none for the recipe's own; of several, each row gets its best
    watch: Watch = lambda model, row: Plan()  # what to measure along each run
    arguments: list[str] | None = None  # the options as a command line, if they can be one

    def __post_init__(self) -> None:
        runs = len(self.problems) * len(self.activations) * len(self.rates or [0]) * len(self.seeds)
        if runs > MAX_RUNS:
            raise InputError(
                f"This study has {runs:,} runs, and the limit is {MAX_RUNS:,}. "
                "Use fewer seeds, rows, models or rates."
            )

    @property
    def tuned(self) -> bool:
        return len(self.rates) > 1

    def recipes(self, column: Column) -> list[Recipe]:
        return [replace(column.recipe, lr=rate) for rate in self.rates] or [column.recipe]

    def runs(self, columns: list[Column], seeds: Iterable[int]) -> list[RunSpec]:
        """Seed by seed, for an early table. Large models come first, to fill the cores."""

        def smallness(column: Column) -> float:
            return -(size.weights if (size := column.model.size(column.task)) else float("inf"))

        cells = [
            (column, row, recipe, replace(self.watch(column.model, row), metric=column.metric.name))
            for column in sorted(columns, key=smallness)
            for row in self.activations
            for recipe in self.recipes(column)
        ]
        return [
            RunSpec(column.model, row, column.task, recipe, seed, plan)
            for seed in seeds
            for column, row, recipe, plan in cells
        ]
