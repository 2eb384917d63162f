"""What a study is judged by. Which way is better is known here alone."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

Part = Literal["train", "validation", "test"]
T = TypeVar("T")
_MARGIN_SHARE = 0.025  # of the baseline's loss


@dataclass(frozen=True)
class Metric:
    name: str
    direction: Literal[1, -1]  # 1 if higher is better
    unit: str
    gap_unit: str  # of a difference
    digits: int
    margin: float  # the largest difference that counts as equivalent, by default
    perfect: float
    resolution: float  # the least that one example can add, before the mean is taken

    def merit(self, value: T) -> T:
        """A value or a difference, turned so that more is better."""
        return self.direction * value  # type: ignore[operator, return-value]

    def best(self, values: Iterable[float]) -> float:
        return max(values, key=self.merit)

    def worst(self, values: Iterable[float]) -> float:
        return min(values, key=self.merit)

    def beats(self, value: float, other: float) -> bool:
        return bool(self.merit(value) > self.merit(other))

    def error(self, value: float) -> float:
        """How far a value is from a perfect one."""
        return self.merit(self.perfect - value)

    def margin_at(self, baseline: float | None) -> float:
        """The default margin of equivalence, against a baseline with this mean, if it has one."""
        # A fixed margin would make all small losses equivalent, however many times apart.
        if self.is_loss and baseline is not None:
            return min(self.margin, _MARGIN_SHARE * baseline)
        return self.margin

    @property
    def is_loss(self) -> bool:
        return self.name == "loss"

    def key(self, part: Part = "test") -> str:
        """Its name in records and exports."""
        return f"{part}_{self.name}"

    def of(self, record: Any, part: Part = "test") -> Any:
        return getattr(record, self.key(part))

    @property
    def top(self) -> str:
        return "highest" if self.direction > 0 else "lowest"

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit.strip()})"

    def heading(self, part: Part = "test") -> str:
        return f"{'Training' if part == 'train' else part.title()} {self.title}"

    def spell(self, value: float, sign: str = "") -> str:
        # A loss has no upper bound, and on clean data it gets as close to 0 as it likes.
        if self.is_loss and 0 < abs(value) < 10**-self.digits:
            return f"{value:{sign}.1e}"
        # `z` turns -0.00 into 0.00.
        return f"{value:{sign}z.{self.digits}f}" if abs(value) < 1e6 else f"{value:{sign}.2e}"

    def with_unit(self, value: float) -> str:
        return self.spell(value) + self.unit


ACCURACY = Metric("accuracy", 1, "%", "points", digits=2, margin=0.1, perfect=100.0, resolution=100)
LOSS = Metric("loss", -1, " nats", "nats", digits=4, margin=0.01, perfect=0.0, resolution=1e-6)
SQUARED_ERROR = replace(LOSS, unit=" MSE", gap_unit="MSE")  # of standardised targets
