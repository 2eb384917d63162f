"""Intervals that cover the test examples, on networks that are equal over all examples."""

import numpy as np
import pytest

from fts_bench.stats.anytime import Anytime
from fts_bench.stats.examples import Sampling
from fts_bench.stats.outlook import seeds_needed
from fts_bench.stats.paired import Estimate


def estimate(differences, kind=Estimate, groups=None):
    sampling = Sampling.of(differences, 100, groups)
    return kind.of(differences.mean(axis=1), 100 / differences.shape[1], sampling=sampling)


def equal_networks(random, seeds, examples):
    """Right and wrong answers. Each network has its own hard examples, and its own lucky seeds."""
    ease = random.normal(2, 2, examples) + random.normal(0, 1.5, (2, 1, examples))
    luck = random.normal(0, 0.1, (2, seeds, 1))
    right = ease + luck + random.normal(size=(2, seeds, examples)) > 0
    return 100.0 * right[0] - 100.0 * right[1]


def excludes_0(interval):
    return interval[0] > 0 or interval[1] < 0


def test_by_hand():
    # The examples' means have a variance of 4, of which the seeds' noise of 2 makes 2 / 2.
    sampling = Sampling.of(np.array([[1.0, 1, 4], [-1, 3, 4]]), 0)
    assert (sampling.error, sampling.freedom) == (pytest.approx(1), 2)


@pytest.mark.parametrize("seeds", [2, 5, 60])
def test_false_verdicts_stay_at_5_percent_over_many_test_sets(seeds):
    random = np.random.default_rng(seeds)
    studies = [equal_networks(random, seeds, 100) for _ in range(1500)]
    assert np.mean([excludes_0(estimate(each).interval) for each in studies]) < 0.06
    seeds_alone = np.mean([Estimate.of(each.mean(axis=1)).p_value < 0.05 for each in studies])
    assert seeds_alone > {2: 0.06, 5: 0.15, 60: 0.5}[seeds]


def test_and_for_someone_who_looks_after_every_few_seeds():
    random = np.random.default_rng(0)
    studies = (equal_networks(random, 60, 100) for _ in range(300))
    false = [
        any(excludes_0(estimate(each[:n], Anytime).interval) for n in range(6, 61, 6))
        for each in studies
    ]
    assert np.mean(false) < 0.05


@pytest.mark.parametrize("kind", [Estimate, Anytime])
def test_a_real_gain_is_found_and_p_agrees_with_the_interval(kind):
    found = estimate(equal_networks(np.random.default_rng(1), 12, 400) + 15, kind)
    assert 0 < found.p_value < 0.05
    assert found.interval_at(found.p_value)[0] == pytest.approx(0, abs=1e-6)


def test_agreeing_on_a_few_examples_is_no_equivalence():
    # A gap of 1 point leaves 100 examples untouched in over a third of all test sets.
    assert not estimate(np.zeros((60, 100))).within(1)
    assert estimate(np.zeros((60, 10_000))).within(0.1)


@pytest.mark.parametrize("kind", [Estimate, Anytime])
@pytest.mark.parametrize("examples", [20, 100, 10_000])
def test_a_gap_of_under_360_points_over_the_examples_is_never_a_verdict(kind, examples):
    steadiest = np.full((60, examples), 360 / examples)
    assert not excludes_0(estimate(steadiest, kind).interval)


def test_copies_of_an_example_count_once():
    differences = equal_networks(np.random.default_rng(2), 5, 50)
    once, groups = Sampling.of(differences, 100), np.repeat(np.arange(50) * 4, 4)
    copied = Sampling.of(np.repeat(differences, 4, axis=1), 100, groups)
    assert (copied.error, copied.freedom) == (pytest.approx(once.error), 49)


def test_no_number_of_seeds_makes_up_for_the_examples():
    exact, rough, too_rough = (
        seeds_needed(Estimate(0, 0.1, 5, Sampling(error)), 0.1, 0.05) for error in (0, 0.02, 0.03)
    )
    assert exact < rough and too_rough is None
