"""A column of a table: what is asked for, and what that comes to once its data is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from fts_bench.core.architecture import Architecture
from fts_bench.core.dataset import SAMPLES, Dataset
from fts_bench.core.metric import Metric, Part
from fts_bench.core.recipe import BUDGETS, Recipe
from fts_bench.core.task import Task, Trivial
from fts_bench.data.named import title_of
from fts_bench.util.phrases import count

_MOST_READINGS = 20  # of a text, before overfitting may decide the test loss


@dataclass(frozen=True, eq=False)
class TaskSpec:
    model: Architecture
    given: Mapping[str, Any] = field(default_factory=dict)  # over the model's usual recipe
    dataset: Any = None  # None for the model's usual one
    metric: str | None = None  # None for the task's usual one
    usual: str = ""  # a named set that takes the place of the model's usual one
    piloted: bool | None = False  # whether --lr is auto by default; None leaves it to the task


class Budget(NamedTuple):
    epochs: int
    steps: int
    recipe_epochs: int  # with no --epochs
    recipe_steps: int
    in_steps: bool  # whether it was set in steps, so that the last epoch may be partial

    def __str__(self) -> str:
        return count(self.steps, "step") if self.in_steps else count(self.epochs, "epoch")

    @property
    def short(self) -> bool:
        # Whole epochs round the recipe's steps up, which is no reason for a caveat.
        return self.steps < 0.99 * self.recipe_steps


@dataclass(frozen=True, eq=False)
class StudyTask:
    """In a study, no two have both the same data and the same name of a model."""

    model: Architecture
    objective: Task
    metric: Metric
    given: Mapping[str, Any] = field(default_factory=dict)
    changes: tuple[str, ...] = ()  # to a ready-made network, in words
    shares_model: bool = False  # with another column, so that only the data tells them apart
    tuning_objective: Task | None = None  # where rates are tuned: its test set is held-out examples

    @property
    def weights(self) -> float:
        return size.weights if (size := self.model.size(self.objective)) else float("inf")

    @cached_property
    def copies(self) -> dict[Part, Any]:
        """Each held-out example's group, as in `Split.groups`. None if all are independent."""
        parts: tuple[Part, ...] = ("test", "validation")
        return {part: split.groups for part in parts if (split := getattr(self.data, part))}

    @property
    def data(self) -> Dataset:
        return self.objective.data

    @property
    def label(self) -> str:
        if self.shares_model:
            return f"{self.model.label} ({title_of(self.data)})"
        return self.model.label

    @property
    def names(self) -> dict[str, Any]:
        """The fields by which a record, a failure or a finding says that it is this column's."""
        return {"dataset": self.data.name, "model": self.model.name}

    def holds(self, item: Any) -> bool:
        return (item.dataset, item.model) == (self.data.name, self.model.name)

    @property
    def smoke(self) -> bool:
        return self.data.name in SAMPLES

    @cached_property
    def trivial(self) -> Trivial:
        return self.objective.trivial(self.metric)

    def resolution(self, part: Part = "test") -> float:
        """The least by which two runs' values can differ."""
        return self.metric.resolution / getattr(self.data, part).labels.size

    @cached_property
    def recipe(self) -> Recipe:
        return self.model.recipe(self.objective, self.given)

    @property
    def notes(self) -> list[str]:
        """What the user must know to read its numbers."""
        epochs, chosen = self.recipe.epochs, self.given.keys() & BUDGETS
        if self.objective.name != "text" or self.smoke or chosen or epochs <= _MOST_READINGS:
            return [*self.changes]
        memorised = (
            f"A run reads {self.data.name} about {epochs:,} times, so a network may memorise it, "
            "and the slowest learner win. Give a longer text, or fewer --steps."
        )
        return [*self.changes, memorised]

    @cached_property
    def budget(self) -> Budget:
        full = {name: v for name, v in self.given.items() if name not in (*BUDGETS, "warmup")}
        ours, usual, size = (
            self.recipe,
            self.model.recipe(self.objective, full),
            len(self.data.train),
        )
        sizes = ours.epochs, ours.total_steps(size), usual.epochs, usual.total_steps(size)
        return Budget(*sizes, in_steps=bool(ours.steps))
