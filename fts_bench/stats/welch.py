"""Welch's t test, for two activations whose runs cannot be paired by seed.

It does not assume equal variances: an unstable activation often has much the larger one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fts_bench.stats.paired import Estimate, settled

_FEWEST_PAIRS = 3  # two pairs leave one degree of freedom, which is not worth the loss of any run
_SEEDS_FOR_A_CORRELATION = 100  # of each group; more would only cost time


@dataclass(frozen=True, kw_only=True)
class Welch(Estimate):
    """The difference between the means of two independent groups of at least two runs.

    `count` is the size of the smaller group, and `deviation` is scaled to give the right standard
    error with it. A forecast for more seeds therefore grows both groups in proportion.
    """

    degrees: float  # of freedom, by the Welch–Satterthwaite equation

    @classmethod
    def between(cls, ours: ArrayLike, theirs: ArrayLike, resolution: float = 0.0) -> Self:
        """Estimate our mean minus theirs. `resolution` is the smallest step of a score."""
        groups = [np.asarray(ours, float), np.asarray(theirs, float)]
        sizes = np.array([len(group) for group in groups])
        variances_of_means = np.array([group.var(ddof=1) for group in groups]) / sizes
        total_variance, count = variances_of_means.sum(), int(sizes.min())
        degrees = count - 1.0  # the fewest possible, for groups with no spread at all
        if total_variance:
            shares = variances_of_means / total_variance
            degrees = 1 / float(np.sum(shares**2 / (sizes - 1)))
        difference = groups[0].mean() - groups[1].mean()
        mean, deviation = settled(difference, math.sqrt(total_variance * count), resolution)
        return cls(float(mean), float(deviation), count, degrees=degrees)

    def degrees_of_freedom(self, count: int) -> float:
        return self.degrees * (count - 1) / (self.count - 1)


def can_pair(ours: set[int], theirs: set[int]) -> bool:
    """Whether to pair the runs with these seeds, and leave out those that have no partner.

    The scores play no part in this choice, so it cannot favour a verdict.
    """
    shared, runs = len(ours & theirs), len(ours) + len(theirs)
    paired_runs = 2 * shared
    return paired_runs == runs or (shared >= _FEWEST_PAIRS and paired_runs > runs / 2)


def contributions(ours: Mapping[int, float], theirs: Mapping[int, float]) -> dict[int, float]:
    """Return what each of the first seeds contributes to our mean minus theirs.

    They stand in for paired differences when the correlation between two tasks is estimated, and
    add up to the whole difference.
    """
    by_seed: dict[int, float] = {}
    difference = 0.0
    for sign, scores in ((1, ours), (-1, theirs)):
        mean = fmean(scores.values())
        difference += sign * mean
        for seed, score in islice(scores.items(), _SEEDS_FOR_A_CORRELATION):
            by_seed[seed] = by_seed.get(seed, 0.0) + sign * (score - mean) / len(scores)
    shift = (difference - sum(by_seed.values())) / len(by_seed)  # which changes no correlation
    return {seed: value + shift for seed, value in by_seed.items()}
