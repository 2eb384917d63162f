"""The anytime-valid test: its formula, and its error rates for someone who stops at will."""

import math

import numpy as np
import pytest

from fts_bench.stats.anytime import Anytime, Looks, fewest_seeds
from fts_bench.stats.examples import Sampling

SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0, 1, 1.8, 0.8])  # Student's


def evidence(values):
    n, total, squares = len(values), values.sum(), np.square(values).sum()
    return ((n + 1) * squares / ((n + 1) * squares - total**2)) ** (n / 2) / math.sqrt(n + 1)


def test_students_sleep_data():
    assert np.exp(Looks.of(SLEEP).log_evidence[-2:]) == pytest.approx([19.756, 36.206], abs=5e-4)
    assert Anytime.of(SLEEP[:7]).p_value > 0.05 > Anytime.of(SLEEP).p_value


def test_p_is_one_over_the_largest_evidence_so_far():
    values = np.append(SLEEP, [-3, 0.1])
    assert evidence(values) < 2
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
    fewest, values = fewest_seeds(tests, sampled), 1 + 1e-5 * np.arange(20)
    sampling = Sampling(1e-6 * sampled)
    before, at = (Anytime.of(values[:n], sampling=sampling).p_value for n in (fewest - 1, fewest))
    assert tests * before >= 0.05 > tests * at


def ever_significant(differences):
    return (Looks.of(differences).log_evidence > math.log(20)).any(axis=1).mean()


def test_false_verdicts_stay_under_5_percent_over_200_seeds():
    assert 0.02 < ever_significant(np.random.default_rng(1).normal(size=(4000, 200))) < 0.04


def test_false_equivalence_stays_under_5_percent_when_the_truth_is_at_the_margin():
    looks = Looks.of(np.random.default_rng(2).normal(0.1, 0.05, (4000, 200)))
    assert 0.02 < (looks.means + looks.half_widths(0.1) < 0.1).any(axis=1).mean() < 0.04


def test_the_rates_under_skew_that_the_docs_state():
    ours, theirs = np.random.default_rng(3).exponential(size=(2, 20_000, 40))
    assert ever_significant(ours - theirs) == pytest.approx(0.015, abs=0.005)
    assert ever_significant(ours - 1) == pytest.approx(0.11, abs=0.01)
    looks = Looks.of(ours - 1)
    too_low = (looks.means + looks.half_widths(0.1) < 0).any(axis=1)
    assert too_low.mean() == pytest.approx(0.155, abs=0.01)


def test_a_later_first_look_guards_against_skew():
    studies = np.random.default_rng(4).exponential(size=(1500, 40)) - 1
    ends = (Anytime.of(values, first=20) for values in studies)
    ever = np.mean([(end.looks.log_evidence > math.log(20)).any() for end in ends])
    assert ever == pytest.approx(0.04, abs=0.015)


def test_quiet_early_seeds_do_not_freeze_the_interval():
    values = [0] * 7 + [0.78, -0.31, 1.29, 0.2, 0.1]
    for first in (2, 12):
        low, high = Anytime.of(values, 0.01, first).interval
        assert low < -0.2 and high > 0.5
