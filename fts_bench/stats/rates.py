"""Which learning rate a row's pilot runs speak for. A run that diverged has an infinite loss."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

Losses = Mapping[float, Sequence[float]]  # by rate, and then by seed
STEP = 2  # from one rate of a grid to the next


def first_grid(usual: float) -> list[float]:
    return [usual / STEP, usual, usual * STEP]


def best_rate(losses: Losses) -> float:
    """The fewest divergences, then the lowest mean loss, then the lowest rate."""

    def demerit(rate: float) -> tuple[int, float, float]:
        finite = [loss for loss in losses[rate] if math.isfinite(loss)]
        return -len(finite), sum(finite), rate

    return min(losses, key=demerit)


def further_rates(losses: Losses, trivial: float) -> list[float]:
    """Past the edge at which the best rate lies.

    Where no rate beats the `trivial` loss, the best is mere noise, so both edges move.
    """
    best, low, high = best_rate(losses), min(losses), max(losses)
    lost = min(map(np.mean, losses.values())) >= trivial and np.isfinite(losses[high]).all()
    return [low / STEP] * bool(lost or best == low) + [high * STEP] * bool(lost or best == high)


def distance(ours: Losses, theirs: Losses) -> float:
    """How unlike two rows' losses are, at the rates that both have tried."""
    shared = [rate for rate in ours if rate in theirs]
    # Bounded, so that a run that blew up counts as one disagreement, however far it went.
    a, b = (np.arctan([losses[rate] for rate in shared]) for losses in (ours, theirs))
    return float(np.abs(a - b).mean())


def clearly_prefers(row: np.ndarray, baseline: np.ndarray, to_come: int = 0) -> bool:
    """Whether a row should leave the baseline's rate. Both are losses by [(kept, other), seed], on
    seeds that had no part in choosing either rate. With seeds `to_come`, whether it still could.

    The row must gain by the other rate on most seeds, and on all gain more than the baseline
    does. That keeps a row from profiting where the baseline's own choice was unlucky: with n seeds,
    the baseline's equal passes at most once in 2ⁿ times, whatever the distribution of the losses.
    """
    with np.errstate(invalid="ignore"):
        ours, theirs = row[0] - row[1], baseline[0] - baseline[1]
    return bool((ours > theirs).all() and (ours > 0).sum() + to_come > (ours <= 0).sum())


def cannot_keep(row: Sequence[float], baseline: Sequence[float]) -> bool:
    """Whether, at the baseline's rate, the row diverges more often than luck would explain."""
    return sum(map(math.isinf, row)) >= sum(map(math.isinf, baseline)) + 2
