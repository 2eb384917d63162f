"""The metrics by which activations are compared: accuracy, cross-entropy and squared error.

Only `Metric` knows whether higher or lower is better. Other code asks it, with `beats` or `best`,
and never compares two scores directly.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

Part = Literal["train", "validation", "test"]  # of a data set
Values = TypeVar("Values")  # a number or an array

_MAX_RELATIVE_LOSS_MARGIN = 0.025  # as a fraction of the baseline's loss


@dataclass(frozen=True)
class Metric:
    name: str  # "accuracy" or "loss"
    direction: Literal[1, -1]  # 1 if higher is better, -1 if lower is
    unit: str  # appended to a value: "%" or " nats"
    gap_unit: str  # the unit of a difference between two values
    digits: int  # decimals to print
    margin: float  # by default, two means that are closer than this count as equivalent
    perfect: float  # the best possible value
    # The smallest change in one example's score: 100 for accuracy, from wrong to right. Tests use
    # it, so that equal differences on every seed do not count as certainty.
    resolution: float

    @property
    def is_loss(self) -> bool:
        return self.name == "loss"

    @property
    def lower_is_better(self) -> bool:
        return self.direction < 0

    # Comparing values

    def merit(self, value: Values) -> Values:
        """Return a value or a difference, negated if need be so that higher is better."""
        return self.direction * value  # type: ignore[operator, return-value]

    def best(self, values: Iterable[float]) -> float:
        return max(values, key=self.merit)

    def worst(self, values: Iterable[float]) -> float:
        return min(values, key=self.merit)

    def beats(self, value: float, other: float) -> bool:
        """Return whether `value` is strictly better than `other`."""
        return bool(self.merit(value) > self.merit(other))

    def error(self, value: float) -> float:
        """Return the distance from a perfect value: the error rate, or the loss itself."""
        return self.merit(self.perfect - value)

    def margin_at(self, baseline: float | None) -> float:
        """Return the default margin of equivalence, given the baseline's mean if it has one."""
        if self.is_loss and baseline is not None:
            # With a fixed margin, two tiny losses would be equivalent even if one were ten times
            # the other.
            return min(self.margin, _MAX_RELATIVE_LOSS_MARGIN * baseline)
        return self.margin

    def rounded(self, value: float) -> float:
        """Return a mean or a difference without floating-point error, which could break a tie."""
        return round(value, 10) + 0.0  # adding 0.0 turns -0.0 into 0.0

    # Reading values from records

    def key(self, part: Part = "test") -> str:
        """Return the name of its field in records and exports, such as `test_accuracy`."""
        return f"{part}_{self.name}"

    def of(self, record: Any, part: Part = "test") -> Any:
        """Return its value in a run's record, or in one of the record's checkpoints."""
        return getattr(record, self.key(part))

    # Printing

    @property
    def title(self) -> str:
        """Its name and unit, such as "accuracy (%)"."""
        return f"{self.name} ({self.unit.strip()})"

    def phrase(self, part: Part = "test") -> str:
        """Return its name for a sentence, such as "test accuracy"."""
        return f"{part} {self.name}"

    def difference_with_unit(self, formatted: str) -> str:
        """Return a formatted difference with its unit, if it has one, such as "0.12 points"."""
        return f"{formatted} {self.gap_unit}".strip()

    def heading(self, part: Part = "test") -> str:
        """Return a label for an axis or a table's column, such as "Test accuracy (%)"."""
        part_name = "Training" if part == "train" else part.title()
        return f"{part_name} {self.title}"

    def spell(self, value: float, sign: str = "") -> str:
        """Format a value without its unit. `sign="+"` also shows the sign of a positive one."""
        # A loss can be arbitrarily small or large, and then needs scientific notation.
        if self.is_loss and 0 < abs(value) < 10**-self.digits:
            return f"{value:{sign}.1e}"
        if abs(value) >= 1e6:
            return f"{value:{sign}.2e}"
        return f"{value:{sign}z.{self.digits}f}"  # `z` turns -0.00 into 0.00

    def with_unit(self, value: float) -> str:
        """Format a value with its unit, such as "98.13%"."""
        return self.spell(value) + self.unit


ACCURACY = Metric(
    name="accuracy",
    direction=1,
    unit="%",
    gap_unit="points",
    digits=2,
    margin=0.1,
    perfect=100.0,
    resolution=100,
)
# Cross-entropy.
LOSS = Metric(
    name="loss",
    direction=-1,
    unit=" nats",
    gap_unit="nats",
    digits=4,
    margin=0.01,
    perfect=0.0,
    resolution=1e-6,
)
# The loss of a regression, on targets that are standardised.
SQUARED_ERROR = replace(LOSS, unit=" MSE", gap_unit="MSE")
