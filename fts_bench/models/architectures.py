"""The paper's kind of network as an `Architecture`, which needs no torch until it is built."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fts_bench.core.architecture import Architecture, Size
from fts_bench.core.recipe import Recipe
from fts_bench.core.task import Task


@dataclass(frozen=True)
class Dense(Architecture):
    hidden: tuple[int, ...]
    title: str = ""

    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.mlp import mlp

        return mlp(self.dense_widths(task), activation, recipe.dropout, seed)

    def dense_widths(self, task: Task) -> tuple[int, ...]:
        return (task.data.features, *self.hidden, task.outputs)

    def layout(self, task: Task) -> str:
        return "-".join(map(str, self.dense_widths(task)))

    def identity(self) -> dict[str, Any]:
        return {"widths": self.hidden}

    def size(self, task: Task) -> Size:
        widths = self.dense_widths(task)
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        return Size(weights, 3 * sum(widths), max(widths))

    @property
    def usual_label(self) -> str:
        return self.title or f"MLP {self.name}"
