"""The anytime-valid test: its formula, and its error rates for someone who stops at will."""

import math

import numpy as np
import pytest

from fts_bench.stats.anytime import Anytime, Looks, fewest_seeds
from fts_bench.stats.examples import Sampling

SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8])  # Student's


def evidence(values):
    n, total, squares = len(values), values.sum(), np.square(values).sum()
    mixture = ((n + 1) * squares / ((n + 1) * squares - total**2)) ** (n / 2) / math.sqrt(n + 1)
    return mixture * n / 100


def test_students_sleep_data():
    undiscounted = np.exp(Looks.of(SLEEP).log_evidence[-2:]) * 100 / [7, 8]
    assert undiscounted == pytest.approx([19.756, 36.206], abs=5e-4)


def test_p_is_one_over_the_largest_evidence_so_far():
    values = np.append(SLEEP, [-3, 0.1])
    assert evidence(values) < 1
    assert Anytime.of(values).p_value == pytest.approx(1 / evidence(SLEEP))


def test_old_evidence_does_not_speak_for_the_other_sign():
    estimate = Anytime.of(np.append(SLEEP, -30))
    assert estimate.mean < 0 and estimate.p_value == 1


@pytest.mark.parametrize("alpha", [0.1, 0.05, 0.001])
def test_the_interval_ends_where_the_evidence_reaches_its_level(alpha):
    values = np.random.default_rng(0).normal(3, 2, 25)
    for end in Anytime.of(values).interval_at(alpha):
        peak = max(evidence(values[:n] - end) for n in range(2, 26))
        assert peak == pytest.approx(1 / alpha)


def test_identical_runs_are_equivalent_and_a_constant_difference_is_no_certainty():
    same = Anytime.of([0, 0])
    assert (same.p_value, same.interval, same.within(0.1)) == (1, (0, 0), True)
    constant = Anytime.of([0.01] * 5, resolution=0.01)
    assert constant.deviation == pytest.approx(0.01 / math.sqrt(6))
    assert constant.p_value > 0.05 and constant.interval[0] < 0


@pytest.mark.parametrize(("tests", "sampled"), [(1, False), (8, False), (1, True), (80, True)])
def test_the_fewest_seeds_are_those_at_which_an_overwhelming_gain_shows(tests, sampled):
    fewest, values = fewest_seeds(tests), 1 + 1e-5 * np.arange(20)
    sampling = Sampling(1e-6 * sampled)
    before, at = (Anytime.of(values[:n], sampling=sampling).p_value for n in (fewest - 1, fewest))
    assert tests * before >= 0.05 > tests * at


def ever_significant(differences):
    return (Looks.of(differences).log_evidence > math.log(20)).any(axis=1).mean()


def test_false_verdicts_stay_under_5_percent_over_200_seeds():
    assert 0.005 < ever_significant(np.random.default_rng(1).normal(size=(4000, 200))) < 0.04


def test_false_equivalence_stays_under_5_percent_when_the_truth_is_at_the_margin():
    looks = Looks.of(np.random.default_rng(2).normal(0.1, 0.05, (4000, 200)))
    assert 0.005 < (looks.means + looks.half_widths(0.1) < 0.1).any(axis=1).mean() < 0.04


def test_rare_bad_seeds_give_under_5_percent_of_false_verdicts():
    assert (
        0.03 < ever_significant(np.random.default_rng(3).exponential(size=(20_000, 40)) - 1) < 0.05
    )


def test_a_huge_gap_is_decided_in_about_eight_seeds():
    looks = Looks.of(np.random.default_rng(4).normal(4, 1, (2000, 20)))
    first_significant = looks.counts[(looks.log_evidence > math.log(20)).argmax(axis=1)]
    assert 7 <= first_significant.mean() < 8.2


def test_quiet_early_seeds_do_not_freeze_the_interval():
    values = [0] * 7 + [0.78, -0.31, 1.29, 0.2, 0.1]
    for first in (2, 12):
        low, high = Anytime.of(values, 0.01, first).interval
        assert low < -0.2 and high > 0.5
