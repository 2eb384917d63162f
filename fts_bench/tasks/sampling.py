"""How far a mean over the test examples may be off by chance."""

import math

import numpy as np

Z_95 = 1.959963984540054  # the normal quantile of a 95% interval


def effective_count(values: np.ndarray, groups: np.ndarray | None) -> float:
    """How many independent values would give as precise a mean as these do.

    `values` is [example] or [example, position], and `groups` is as in `Split.groups`. The result
    falls from the number of values to about the number of groups, the more those in a group agree.
    """
    if groups is None:
        return values.size
    deviations = (values - values.mean()).reshape(len(values), -1)
    group_of_example = np.unique(groups, return_inverse=True)[1]
    sums = np.bincount(group_of_example, deviations.sum(axis=1))
    if len(sums) < 2 or np.ptp(values) == 0:  # nothing shows how much groups differ
        return values.size
    # The sums' variance, over what it would be for independent values: Kish's design effect.
    design_effect = len(sums) * sums.var(ddof=1) / (values.size * deviations.var(ddof=1))
    return values.size / max(float(design_effect), 1)


def standard_error(values: np.ndarray, groups: np.ndarray | None) -> float:
    """Of the values' mean."""
    return float(values.std()) / math.sqrt(effective_count(values, groups))


def wilson_upper(share: float, count: float) -> float:
    """The top of Wilson's 95% interval. Unlike share + 1.96 errors, a perfect score can pass it."""
    pull = Z_95**2 / count
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return min((share + pull / 2 + half) / (1 + pull), 1.0)
