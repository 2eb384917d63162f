"""Stand-ins for the network and the data of external training, which we never see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn

import numpy as np

from fts_bench.core.architecture import Architecture, Size
from fts_bench.core.dataset import Dataset, Split
from fts_bench.core.external.score import Goal
from fts_bench.core.recipe import Recipe
from fts_bench.core.task import Task

DEFAULT_LEARNING_RATE = 0.001  # where tuning starts


@dataclass(frozen=True, kw_only=True)
class ExternalModel(Architecture):
    """Whatever the user's training builds. `user_code/loops/` has the kinds that we can run."""

    description: str = field(compare=False)  # for captions: the command, trainer or file
    score: str | None = None  # the user's --score
    goal: Goal | None = None  # the user's --goal

    is_external = True
    kind: ClassVar[str] = "table"  # or "trainer" or "command"

    @property
    def takes_learning_rate(self) -> bool:
        """Whether we choose the learning rate of its runs."""
        return False

    @property
    def takes_activation_module(self) -> bool:
        """Whether it trains our own module for the activation, and not one of its own by name."""
        return False

    def build(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("external training builds its own network")

    def default_recipe(self, task: Task) -> Recipe:
        """Return a recipe of which only the learning rate means anything."""
        return Recipe(lr=DEFAULT_LEARNING_RATE)

    def recipe(self, task: Task, overrides: Mapping[str, Any]) -> Recipe:
        return self.default_recipe(task)

    def size(self, task: Task) -> Size:
        return Size(0, 0, 0)

    def layout(self, task: Task) -> str:
        return self.description


@dataclass(frozen=True, eq=False)
class ExternalTask(Task):
    """A task with no examples. Only external training knows its data and its loss."""

    name = "external"
    metrics = ()

    @classmethod
    def on(cls, dataset_name: str = "") -> "ExternalTask":
        no_examples = Split(np.empty((0, 0), np.float32), np.empty(0, np.float32))
        return cls(Dataset(dataset_name, no_examples, no_examples, shape=(), classes=0))

    def _unknown(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("only the user's training knows its data and its loss")

    outputs = property(_unknown)
    score = score_each = trivial = _unknown
