"""Paired t statistics on arrays. scipy.special has the distribution, and loads in a third of the
time that scipy.stats takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from fts_bench.stats.examples import Sampling

ALPHA = 0.05
_NOISE = 1e-9  # of floating point: equal scores may not subtract to exactly 0
_LEAST_LOG_P = -50.0


def t_quantile(alpha: float, count: int) -> float:
    """How many standard errors a two-sided interval at this level reaches, for `count` values."""
    return -float(stdtrit(count - 1, alpha / 2))


def settled(mean: ArrayLike, deviation: ArrayLike, resolution: float) -> tuple[Any, Any]:
    """`resolution` is the smallest step of the measurements that were subtracted.

    Counts can differ by the same amount on every seed by luck. That is no certainty, so such
    values are given the spread that rounding two measurements causes.
    """
    return (
        np.where(np.abs(mean) > _NOISE, mean, 0.0),
        np.where(np.less(deviation, _NOISE), resolution / math.sqrt(6), deviation),
    )


class Allowance(NamedTuple):
    """How much lower, and how much higher, a difference might be at the best learning rates."""

    below: float = 0.0
    above: float = 0.0


@dataclass(frozen=True)
class Estimate:
    """The mean of at least two paired differences, with Student's t."""

    mean: float
    deviation: float  # between seeds
    count: int
    sampling: Sampling = field(default_factory=Sampling)
    allowance: Allowance = field(default_factory=Allowance)

    @classmethod
    def of(cls, values: ArrayLike, resolution: float = 0.0, **more: Any) -> Self:
        array = np.asarray(values, float)
        mean, deviation = settled(array.mean(), array.std(ddof=1), resolution)
        return cls(float(mean), float(deviation), len(array), **more)

    @property
    def error(self) -> float:
        """From the seeds."""
        return self.deviation / math.sqrt(self.count)

    def half_width(self, alpha: float, count: int) -> float:
        """Of the interval after `count` seeds with this spread, without the allowance.

        Each of the two errors has its own t (Banerjee's interval). With two seeds,
        Satterthwaite's pooled degrees of freedom give up to 12% of false verdicts.
        """
        from_seeds = t_quantile(alpha, count) * self.deviation / math.sqrt(count)
        return math.hypot(from_seeds, self.sampling.half_width(alpha))

    def _measured_interval(self, alpha: float) -> tuple[float, float]:
        """At the learning rates that were used."""
        half = self.half_width(alpha, self.count)
        return self.mean - half, self.mean + half

    def interval_at(self, alpha: float) -> tuple[float, float]:
        low, high = self._measured_interval(alpha)
        return low - self.allowance.below, high + self.allowance.above

    @property
    def interval(self) -> tuple[float, float]:
        return self.interval_at(ALPHA)

    @property
    def interval_90(self) -> tuple[float, float]:
        return self.interval_at(2 * ALPHA)

    def prediction(self, count: int) -> tuple[float, float]:
        """Where the mean of `count` further seeds falls 95 times in 100."""
        half = (
            t_quantile(ALPHA, self.count) * self.deviation * math.sqrt(1 / self.count + 1 / count)
        )
        return self.mean - half, self.mean + half

    @cached_property
    def p_value(self) -> float:
        """The least level at which the interval leaves out 0."""
        if -self.allowance.above <= self.mean <= self.allowance.below:
            return 1.0
        if not self.sampling.error:
            nearest = self.allowance.below if self.mean > 0 else -self.allowance.above
            return self._p_from_seeds(nearest)
        from scipy.optimize import brentq

        def clearance(log_alpha: float) -> float:
            low, high = self.interval_at(math.exp(log_alpha))
            return math.atan(max(low, -high))  # which makes an infinite interval finite

        if clearance(0) <= 0:
            return 1.0
        beyond = clearance(_LEAST_LOG_P) > 0
        return math.exp(_LEAST_LOG_P if beyond else brentq(clearance, _LEAST_LOG_P, 0, xtol=1e-9))

    def _p_from_seeds(self, null: float) -> float:
        """Two-sided, against a true mean of `null`."""
        if not self.error:
            return 0.0
        return float(2 * stdtr(self.count - 1, -abs(self.mean - null) / self.error))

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


def holm_level(p_values: Sequence[float]) -> float:
    """The level that a p-value must be under to be significant, after Holm's correction."""
    remaining = sum(adjusted >= ALPHA for adjusted in holm(p_values))
    return ALPHA / max(remaining, 1)
