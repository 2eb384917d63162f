"""A t test and interval that hold however often they are looked at, and whenever the seeds stop.

The evidence is the mixture of Lai, and of Wang and Ramdas, over a standard normal
effect size. With no effect, it ever passes 1/α with a chance of at most α.

That guarantee is for normal differences. If one activation has rare bad seeds, its first seeds
often hold none, and look steadily better than it is. So early evidence is discounted.
"""

import math
from dataclasses import dataclass, field
from itertools import count as count_from
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fts_bench.stats.paired import ALPHA, Estimate, settled

# Evidence from n seeds, if they are fewer than this, is multiplied by n over this. That is enough
# for 5% of false verdicts on exponential differences: see benchmarks/null_sequential.py.
_TRUSTED_SEEDS = 100


def _log_discount(counts: ArrayLike) -> np.ndarray:
    return np.log(np.minimum(np.divide(counts, _TRUSTED_SEEDS), 1))


def _half_widths(counts: ArrayLike, deviations: ArrayLike, alpha: float) -> np.ndarray:
    """How far from a look's mean the evidence reaches 1/alpha. With few seeds it never does."""
    n, deviations = np.asarray(counts, float), np.asarray(deviations)
    k = n + 1
    ratio = np.exp(2 / n * (np.log(k) / 2 - math.log(alpha) - _log_discount(n)))
    with np.errstate(divide="ignore", invalid="ignore"):
        stretch = np.sqrt(k * (n - 1) * (ratio - 1) / (n * np.maximum(k - ratio, 0)))
        return np.where(deviations > 0, stretch * deviations, 0)


class Looks(NamedTuple):
    """The differences as they stood after each seed from the second on, along the last axis."""

    counts: np.ndarray
    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def of(cls, values: ArrayLike, resolution: float = 0.0) -> "Looks":
        array = np.asarray(values, float)
        shifted = array - array[..., :1]  # so that equal values leave no rounding behind
        counts = np.arange(2, array.shape[-1] + 1)
        sums, squares = (np.cumsum(part, axis=-1)[..., 1:] for part in (shifted, shifted**2))
        deviations = np.sqrt(np.maximum(squares - sums**2 / counts, 0) / (counts - 1))
        return cls(counts, *settled(array[..., :1] + sums / counts, deviations, resolution))

    @property
    def log_evidence(self) -> np.ndarray:
        """Against a mean of 0. With n differences, their sum S, their sum of squares V and
        k = n + 1, the evidence is (kV / (kV - S²))^(n/2) / √k, before its discount."""
        n, k = self.counts, self.counts + 1
        shift = n * self.means**2  # S² / n
        squares = shift + (n - 1) * self.deviations**2
        explained = np.divide(shift, squares, out=np.zeros_like(shift), where=squares > 0)
        return -n / 2 * np.log1p(-explained * n / k) - np.log(k) / 2 + _log_discount(n)

    def half_widths(self, alpha: float) -> np.ndarray:
        return _half_widths(self.counts, self.deviations, alpha)


@dataclass(frozen=True)
class Anytime(Estimate):
    """Of differences in the order of their seeds. What any look has ruled out stays ruled out."""

    looks: Looks = field(kw_only=True, compare=False)

    @classmethod
    def of(cls, values: ArrayLike, resolution: float = 0.0, first: int = 2, **more: Any) -> Self:
        """Looks before seed number `first` do not count: a rare bad seed may be yet to come."""
        looks = Looks.of(values, resolution)
        start = min(max(first - 2, 0), len(looks.counts) - 1)
        return super().of(values, resolution, looks=Looks(*(x[start:] for x in looks)), **more)

    def half_width(self, alpha: float, count: int) -> float:
        return float(self._with_examples(_half_widths(count, self.deviation, alpha), alpha))

    def _with_examples(self, half_widths: np.ndarray, alpha: float) -> np.ndarray:
        """Every look has the same test examples, so their error gets a fixed interval. It is at
        half the level, which leaves room for the looks."""
        return np.hypot(half_widths, self.sampling.half_width(alpha / 2))

    def _measured_interval(self, alpha: float) -> tuple[float, float]:
        """Infinite until there are enough seeds. It always holds the present mean."""
        means, halves = self.looks.means, self._with_examples(self.looks.half_widths(alpha), alpha)
        low, high = (means - halves).max(), (means + halves).min()
        if not low <= self.mean <= high:  # the later seeds contradict the earlier ones
            low, high = self.mean - halves[-1], self.mean + halves[-1]
        return float(low), float(high)

    def _p_from_seeds(self, null: float) -> float:
        looks = self.looks._replace(means=self.looks.means - null)
        agreeing = looks.means * (self.mean - null) > 0
        return math.exp(-looks.log_evidence.max(initial=0, where=agreeing))


def fewest_seeds(tests: int) -> int:
    """With fewer, no differences at all could be significant among this many tests."""
    alpha = ALPHA / max(tests, 1)
    return next(n for n in count_from(2) if np.isfinite(_half_widths(n, 1, alpha)))
