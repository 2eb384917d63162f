"""Welch's test against SciPy's, its rate of false verdicts, and the choice of whether to pair."""

import numpy as np
import pytest
from scipy import stats

from fts_bench.stats.outlook import seeds_needed
from fts_bench.stats.overall import TaskResult, overall_verdicts
from fts_bench.stats.welch import Welch, can_pair, contributions


def test_it_agrees_with_scipy_at_any_sizes_spreads_and_scale():
    random = np.random.default_rng(0)
    for _ in range(100):
        scale = 10.0 ** random.integers(-6, 6)
        ours, theirs = (
            scale * random.normal(random.normal(), random.lognormal(), random.integers(2, 30))
            for _ in range(2)
        )
        estimate = Welch.between(ours, theirs)
        expected = stats.ttest_ind(ours, theirs, equal_var=False)
        assert estimate.p_value == pytest.approx(expected.pvalue)
        assert estimate.interval == pytest.approx(tuple(expected.confidence_interval()))
        assert estimate.interval_90 == pytest.approx(tuple(expected.confidence_interval(0.9)))


@pytest.mark.parametrize(("sizes", "spread"), [((5, 20), 4), ((5, 20), 0.25), ((10, 6), 3)])
def test_about_one_in_twenty_equal_pairs_gets_a_false_verdict(sizes, spread):
    random = np.random.default_rng(1)
    estimates = (
        Welch.between(random.normal(0, spread, sizes[0]), random.normal(0, 1, sizes[1]))
        for _ in range(2000)
    )
    assert 0.035 < np.mean([estimate.p_value < 0.05 for estimate in estimates]) < 0.065


def test_groups_without_spread_are_not_certain_to_differ_by_one_step():
    assert Welch.between([0.9, 0.9], [0.91, 0.91], resolution=0.01).p_value > 0.05
    assert Welch.between([1, 1], [1, 1, 1]).p_value == 1


def test_the_forecast_grows_both_groups():
    estimate = Welch.between([1, 2, 4], [1, 2, 3, 3, 4, 2])
    assert seeds_needed(estimate, 2, 0.05) < seeds_needed(estimate, 1, 0.05)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (range(2), range(2), True),
        (range(5), range(10), True),
        (range(3), range(10), False),  # pairing would use 6 of 13 runs
        (range(3), range(1, 4), False),  # only two pairs
        (range(5), range(5, 10), False),
    ],
)
def test_runs_are_paired_if_that_keeps_most_of_them(ours, theirs, expected):
    assert can_pair(set(ours), set(theirs)) is expected


def test_contributions_add_up_to_the_difference():
    assert sum(contributions({0: 1, 1: 5}, {1: 1, 2: 2, 3: 0}).values()) == pytest.approx(2)


def test_tasks_are_correlated_by_seed_and_not_by_position():
    gains, seeds = [1.0, 5.0, 2.0, 0.5], [0, 1, 2, 3]
    first = TaskResult("inconclusive", 0.04, gains, seeds=seeds)
    a_copy = first._replace(gains=gains[::-1], seeds=seeds[::-1])
    on_other_seeds = first._replace(seeds=[4, 5, 6, 7])
    assert overall_verdicts([[first, a_copy]]) == ["inconclusive"]
    assert overall_verdicts([[first, on_other_seeds]]) == ["better"]
