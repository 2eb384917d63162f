"""The rules that give each row its learning rate."""

from math import inf

import numpy as np
import pytest

from fts_bench.stats.rates import best_rate, cannot_keep, clearly_prefers, distance, further_rates


def test_the_best_rate_diverges_least_and_then_has_the_lowest_loss():
    assert best_rate({0.1: [0.5, 0.5], 0.2: [0.4, 0.4], 0.4: [0.1, inf]}) == 0.2
    assert best_rate({0.2: [inf], 0.1: [inf]}) == 0.1


@pytest.mark.parametrize(
    ("losses", "further"),
    [
        ([0.3, 0.2, 0.3], []),
        ([0.1, 0.2, 0.3], [0.5]),
        ([0.3, 0.2, 0.1], [8]),
        ([inf, inf, inf], [0.5]),
        ([1.2, 1.1, 1.2], [0.5, 8]),
    ],
)
def test_the_grid_grows_past_the_best_rate_or_both_ways_if_nothing_learns(losses, further):
    assert further_rates({2**n: [loss] for n, loss in enumerate(losses)}, 1.0) == further


def test_rows_are_alike_by_their_losses_at_the_rates_that_they_share():
    row = {1: [0.3], 2: [inf], 4: [0.2]}
    assert distance(row, {1: [0.31], 2: [inf]}) < distance(row, {1: [0.3], 2: [0.3]})


@pytest.mark.parametrize("missed", [0, 1, 10])
@pytest.mark.parametrize("noise", ["normal", "standard_cauchy", "exponential"])
def test_the_baselines_equal_keeps_its_rate_even_if_that_was_a_bad_choice(missed, noise):
    losses = getattr(np.random.default_rng(0), noise)(size=(3000, 2, 2, 5))
    losses[:, :, 0] += missed
    assert np.mean([clearly_prefers(*study) for study in losses]) < 0.04


def test_a_row_that_gains_three_times_the_noise_leaves():
    losses = np.random.default_rng(0).normal(size=(1000, 2, 2, 5))
    losses[:, 0, 0] += 3 * np.sqrt(2)
    assert np.mean([clearly_prefers(*study) for study in losses]) > 0.9


def test_one_level_seed_does_not_hold_a_row_back_but_losing_less_is_no_gain():
    kept, baseline = np.zeros(5), np.array([np.zeros(5), np.full(5, 0.02)])
    assert clearly_prefers(np.array([kept, [-0.03, -0.02, -0.03, -0.015, 0.002]]), baseline)
    assert not clearly_prefers(np.array([kept, np.full(5, 0.01)]), baseline)


def test_an_early_look_drops_only_rows_that_no_further_seeds_could_let_leave():
    random = np.random.default_rng(0)
    studies = random.normal(size=(3000, 2, 2, 5))
    studies[:, 1, 1] += 3  # the baseline loses by the other rate, so the row's own gains decide
    leaving = [study for study in studies if clearly_prefers(*study)]
    assert len(leaving) > 500 and all(clearly_prefers(*s[..., :2], to_come=3) for s in leaving)


def test_divergence():
    steady, wild = [0.3, 0.3, 0.3], [inf, inf, 0.3]
    assert cannot_keep(wild, steady) and not cannot_keep(wild, [inf, 0.3, 0.3])
    assert clearly_prefers(np.array([[0.4], [0.3]]), np.array([[0.3], [inf]]))
    assert not clearly_prefers(np.array([[inf, 1, 1], [2, 2, 2]]), np.array([[1] * 3, [3] * 3]))
    assert not clearly_prefers(np.array([[inf], [inf]]), np.array([[0.3], [0.4]]))
