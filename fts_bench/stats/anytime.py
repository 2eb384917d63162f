"""A sequential t test and interval, which stay valid if we look after every seed and stop at will.

The values are paired differences between two activations, one for each seed. A "look" is the test
as it stands after some number of seeds. The "evidence" is a likelihood ratio against a mean of 0:
the mixture of Lai, and of Wang and Ramdas, over a standard normal effect size. If the true mean
is 0, the probability that the evidence ever exceeds 1/α is at most α.

That guarantee is for normal differences. If one activation has rare bad seeds, its first seeds
often include none, and it looks consistently better than it is. So early evidence is discounted.
"""

import math
from dataclasses import dataclass, field
from itertools import count as count_from
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fts_bench.stats.paired import ALPHA, Estimate, settled

# Evidence from fewer seeds than this is multiplied by seeds / _TRUSTED_SEEDS. That holds false
# verdicts to 5% on exponential differences: see benchmarks/null_sequential.py.
_TRUSTED_SEEDS = 100


def _log_discount(counts: ArrayLike) -> np.ndarray:
    return np.log(np.minimum(np.divide(counts, _TRUSTED_SEEDS), 1))


def _half_widths(counts: ArrayLike, deviations: ArrayLike, alpha: float) -> np.ndarray:
    """Return each look's half-width: how far from its mean the evidence reaches 1/alpha.

    With few seeds the evidence never gets that high, and the half-width is infinite.
    """
    n, deviations = np.asarray(counts, float), np.asarray(deviations)
    k = n + 1
    # This solves the equation in `Looks.log_evidence` for the mean.
    ratio = np.exp(2 / n * (np.log(k) / 2 - math.log(alpha) - _log_discount(n)))
    with np.errstate(divide="ignore", invalid="ignore"):
        stretch = np.sqrt(k * (n - 1) * (ratio - 1) / (n * np.maximum(k - ratio, 0)))
        return np.where(deviations > 0, stretch * deviations, 0)


class Looks(NamedTuple):
    """The running statistics after each seed from the second on, along the last axis."""

    counts: np.ndarray  # of seeds
    means: np.ndarray
    deviations: np.ndarray  # standard deviations

    @classmethod
    def of(cls, values: ArrayLike, resolution: float = 0.0) -> "Looks":
        """Compute the looks from differences in seed order. `resolution` is as in `settled`."""
        array = np.asarray(values, float)
        shifted = array - array[..., :1]  # so that equal values give a deviation of exactly 0
        counts = np.arange(2, array.shape[-1] + 1)
        sums = np.cumsum(shifted, axis=-1)[..., 1:]
        squares = np.cumsum(shifted**2, axis=-1)[..., 1:]
        deviations = np.sqrt(np.maximum(squares - sums**2 / counts, 0) / (counts - 1))
        means = array[..., :1] + sums / counts
        return cls(counts, *settled(means, deviations, resolution))

    @property
    def log_evidence(self) -> np.ndarray:
        """The logarithm of each look's evidence against a mean of 0.

        With n differences, their sum S, their sum of squares V and k = n + 1, the evidence is
        (kV / (kV - S²))^(n/2) / √k, before its discount.
        """
        n, k = self.counts, self.counts + 1
        shift = n * self.means**2  # S² / n
        squares = shift + (n - 1) * self.deviations**2  # V
        explained = np.divide(shift, squares, out=np.zeros_like(shift), where=squares > 0)
        return -n / 2 * np.log1p(-explained * n / k) - np.log(k) / 2 + _log_discount(n)

    def half_widths(self, alpha: float) -> np.ndarray:
        """Return the half-width of each look's interval."""
        return _half_widths(self.counts, self.deviations, alpha)


@dataclass(frozen=True)
class Anytime(Estimate):
    """An `Estimate` by the sequential test. A mean that any look has ruled out stays ruled out."""

    looks: Looks = field(kw_only=True, compare=False)

    @classmethod
    def of(cls, values: ArrayLike, resolution: float = 0.0, first: int = 2, **more: Any) -> Self:
        """Estimate from differences in seed order.

        Looks at fewer than `first` seeds do not count, since a rare bad seed may be yet to come.
        """
        looks = Looks.of(values, resolution)
        start = min(max(first - 2, 0), len(looks.counts) - 1)
        counted = Looks(looks.counts[start:], looks.means[start:], looks.deviations[start:])
        return super().of(values, resolution, looks=counted, **more)

    def half_width(self, alpha: float, count: int) -> float:
        """Return the interval's half-width if there were `count` seeds, without the allowance."""
        return float(self._with_examples(_half_widths(count, self.deviation, alpha), alpha))

    def _with_examples(self, half_widths: np.ndarray, alpha: float) -> np.ndarray:
        """Widen the half-widths by the error from the choice of test examples.

        Every look uses the same examples, so that error gets an ordinary, fixed interval. It takes
        half of alpha, which leaves room for the looks.
        """
        return np.hypot(half_widths, self.sampling.half_width(alpha / 2))

    def _measured_interval(self, alpha: float) -> tuple[float, float]:
        """Return the intersection of all looks' intervals, which is infinite with few seeds."""
        means = self.looks.means
        halves = self._with_examples(self.looks.half_widths(alpha), alpha)
        low, high = (means - halves).max(), (means + halves).min()
        if not low <= self.mean <= high:  # the later seeds contradict the earlier ones
            low, high = self.mean - halves[-1], self.mean + halves[-1]
        return float(low), float(high)

    def _p_from_seeds(self, null: float) -> float:
        """Return 1 / the best evidence of any look whose mean is on the present side of `null`."""
        looks = self.looks._replace(means=self.looks.means - null)
        agreeing = looks.means * (self.mean - null) > 0
        return math.exp(-looks.log_evidence.max(initial=0, where=agreeing))


def fewest_seeds(tests: int) -> int:
    """Return the fewest seeds with which any result could be significant among this many tests."""
    alpha = ALPHA / max(tests, 1)
    return next(n for n in count_from(2) if np.isfinite(_half_widths(n, 1, alpha)))
