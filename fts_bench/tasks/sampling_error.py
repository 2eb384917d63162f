"""The sampling error of a mean over the test set.

Tasks use it to decide whether a run scored clearly better than guessing. Examples may come in
groups that are not independent, such as one patient's measurements, which makes the error larger.
"""

import math

import numpy as np

Z_95 = 1.959963984540054  # a two-sided 95% interval reaches this many standard errors


def effective_count(values: np.ndarray, groups: np.ndarray | None) -> float:
    """Return how many independent values would give as precise a mean as these do.

    `values` is [example] or [example, position]. `groups` holds each example's group number, or is
    None if all are independent. The more the values within a group agree, the further the result
    falls from the number of values towards the number of groups.
    """
    if groups is None:
        return values.size
    deviations = (values - values.mean()).reshape(len(values), -1)  # [example, position]
    _, group_of_example = np.unique(groups, return_inverse=True)
    group_sums = np.bincount(group_of_example, weights=deviations.sum(axis=1))
    if len(group_sums) < 2 or np.ptp(values) == 0:  # the variance between groups is unknown
        return values.size

    # Kish's design effect: the variance of the total, relative to that for independent values.
    variance_with_groups = len(group_sums) * group_sums.var(ddof=1)
    variance_if_independent = values.size * deviations.var(ddof=1)
    design_effect = float(variance_with_groups / variance_if_independent)
    return values.size / max(design_effect, 1)


def standard_error(values: np.ndarray, groups: np.ndarray | None) -> float:
    """Return the standard error of the values' mean, allowing for their groups."""
    return float(values.std()) / math.sqrt(effective_count(values, groups))


def wilson_upper(proportion: float, count: float) -> float:
    """Return the upper end of the 95% Wilson score interval for a proportion out of `count`.

    The normal approximation can exceed 1, so that even a perfect score would not beat it. This
    stays below 1 whenever the proportion does.
    """
    z2_over_n = Z_95**2 / count
    centre = proportion + z2_over_n / 2
    half_width = math.sqrt(z2_over_n * proportion * (1 - proportion) + z2_over_n**2 / 4)
    return min((centre + half_width) / (1 + z2_over_n), 1.0)
