"""`Task`, what a network is trained to do: a data set, a way to batch it and a loss.

The subclasses are in `tasks/`. Tensors are typed `Any` here, because `core/` never imports torch.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fts_bench.core.dataset import Dataset
from fts_bench.core.metric import Metric
from fts_bench.util import seeding


@dataclass(frozen=True)
class Trivial:
    """The test score of the best predictor that ignores its inputs.

    A run that does not clearly beat this score is reported as not having learned.
    """

    metric: Metric
    level: float  # the predictor's score
    bar: float  # the score to beat: `level`, improved by the test set's sampling error
    # The rest are phrases for reports.
    name: str  # what `level` is, such as "the targets' variance"
    doing: str  # what the predictor does, such as "always giving the mean"
    doubt: str = ""  # what about the data may make `bar` hard to beat, if anything

    def beaten_by(self, score: float) -> bool:
        """Return whether a run with this test score has learned something."""
        return self.metric.beats(score, self.bar)


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """A data set, and the loss that a network minimises on it."""

    data: Dataset
    own_data: bool = False  # whether the user supplied the data, rather than naming a built-in set

    name: ClassVar[str]  # as after `--task`
    metrics: ClassVar[tuple[Metric, ...]]  # what runs can be compared by; the first is the default

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many values a network outputs for one prediction, such as one for each class."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of a network's output for one example."""
        return (self.outputs,)

    def order(self, seed: int, epoch: int, batch_size: int) -> np.ndarray:
        """Return one epoch's shuffled indices. The trainer passes slices of them to `batch`."""
        return seeding.batch_order(seed, epoch, len(self.data.train))

    def batch(self, inputs: Any, targets: Any, indices: Any) -> tuple[Any, Any]:
        """Return one batch's inputs and targets, from tensors that hold the whole training set."""
        return inputs.index_select(0, indices), targets[indices]

    @abstractmethod
    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        """Return a batch's summed loss and its number of correct predictions, as tensors."""

    @abstractmethod
    def score_each(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each example's loss and whether it is correct, for engines that avoid PyTorch.

        `outputs` is [run, example, output] and `targets` is [example]. Both results are
        [run, example].
        """

    @abstractmethod
    def trivial(self, metric: Metric) -> Trivial:
        """Return what a predictor can score on the test set without looking at the inputs."""

    def identity(self) -> dict[str, Any]:
        """Return what the task adds to a run's key, the hash under which the run is stored."""
        identity = {"data": self.data.fingerprint}
        if self.name != "classify":  # existing stores rely on classification being unnamed
            identity["task"] = self.name
        return identity
