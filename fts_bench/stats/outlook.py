"""What more seeds could do for a comparison that has no verdict yet."""

import math
from bisect import bisect_left
from dataclasses import replace

from fts_bench.stats.paired import ALPHA, Estimate, t_quantile

ENDLESS = 10**12  # seeds
_PLAUSIBLE = 0.1  # further seeds move the mean beyond its two-sided interval at this level


def seeds_needed(estimate: Estimate, margin: float, alpha: float) -> int | None:
    """The fewest seeds at which, with the spread seen so far, every possible mean gets a verdict.

    A mean too near 0 to be significant at `alpha` must then lie well inside the margin. None if
    the test examples or the tuning leave too much doubt for that.
    """

    def enough(count: int) -> bool:
        reach = estimate.half_width(alpha, count) + estimate.half_width(2 * ALPHA, count)
        return reach + sum(estimate.allowance) < margin

    counts = range(2, ENDLESS)
    return counts[bisect_left(counts, True, key=enough)] if enough(ENDLESS) else None


def could_be_decided(estimate: Estimate, margin: float, alpha: float, count: int) -> bool:
    """Whether going on to `count` seeds could plausibly give a verdict, at the level `alpha`."""
    still_unknown = math.sqrt(max(1 / estimate.count - 1 / count, 0))
    drift = t_quantile(_PLAUSIBLE, estimate.count) * estimate.deviation * still_unknown
    lowest, highest = estimate.mean - drift, estimate.mean + drift
    # The spread may have been overestimated too, by about one of its own standard errors.
    hopeful = replace(estimate, deviation=estimate.deviation * (1 - still_unknown / math.sqrt(2)))
    below, above = estimate.allowance

    half = hopeful.half_width(alpha, count)
    if highest - half > below or lowest + half < -above:
        return True
    room = margin - hopeful.half_width(2 * ALPHA, count)
    return max(lowest, below - room) <= min(highest, room - above)
