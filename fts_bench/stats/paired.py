"""The paired t test on the difference between two activations, and Holm's correction.

Both activations are trained on the same seeds, so each seed gives one difference in score. An
interval covers the variation between seeds. It can be widened for the choice of test examples
(`Sampling`) and for imperfectly tuned learning rates (`Allowance`).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit  # Student's t; loads three times as fast as scipy.stats

from fts_bench.stats.examples import Sampling

ALPHA = 0.05  # the significance level
_NOISE = 1e-9  # floating-point error: equal scores may not subtract to exactly 0
_LEAST_LOG_P = -50.0  # where the search for a p-value stops


def t_quantile(alpha: float, count: float) -> float:
    """Return a two-sided interval's half-width in standard errors, for `count` values."""
    return -float(stdtrit(count - 1, alpha / 2))


def settled(mean: ArrayLike, deviation: ArrayLike, resolution: float) -> tuple[Any, Any]:
    """Return a mean and a standard deviation, corrected where they are almost exactly 0.

    Such a mean becomes 0. Such a deviation becomes the one that rounding two scores to steps of
    `resolution` would cause: accuracies can differ by the same amount on every seed by luck, and
    that must not count as certainty.
    """
    # A user's score may itself be as small as `_NOISE`, and its resolution is then smaller still.
    noise = min(_NOISE, resolution / 1000) if resolution else _NOISE
    return (
        np.where(np.abs(mean) > noise, mean, 0.0),
        np.where(np.less(deviation, noise), resolution / math.sqrt(6), deviation),
    )


class Allowance(NamedTuple):
    """How much lower, and how much higher, a difference might be at the best learning rates."""

    below: float = 0.0
    above: float = 0.0


@dataclass(frozen=True)
class Estimate:
    """The mean of at least two paired differences, with its t interval and p-value."""

    mean: float
    deviation: float  # the standard deviation between seeds
    count: int  # of seeds
    sampling: Sampling = field(default_factory=Sampling)
    allowance: Allowance = field(default_factory=Allowance)

    @classmethod
    def of(cls, values: ArrayLike, resolution: float = 0.0, **more: Any) -> Self:
        """Estimate from one difference for each seed. `more` sets the other fields.

        `resolution` is the smallest step of a score, such as one example's share of an accuracy.
        """
        array = np.asarray(values, float)
        mean, deviation = settled(array.mean(), array.std(ddof=1), resolution)
        return cls(float(mean), float(deviation), len(array), **more)

    @property
    def error(self) -> float:
        """The standard error of the mean, from the seeds alone."""
        return self.deviation / math.sqrt(self.count)

    def degrees_of_freedom(self, count: int) -> float:
        """Return the degrees of freedom of the standard error, if there were `count` seeds."""
        return count - 1

    def half_width(self, alpha: float, count: int) -> float:
        """Return the interval's half-width if there were `count` seeds, without the allowance.

        The seeds and the test examples each get their own t (Banerjee's interval). With two seeds,
        Satterthwaite's pooled degrees of freedom give up to 12% of false verdicts.
        """
        quantile = t_quantile(alpha, self.degrees_of_freedom(count) + 1)
        from_seeds = quantile * self.deviation / math.sqrt(count)
        return math.hypot(from_seeds, self.sampling.half_width(alpha))

    def _measured_interval(self, alpha: float) -> tuple[float, float]:
        """Return the interval at the learning rates that were used, so without the allowance."""
        half = self.half_width(alpha, self.count)
        return self.mean - half, self.mean + half

    def interval_at(self, alpha: float) -> tuple[float, float]:
        """Return the confidence interval of level 1 - alpha, widened by the allowance."""
        low, high = self._measured_interval(alpha)
        return low - self.allowance.below, high + self.allowance.above

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        return self.interval_at(ALPHA)

    @property
    def interval_90(self) -> tuple[float, float]:
        """The 90% confidence interval, which the test of equivalence uses."""
        return self.interval_at(2 * ALPHA)

    def prediction(self, count: int) -> tuple[float, float]:
        """Return the 95% prediction interval for the mean of `count` further seeds."""
        spread = math.sqrt(1 / self.count + 1 / count)
        half = t_quantile(ALPHA, self.count) * self.deviation * spread
        return self.mean - half, self.mean + half

    @cached_property
    def p_value(self) -> float:
        """The two-sided p-value: the smallest alpha at which the interval excludes 0."""
        if -self.allowance.above <= self.mean <= self.allowance.below:
            return 1.0
        if not self.sampling.error:
            nearest_null = self.allowance.below if self.mean > 0 else -self.allowance.above
            return self._p_from_seeds(nearest_null)
        return self._p_by_search()

    def _p_by_search(self) -> float:
        """Find the level at which the interval touches 0. With two errors, there is no formula."""
        from scipy.optimize import brentq

        def clearance(log_alpha: float) -> float:
            """Positive if the interval at this level excludes 0."""
            low, high = self.interval_at(math.exp(log_alpha))
            return math.atan(max(low, -high))  # atan keeps this finite for an infinite interval

        if clearance(0) <= 0:
            return 1.0
        if clearance(_LEAST_LOG_P) > 0:
            return math.exp(_LEAST_LOG_P)
        return math.exp(brentq(clearance, _LEAST_LOG_P, 0, xtol=1e-9))

    def _p_from_seeds(self, null: float) -> float:
        """Return the two-sided p-value against a true mean of `null`, from the seeds alone."""
        if not self.error:
            return 0.0
        degrees = self.degrees_of_freedom(self.count)
        return float(2 * stdtr(degrees, -abs(self.mean - null) / self.error))

    def within(self, margin: float) -> bool:
        """Whether the difference is shown to be within ±margin, by two one-sided tests at 5%."""
        low, high = self.interval_90
        return -margin < low and high < margin


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted for multiple tests by Holm's method, in the same order."""
    adjusted = [1.0] * len(p_values)
    running_max = 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        running_max = max(running_max, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(running_max, 1.0)
    return adjusted


def holm_level(p_values: Sequence[float]) -> float:
    """Return the level that an unadjusted p-value must be under to pass Holm's correction."""
    remaining = sum(adjusted >= ALPHA for adjusted in holm(p_values))
    return ALPHA / max(remaining, 1)
