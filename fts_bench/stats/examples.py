"""How much a difference between two activations could change with other test examples.

Every seed is scored on the same test set, so more seeds do not shrink this error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.special import stdtrit

# A test set can miss a rare type of example altogether, and its variance cannot reveal that. A type
# that is expected 3.69 times is absent with probability exp(-3.69) = 2.5%. For a 95% interval to
# cover that case, the standard error must be worth at least 3.69 / 1.96 examples.
_UNSEEN_EXAMPLES = 1.88


@dataclass(frozen=True)
class Sampling:
    """The standard error that the choice of test examples adds to a difference.

    It is 0 for a named benchmark such as MNIST, whose test set is taken as given.
    """

    error: float = 0.0
    freedom: float = math.inf  # degrees of freedom

    @classmethod
    def of(
        cls, differences: np.ndarray, resolution: float, groups: np.ndarray | None = None
    ) -> "Sampling":
        """Estimate it from differences as [seed, example], by a two-way analysis of variance.

        `resolution` is the smallest step of one example's score. Examples with the same number in
        `groups` are copies of each other, and count as one observation.
        """
        centred = differences - differences.mean(axis=1, keepdims=True)
        if groups is not None:
            _, group_indices = np.unique(groups, return_inverse=True)
            sums = np.stack([np.bincount(group_indices, row) for row in centred])
            centred = sums * sums.shape[1] / len(groups)
        seeds, examples = centred.shape
        freedom = max(examples - 1, 1)
        means = centred.mean(axis=0)
        # Each example's mean still holds some of the seeds' noise, which their own interval covers.
        noise = np.square(centred - means).sum() / (freedom * (seeds - 1))
        variance = max(np.square(means).sum() / freedom - noise / seeds, 0)
        least_error = _UNSEEN_EXAMPLES * resolution / examples
        return cls(max(math.sqrt(variance / examples), least_error), freedom)

    @classmethod
    def of_mean(cls, parts: Sequence["Sampling"]) -> "Sampling":
        """Return an upper bound for the mean of several differences, however they correlate."""
        return cls(fmean(part.error for part in parts), min(part.freedom for part in parts))

    def half_width(self, alpha: float) -> float:
        """Return the half-width of a two-sided t interval for this error alone."""
        return -float(stdtrit(self.freedom, alpha / 2)) * self.error
