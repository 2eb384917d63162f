"""Predicts what more seeds could do for a comparison of two activations that has no verdict yet.

A comparison gets a verdict when the difference is significant at the level `alpha`, or when its
90% interval lies within ±`margin`, which makes the two equivalent. An estimate's `allowance` widens
its intervals, because the learning rates may not have been the best.
"""

import math
from bisect import bisect_left
from dataclasses import replace

from fts_bench.stats.paired import ALPHA, Estimate, t_quantile

ENDLESS = 10**12  # stands for an unlimited number of seeds
_DRIFT_ALPHA = 0.1  # a future mean is plausible if it is within the 90% prediction interval


def seeds_needed(estimate: Estimate, margin: float, alpha: float) -> int | None:
    """Return the fewest seeds at which every possible mean gets a verdict, at the present spread.

    A mean too near 0 to be significant must then be near enough to count as equivalent. Returns
    None if the test examples or the tuning leave too much uncertainty for that.
    """

    def is_enough(count: int) -> bool:
        to_be_significant = estimate.half_width(alpha, count)
        to_be_equivalent = estimate.half_width(2 * ALPHA, count)
        return to_be_significant + to_be_equivalent + sum(estimate.allowance) < margin

    if not is_enough(ENDLESS):
        return None
    counts = range(2, ENDLESS)
    return counts[bisect_left(counts, True, key=is_enough)]


def could_be_decided(estimate: Estimate, margin: float, alpha: float, count: int) -> bool:
    """Whether going on to `count` seeds in all could plausibly give a verdict."""
    # How far the mean may yet move. Its standard deviation is `drift_scale` times that of a seed.
    drift_scale = math.sqrt(max(1 / estimate.count - 1 / count, 0))
    drift = t_quantile(_DRIFT_ALPHA, estimate.count) * estimate.deviation * drift_scale
    lowest_mean, highest_mean = estimate.mean - drift, estimate.mean + drift
    # The spread may have been overestimated too, by about one of its own standard errors.
    optimistic = replace(estimate, deviation=estimate.deviation * (1 - drift_scale / math.sqrt(2)))
    below, above = estimate.allowance

    # Could one of those means be significant?
    half_width = optimistic.half_width(alpha, count)
    if highest_mean - half_width > below or lowest_mean + half_width < -above:
        return True

    # Could one of them have its whole 90% interval within the margin?
    room = margin - optimistic.half_width(2 * ALPHA, count)
    return max(lowest_mean, below - room) <= min(highest_mean, room - above)
