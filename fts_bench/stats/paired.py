"""Paired t statistics on arrays. scipy.special has the distribution, and loads in a third of the
time that scipy.stats takes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
_NOISE = 1e-9  # of floating point: equal scores may not subtract to exactly 0


@dataclass(frozen=True)
class Estimate:
    """The mean of at least two paired differences, with Student's t."""

    mean: float
    deviation: float
    count: int

    @classmethod
    def of(cls, values: ArrayLike, resolution: float = 0.0) -> "Estimate":
        """`resolution` is the smallest step of the measurements that were subtracted.

        Counts can differ by the same amount on every seed by luck. That is no certainty, so such
        values are given the spread that rounding two measurements causes.
        """
        array = np.asarray(values, float)
        mean, deviation = float(array.mean()), float(array.std(ddof=1))
        mean = mean if abs(mean) > _NOISE else 0.0
        if deviation < _NOISE:
            deviation = resolution / math.sqrt(6)
        return cls(mean, deviation, len(array))

    @property
    def error(self) -> float:
        return self.deviation / math.sqrt(self.count)

    def _around(self, spread: float, alpha: float) -> tuple[float, float]:
        half = float(stdtrit(self.count - 1, 1 - alpha / 2)) * spread
        return self.mean - half, self.mean + half

    @property
    def interval(self) -> tuple[float, float]:
        return self._around(self.error, ALPHA)

    def prediction(self, count: int) -> tuple[float, float]:
        """Where the mean of `count` further seeds falls 95 times in 100."""
        return self._around(self.deviation * math.sqrt(1 / self.count + 1 / count), ALPHA)

    @property
    def p_value(self) -> float:
        if not self.error:
            return float(not self.mean)
        return float(2 * stdtr(self.count - 1, -abs(self.mean) / self.error))

    @property
    def interval_90(self) -> tuple[float, float]:
        return self._around(self.error, 2 * ALPHA)

    def within(self, margin: float) -> bool:
        """Two one-sided tests at 5% each, which is to say that the 90% interval lies inside."""
        low, high = self.interval_90
        return -margin < low and high < margin


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, running = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        running = max(running, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(running, 1.0)
    return adjusted


def verdict(
    estimate: Estimate, p_adjusted: float, margin: float
) -> Literal["better", "worse", "equivalent", "inconclusive"]:
    """For differences that are positive where the row is better."""
    if p_adjusted < ALPHA:
        return "better" if estimate.mean > 0 else "worse"
    return "equivalent" if estimate.within(margin) else "inconclusive"


def seeds_needed(deviation: float, margin: float, tests: int) -> int:
    """The fewest seeds at which, with this spread, every possible mean gets a verdict.

    A mean too near 0 to be significant among `tests` must then lie well inside the margin.
    """

    def enough(count: int) -> bool:
        reach = stdtrit(count - 1, 1 - ALPHA / 2 / tests) + stdtrit(count - 1, 1 - ALPHA)
        return bool(reach * deviation / math.sqrt(count) < margin)

    return 2 + bisect_left(range(2, 10**12), True, key=enough)
