"""The best learning rate on a curve, and what a wrong choice may cost."""

from math import exp, inf, log2

import numpy as np
import pytest

from fts_bench.stats.rates import (
    avoidable_share,
    best_tried,
    directions_to_grow,
    half_steps,
    interpolated,
)

TRIVIAL = 2.3


def on_grid(*losses):
    return {rate: [loss] for rate, loss in zip((1, 2, 4), losses, strict=False)}


def bowl(best, rates, depth=0.09):
    """A parabola in the logarithms, which the fit meets exactly."""
    return {rate: [0.3 * exp(depth * log2(rate / best) ** 2)] for rate in rates}


def test_the_best_lr_diverges_least_and_then_has_the_lowest_loss():
    assert best_tried({0.1: [0.5, 0.5], 0.2: [0.4, 0.4], 0.4: [0.1, inf]}) == 0.2
    assert best_tried({0.2: [inf], 0.1: [inf]}) == 0.1


@pytest.mark.parametrize(
    ("losses", "directions"),
    [
        ([0.3, 0.2, 0.3], []),
        ([0.1, 0.2, 0.3], [-1]),
        ([0.3, 0.2, 0.1], [1]),
        ([0.3, 0.2, inf], []),
        ([inf, inf, inf], [-1]),
        ([2.4, 2.31, 2.4], [-1, 1]),
    ],
)
def test_the_grid_grows_past_its_best_edge_or_both_ways_if_nothing_learns(losses, directions):
    assert directions_to_grow(on_grid(*losses), TRIVIAL) == directions


def test_the_parabola_finds_the_best_lr_on_any_grid():
    random = np.random.default_rng(0)
    for _ in range(100):
        rates = np.sort(2 ** random.uniform(-3, 3, 3))
        best = rates[1] * 2 ** (random.uniform(-0.49, 0.49) * np.diff(np.log2(rates)).min())
        assert interpolated(bowl(best, rates, 0.02), TRIVIAL) == pytest.approx(best)


def test_half_steps_are_added_once_and_shrink_the_allowance():
    coarse = bowl(2.3, [1, 2, 4])
    assert half_steps(coarse, TRIVIAL) == [1.4, 2.8]
    fine = bowl(2.3, [1, 1.4, 2, 2.8, 4])
    assert half_steps(fine, TRIVIAL) == []
    assert interpolated(fine, TRIVIAL) == pytest.approx(2.3)
    shares = [avoidable_share(losses, losses, 2.3, TRIVIAL) for losses in (fine, coarse)]
    assert shares[0] == pytest.approx(shares[1] / 4, rel=0.01)


def test_a_fine_curve_ends_at_the_first_rate_that_diverged():
    losses = {1: [0.4], 1.4: [0.35], 2: [0.3], 2.8: [inf], 4: [0.31]}
    assert interpolated(losses, TRIVIAL) == 2


@pytest.mark.parametrize("beyond", [inf, 2.5])
def test_beside_a_run_that_broke_down_the_lr_stays_and_a_whole_doubling_is_in_doubt(beyond):
    losses = on_grid(0.4, 0.3, beyond)
    assert interpolated(losses, TRIVIAL) == 2
    assert avoidable_share(losses, losses, 2, TRIVIAL) == pytest.approx(1 - 0.3 / 0.4)


def test_the_avoidable_share_follows_the_judged_metric_and_grows_off_the_best_lr():
    losses = bowl(2.6, (1, 2, 4))
    at_best, on_the_grid = (avoidable_share(losses, losses, rate, TRIVIAL) for rate in (2.6, 2))
    assert at_best == pytest.approx(1 - exp(-0.09 * 0.35**2))
    assert on_the_grid > at_best + 1 - exp(-0.09 * log2(1.3) ** 2)
    assert avoidable_share(losses, on_grid(5, 5, 5), 2.6, TRIVIAL) == pytest.approx(0)


def test_equal_or_perfect_runs_leave_a_lr_that_was_tried():
    for loss in (0, 0.5):
        losses = on_grid(loss, loss, loss)
        assert interpolated(losses, TRIVIAL) == 1
        assert avoidable_share(losses, losses, 1, TRIVIAL) == pytest.approx(0)
