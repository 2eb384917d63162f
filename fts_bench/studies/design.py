"""What a study sets out to train."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.metric import Metric
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import Plan
from fts_bench.core.run import RunSpec
from fts_bench.core.task import Task
from fts_bench.util.errors import InputError

MAX_RUNS = 100_000
Watch = Callable[[Architecture, Activation], Plan]


@dataclass(frozen=True)
class Design:
    models: list[Architecture]
    activations: list[Activation]
    seeds: range
    given: Mapping[str, Any] = field(default_factory=dict)  # of the recipe, but for the rate
    rates: tuple[float, ...] = ()  # none for the recipe's own; of several, each row gets its best
    watch: Watch = lambda model, row: Plan()  # what to measure along each run
    metric: Metric | None = None  # None for the task's usual one
    arguments: list[str] | None = None  # the options as a command line, if they can be one

    def __post_init__(self) -> None:
        runs = len(self.models) * len(self.activations) * len(self.rates or [0]) * len(self.seeds)
        if runs > MAX_RUNS:
            raise InputError(
                f"This study has {runs:,} runs, and the limit is {MAX_RUNS:,}. "
                "Use fewer seeds, rows, models or rates."
            )

    @property
    def tuned(self) -> bool:
        return len(self.rates) > 1

    def metric_on(self, task: Task) -> Metric:
        return self.metric or task.metrics[0]

    def recipes(self, model: Architecture, task: Task) -> list[Recipe]:
        recipe = model.recipe(task, self.given)
        return [replace(recipe, lr=rate) for rate in self.rates] or [recipe]

    def runs(self, task: Task, seeds: Iterable[int]) -> list[RunSpec]:
        """Seed by seed, for an early table. Large models come first, to fill the cores."""

        def smallness(model: Architecture) -> float:
            return -(size.weights if (size := model.size(task)) else float("inf"))

        metric = self.metric_on(task).name
        cells = [
            (model, row, recipe, replace(self.watch(model, row), metric=metric))
            for model in sorted(self.models, key=smallness)
            for row in self.activations
            for recipe in self.recipes(model, task)
        ]
        return [
            RunSpec(model, row, task, recipe, seed, plan)
            for seed in seeds
            for model, row, recipe, plan in cells
        ]
