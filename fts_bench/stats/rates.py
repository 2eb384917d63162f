"""Finds the best learning rate from tuning runs, and estimates what a wrong choice may cost.

Curves are fitted to log(error) against log(learning rate), since in regression the errors at
neighbouring learning rates can lie orders of magnitude apart. Throughout, `trivial` is the loss of
a predictor that ignores its inputs: a run that does not beat it has learned nothing.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

# By learning rate, and then by seed. A run that diverged has an infinite error.
Errors = Mapping[float, Sequence[float]]
STEP = 2  # the factor from one learning rate of a grid to the next
# How far a parabola's lowest point may be from the best learning rate, in steps of the grid.
_UNCERTAIN_STEPS = 0.35
_LEAST_ERROR = 1e-12  # stands in for 0, which has no logarithm


def rounded(rate: float) -> float:
    """Return a learning rate rounded to two significant figures."""
    return float(f"{rate:.2g}")


def on_grid(start: float, steps: int) -> float:
    """Return the learning rate that lies this many doublings from `start`, rounded."""
    return rounded(start * STEP**steps)


def best_tried(losses: Errors) -> float:
    """Return the learning rate with the fewest divergences, and among those the lowest loss.

    A tie goes to the lower learning rate.
    """

    def rank(rate: float) -> tuple[int, float, float]:
        finite = [loss for loss in losses[rate] if math.isfinite(loss)]
        return -len(finite), sum(finite), rate

    return min(losses, key=rank)


def directions_to_grow(losses: Errors, trivial: float) -> list[int]:
    """Return where to extend the grid: -1 for a lower learning rate, +1 for a higher one.

    If no learning rate beats the `trivial` loss, the best is noise, so the grid grows both ways.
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
    """Return the best learning rate tried and its neighbours, if the network learned at them."""
    rates = sorted(losses)
    best = best_tried(losses)
    index = rates.index(best)
    near = rates[max(index - 1, 0) : index + 2]
    return [rate for rate in near if rate == best or fmean(losses[rate]) < trivial]


def interpolated(losses: Errors, trivial: float) -> float:
    """Return the minimum of a parabola through the best learning rate and its two neighbours.

    Without two usable neighbours, return the best learning rate tried.
    """
    near = around_best(losses, trivial)
    if len(near) < 3:
        return best_tried(losses)
    curvature, slope, _ = _fitted(losses, near)
    if curvature < _LEAST_ERROR:  # the three losses are equal
        return best_tried(losses)
    return float(2 ** (-slope / (2 * curvature)))


def avoidable_share(losses: Errors, errors: Errors, chosen: float, trivial: float) -> float:
    """Return the share of an activation's error that a better learning rate might have removed.

    `losses` led to the `chosen` learning rate. `errors` are from the same runs, in the metric on
    which activations are compared.
    """
    near = around_best(losses, trivial)
    if len(near) < 2 or not all(math.isfinite(fmean(errors[rate])) for rate in near):
        return 0.0
    curve = np.poly1d(_fitted(errors, near))
    best = math.log2(interpolated(losses, trivial))

    # How many doublings the truly best learning rate may be from the chosen one.
    grid_step = math.log2(near[-1] / near[0]) / (len(near) - 1)
    # Beside a divergence or the end of the grid, the error may fall for another whole doubling.
    distance = _UNCERTAIN_STEPS * grid_step if len(near) == 3 else min(grid_step, 1)
    distance += abs(math.log2(chosen) - best)  # not 0 if the user listed the rates to choose from

    change = max(abs(curve(best + shift) - curve(best)) for shift in (-distance, distance))
    return -math.expm1(-change)


def _fitted(errors: Errors, rates: Sequence[float]) -> np.ndarray:
    """Return the coefficients of the log-log line or parabola through these rates' mean errors."""
    means = [max(fmean(errors[rate]), _LEAST_ERROR) for rate in rates]
    return np.polyfit(np.log2(rates), np.log(means), len(rates) - 1)
