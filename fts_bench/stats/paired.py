"""Paired t statistics on arrays. scipy.special has the distribution, and loads in a third of the
time that scipy.stats takes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from fts_bench.stats.examples import Sampling

ALPHA = 0.05
_NOISE = 1e-9  # of floating point: equal scores may not subtract to exactly 0
_LEAST_LOG_P = -50.0


def settled(mean: ArrayLike, deviation: ArrayLike, resolution: float) -> tuple[Any, Any]:
    """`resolution` is the smallest step of the measurements that were subtracted.

    Counts can differ by the same amount on every seed by luck. That is no certainty, so such
    values are given the spread that rounding two measurements causes.
    """
    return (
        np.where(np.abs(mean) > _NOISE, mean, 0.0),
        np.where(np.less(deviation, _NOISE), resolution / math.sqrt(6), deviation),
    )


@dataclass(frozen=True)
class Estimate:
    """The mean of at least two paired differences, with Student's t."""

    mean: float
    deviation: float  # between seeds
    count: int
    sampling: Sampling = field(default_factory=Sampling)

    @classmethod
    def of(cls, values: ArrayLike, resolution: float = 0.0, **more: Any) -> Self:
        array = np.asarray(values, float)
        mean, deviation = settled(array.mean(), array.std(ddof=1), resolution)
        return cls(float(mean), float(deviation), len(array), **more)

    @property
    def error(self) -> float:
        """From the seeds."""
        return self.deviation / math.sqrt(self.count)

    def _half_width(self, spread: float, alpha: float) -> float:
        return -float(stdtrit(self.count - 1, alpha / 2)) * spread

    def interval_at(self, alpha: float) -> tuple[float, float]:
        """Each of the two errors has its own t (Banerjee's interval). With two seeds,
        Satterthwaite's pooled degrees of freedom give up to 12% of false verdicts."""
        half = math.hypot(self._half_width(self.error, alpha), self.sampling.half_width(alpha))
        return self.mean - half, self.mean + half

    @property
    def interval(self) -> tuple[float, float]:
        return self.interval_at(ALPHA)

    @property
    def interval_90(self) -> tuple[float, float]:
        return self.interval_at(2 * ALPHA)

    @property
    def seed_interval(self) -> tuple[float, float]:
        """Where more seeds could take the mean, on these test examples."""
        return Estimate(self.mean, self.deviation, self.count).interval

    def without_seed_noise(self, mean: float) -> Self:
        """As it would stand if endless seeds led to this mean."""
        return self.of([mean, mean], sampling=self.sampling)

    def prediction(self, count: int) -> tuple[float, float]:
        """Where the mean of `count` further seeds falls 95 times in 100."""
        half = self._half_width(self.deviation * math.sqrt(1 / self.count + 1 / count), ALPHA)
        return self.mean - half, self.mean + half

    @cached_property
    def p_value(self) -> float:
        """The least level at which the interval leaves out 0."""
        if not self.sampling.error:
            return self._p_from_seeds()
        from scipy.optimize import brentq

        def clearance(log_alpha: float) -> float:
            low, high = self.interval_at(math.exp(log_alpha))
            return math.atan(max(low, -high))  # which makes an infinite interval finite

        if clearance(0) <= 0:
            return 1.0
        beyond = clearance(_LEAST_LOG_P) > 0
        return math.exp(_LEAST_LOG_P if beyond else brentq(clearance, _LEAST_LOG_P, 0, xtol=1e-9))

    def _p_from_seeds(self) -> float:
        if not self.error:
            return float(not self.mean)
        return float(2 * stdtr(self.count - 1, -abs(self.mean) / self.error))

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


def seeds_needed(deviation: float, margin: float, tests: int, sampling: float = 0.0) -> int | None:
    """The fewest seeds at which, with this spread, every possible mean gets a verdict.

    A mean too near 0 to be significant among `tests` must then lie well inside the margin. None
    if the error from `sampling` test examples is too large for that.
    """

    def enough(count: int) -> bool:
        reach = stdtrit(count - 1, 1 - ALPHA / 2 / tests) + stdtrit(count - 1, 1 - ALPHA)
        return bool(reach * math.hypot(deviation / math.sqrt(count), sampling) < margin)

    counts = range(2, 10**12)
    return counts[bisect_left(counts, True, key=enough)] if enough(counts[-1]) else None
