"""One column of a table: how to build a network, its size, its identity and its usual recipe."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from fts_bench.core.recipe import LEAST_STEPS, Recipe
from fts_bench.core.task import Task


class Size(NamedTuple):
    weights: int
    kept: int  # the values that autograd keeps of one example
    widest: int  # the most of them in one tensor


@dataclass(frozen=True)
class Architecture(ABC):
    name: str
    # The user's code: tried before training, and known by what it is seen to compute.
    foreign: ClassVar[bool] = False

    @abstractmethod
    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        """An `nn.Module` from batches in the data's shape to the task's outputs.

        `activation(width)` makes a layer of the row's activation. PyTorch's generator is seeded.
        """

    @abstractmethod
    def layout(self, task: Task) -> str:
        """What a caption says of it, in brackets."""

    def recipe(self, task: Task, given: Mapping[str, Any]) -> Recipe:
        """Its usual recipe, under the options that the user gave."""
        least = LEAST_STEPS if task.own_data and "epochs" not in given else 0
        return Recipe().overridden(given).fitted(len(task.data.train), least)

    def identity(self) -> dict[str, Any]:
        """Its part of a run's key."""
        return {"network": self.name}

    def size(self, task: Task) -> Size | None:
        """None if it has to be built and measured."""
        return None

    def dense_widths(self, task: Task) -> tuple[int, ...] | None:
        """All its widths, if it is only linear layers with activation and dropout between."""
        return None

    @property
    def label(self) -> str:
        return self.name

    @property
    def argument(self) -> str:
        """The text that gives this model again after `-m`. Empty if there is none."""
        return self.name
