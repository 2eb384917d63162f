"""What a network is to learn: data, a loss, and what doing nothing would score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fts_bench.core.dataset import Dataset
from fts_bench.core.metric import Metric
from fts_bench.util import seeding


@dataclass(frozen=True)
class Trivial:
    """The best predictor that ignores the inputs, on the test set."""

    metric: Metric
    level: float
    bar: float  # what sampling error could improve that to
    name: str  # of the level
    doing: str  # what the predictor does
    doubt: str = ""  # why the data may make it hard to beat

    def beaten_by(self, value: float) -> bool:
        return self.metric.beats(value, self.bar)


@dataclass(frozen=True, eq=False)
class Task(ABC):
    data: Dataset
    own_data: bool = False  # the user's, as opposed to a named set
    name: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]]  # the first is the usual one

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many values a network gives for each prediction."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Of what a network gives for an example."""
        return (self.outputs,)

    def order(self, seed: int, epoch: int, batch_size: int) -> np.ndarray:
        """An epoch's training examples, as the rows that `batch` takes."""
        return seeding.batch_order(seed, epoch, len(self.data.train))

    def batch(self, inputs: Any, targets: Any, rows: Any) -> tuple[Any, Any]:
        """Those rows of the training part, from tensors to tensors."""
        return inputs.index_select(0, rows), targets[rows]

    @abstractmethod
    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        """A batch's summed loss and its number of right answers, from tensors to tensors."""

    @abstractmethod
    def score_each(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the dense engines: each example's, from [run, example, output] to [run, example]."""

    @abstractmethod
    def trivial(self, metric: Metric) -> Trivial: ...

    def identity(self) -> dict[str, Any]:
        # Keys began when there was only one task.
        return {"data": self.data.fingerprint} | (
            {} if self.name == "classify" else {"task": self.name}
        )
