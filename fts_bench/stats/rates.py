"""The best learning rate on a curve of tuning runs, and what a wrong choice may cost.

Curves are fitted to the logarithm of the error against that of the learning rate, since in
regression the errors at neighbouring rates can lie orders of magnitude apart.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

# By learning rate, and then by seed. A run that diverged has an infinite error.
Errors = Mapping[float, Sequence[float]]
STEP = 2  # from one learning rate of a grid to the next
# How far a parabola's lowest point may be from the best learning rate, in steps of the grid.
_DOUBT = 0.35
_LEAST_ERROR = 1e-12  # stands in for 0, which has no logarithm


def rounded(rate: float) -> float:
    """To two significant figures."""
    return float(f"{rate:.2g}")


def on_grid(start: float, steps: int) -> float:
    """The learning rate that lies this many doublings from the start."""
    return rounded(start * STEP**steps)


def best_tried(losses: Errors) -> float:
    """The learning rate with the fewest divergences, then the lowest loss, then the lowest rate."""

    def rank(rate: float) -> tuple[int, float, float]:
        finite = [loss for loss in losses[rate] if math.isfinite(loss)]
        return -len(finite), sum(finite), rate

    return min(losses, key=rank)


def directions_to_grow(losses: Errors, trivial: float) -> list[int]:
    """-1 if a lower learning rate should be tried, and +1 if a higher one should.

    Where no rate beats the `trivial` loss, the best one is noise, so the grid grows both ways.
    """
    best, lowest, highest = best_tried(losses), min(losses), max(losses)
    nothing_learned = all(fmean(by_seed) >= trivial for by_seed in losses.values())
    if nothing_learned and math.isfinite(fmean(losses[highest])):
        return [-1, 1]
    if best == lowest:
        return [-1]
    if best == highest:
        return [1]
    return []


def around_best(losses: Errors, trivial: float) -> list[float]:
    """The best learning rate tried, with each neighbour at which the network learned."""
    rates, best = sorted(losses), best_tried(losses)
    place = rates.index(best)
    near = rates[max(place - 1, 0) : place + 2]
    return [rate for rate in near if rate == best or fmean(losses[rate]) < trivial]


def interpolated(losses: Errors, trivial: float) -> float:
    """The lowest point of a parabola through the best learning rate and its two neighbours.

    Without two usable neighbours, the best rate tried.
    """
    near = around_best(losses, trivial)
    if len(near) < 3:
        return best_tried(losses)
    curvature, slope, _ = _fitted(losses, near)
    if curvature < _LEAST_ERROR:  # the three losses are equal
        return best_tried(losses)
    return float(2 ** (-slope / (2 * curvature)))


def avoidable_share(losses: Errors, errors: Errors, chosen: float, trivial: float) -> float:
    """The share of an activation's error that a better learning rate might have removed.

    `losses` chose the rate. `errors` are from the same runs, in the metric that is judged.
    """
    near = around_best(losses, trivial)
    if len(near) < 2 or not all(math.isfinite(fmean(errors[rate])) for rate in near):
        return 0.0
    curve = np.poly1d(_fitted(errors, near))
    estimate = math.log2(interpolated(losses, trivial))
    step = math.log2(near[-1] / near[0]) / (len(near) - 1)
    # Beside a divergence or the end of the grid, the error may fall for another whole doubling.
    doubt = _DOUBT * step if len(near) == 3 else min(step, 1)
    doubt += abs(math.log2(chosen) - estimate)  # where the rate had to be one of those given
    change = max(abs(curve(estimate + side) - curve(estimate)) for side in (-doubt, doubt))
    return -math.expm1(-change)


def _fitted(errors: Errors, rates: Sequence[float]) -> np.ndarray:
    """The coefficients of the line or parabola through the mean errors at these rates."""
    means = [max(fmean(errors[rate]), _LEAST_ERROR) for rate in rates]
    return np.polyfit(np.log2(rates), np.log(means), len(rates) - 1)
