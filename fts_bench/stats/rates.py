"""Finds the best learning rate from tuning runs, and estimates what a wrong choice may cost.

Curves are fitted to log(error) against log(learning rate), since in regression the errors at
neighbouring learning rates can lie orders of magnitude apart. Throughout, `trivial` is the loss of
a predictor that ignores its inputs: a run that does not beat it has learned nothing.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile
from statistics import fmean

import numpy as np

# By learning rate, and then by seed. A run that diverged has an infinite error.
Errors = Mapping[float, Sequence[float]]
STEP = 2  # the factor from one learning rate of a grid to the next
# How far a parabola's lowest point may be from the best learning rate, in steps of the grid.
_UNCERTAIN_STEPS = 0.35
_ROUNDED_STEP = 1.15  # the most steps between neighbours of the grid, once both are rounded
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


def half_steps(losses: Errors, trivial: float) -> list[float]:
    """Return the midpoint between the best learning rate and each neighbour a whole step away."""
    best = best_tried(losses)
    if fmean(losses[best]) >= trivial:
        return []
    far = [rate for rate in _best_and_neighbours(losses) if round(2 * _steps(rate, best)) > 1]
    return [rounded(math.sqrt(rate * best)) for rate in far]


def _steps(rate: float, other: float) -> float:
    return abs(math.log(rate / other, STEP))


def _best_and_neighbours(losses: Errors) -> list[float]:
    rates = sorted(losses)
    index = rates.index(best_tried(losses))
    return rates[max(index - 1, 0) : index + 2]


def around_best(losses: Errors, trivial: float) -> list[float]:
    """Return the learning rates to fit a curve to: the best, its neighbours, and any within a step.

    On each side, they end before the first at which the network did not learn.
    """
    best = best_tried(losses)
    within_a_step = [rate for rate in losses if _steps(rate, best) <= _ROUNDED_STEP]
    near = sorted({*_best_and_neighbours(losses), *within_a_step})
    index = near.index(best)

    def learned(rate: float) -> bool:
        return fmean(losses[rate]) < trivial

    lower = takewhile(learned, reversed(near[:index]))
    higher = takewhile(learned, near[index + 1 :])
    return sorted([*lower, best, *higher])


def _surround_best(near: Sequence[float], losses: Errors) -> bool:
    return near[0] < best_tried(losses) < near[-1]


def interpolated(losses: Errors, trivial: float) -> float:
    """Return the minimum of a parabola fitted to the learning rates around the best.

    Without a usable one on each side, return the best learning rate tried.
    """
    near = around_best(losses, trivial)
    if not _surround_best(near, losses):
        return best_tried(losses)
    curvature, slope, _ = _fitted(losses, near)
    if curvature < _LEAST_ERROR:  # the losses are equal, or only noise
        return best_tried(losses)
    return float(2 ** np.clip(-slope / (2 * curvature), math.log2(near[0]), math.log2(near[-1])))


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
    distance = _UNCERTAIN_STEPS * grid_step if _surround_best(near, losses) else min(grid_step, 1)
    distance += abs(math.log2(chosen) - best)  # not 0 if the user listed the rates to choose from

    change = max(abs(curve(best + shift) - curve(best)) for shift in (-distance, distance))
    return -math.expm1(-change)


def _fitted(errors: Errors, rates: Sequence[float]) -> np.ndarray:
    """Return the coefficients of the log-log line or parabola fitted to these rates' errors."""
    means = [max(fmean(errors[rate]), _LEAST_ERROR) for rate in rates]
    return np.polyfit(np.log2(rates), np.log(means), min(len(rates) - 1, 2))
