"""What a network is to learn: data, a loss, and what doing nothing would score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from fts_bench.core.dataset import Dataset
from fts_bench.core.metric import Metric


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
        """How many values a network gives for an example."""

    @abstractmethod
    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        """A batch's summed loss and its number of right answers, from tensors to tensors."""

    @abstractmethod
    def trivial(self, metric: Metric) -> Trivial: ...

    def identity(self) -> dict[str, Any]:
        # Keys began when there was only one task.
        return {"data": self.data.fingerprint} | (
            {} if self.name == "classify" else {"task": self.name}
        )
