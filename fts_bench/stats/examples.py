"""How far a difference could move on other test examples. More seeds do not shrink that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.special import stdtrit

# A kind of example as common as 3.69 in N is missing from 2.5% of test sets of N, since
# exp(-3.69) = 0.025. No spread shows it, so the error is at least this many examples: 3.69 / 1.96.
_UNSEEN_EXAMPLES = 1.88


@dataclass(frozen=True)
class Sampling:
    """The standard error that the choice of test examples adds. A named set has none."""

    error: float = 0.0
    freedom: float = math.inf

    @classmethod
    def of(
        cls, differences: np.ndarray, resolution: float, groups: np.ndarray | None = None
    ) -> "Sampling":
        """From differences by [seed, example], as the examples' variance in a two-way layout.

        `resolution` is the least that one example can add, before the mean is taken. Examples with
        one number in `groups` are copies, and count as one draw.
        """
        centred = differences - differences.mean(axis=1, keepdims=True)
        if groups is not None:
            _, places = np.unique(groups, return_inverse=True)
            sums = np.stack([np.bincount(places, by_example) for by_example in centred])
            centred = sums * sums.shape[1] / len(groups)
        seeds, examples = centred.shape
        freedom = max(examples - 1, 1)
        means = centred.mean(axis=0)
        # Each example's mean still holds some of the seeds' noise, which their own interval covers.
        noise = np.square(centred - means).sum() / (freedom * (seeds - 1))
        variance = max(np.square(means).sum() / freedom - noise / seeds, 0)
        least = _UNSEEN_EXAMPLES * resolution / examples
        return cls(max(math.sqrt(variance / examples), least), freedom)

    @classmethod
    def of_mean(cls, parts: Sequence["Sampling"]) -> "Sampling":
        """At most this, however the parts go together, as they do on the same examples."""
        return cls(fmean(part.error for part in parts), min(part.freedom for part in parts))

    def half_width(self, alpha: float) -> float:
        return -float(stdtrit(self.freedom, alpha / 2)) * self.error
