"""One task's verdicts, and what those that are undecided need."""

import numpy as np
import pytest

from fts_bench.stats.anytime import Anytime
from fts_bench.stats.examples import Sampling
from fts_bench.stats.outlook import seeds_needed
from fts_bench.stats.paired import Allowance, Estimate
from fts_bench.stats.verdicts import Judgement, judge, verdict

WOBBLE = np.array([-1, 1, 0, 1, -1])


def test_a_lower_loss_is_better_and_other_tasks_leave_the_verdict_alone():
    estimate = Estimate(-1, 0.7, 5)
    assert 0.025 < estimate.p_value < 0.05
    assert judge([estimate], [0.1], -1) == [Judgement(estimate.p_value, "better", "better")]
    (among_two,) = judge([estimate], [0.1], -1, tasks=2)
    assert (among_two.verdict, among_two.across_columns) == ("better", "inconclusive")
    assert judge([estimate, None], [0.1, 0.1], -1)[0].verdict == "inconclusive"


@pytest.mark.parametrize("kind", [Estimate, Anytime])
@pytest.mark.parametrize(
    ("mean", "spread", "error", "allowance", "needs"),
    [
        (0.5, 0.1, 1, 0, "test examples"),
        (0.5, 3, 1, 0, "seeds"),  # they could yet carry the mean beyond the examples' reach
        (0.02, 0.1, 0.02, 0, "seeds"),
        (0.5, 3, 0, 0, "seeds"),
        (0.2, 0.01, 0, 0.3, "finer tuning"),
    ],
)
def test_what_an_undecided_comparison_needs(kind, mean, spread, error, allowance, needs):
    doubts = {"sampling": Sampling(error, 99), "allowance": Allowance(allowance, allowance)}
    (judgement,) = judge([kind.of(mean + spread * WOBBLE, **doubts)], [0.1])
    assert (judgement.verdict, judgement.needs) == ("inconclusive", needs)


@pytest.mark.parametrize("kind", [Estimate, Anytime])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_gap_counts_only_beyond_what_the_losing_side_may_have_lost_by_its_lr(kind, sign):
    values = sign * (1 + 0.1 * np.tile(WOBBLE, 3))
    of_loser, of_winner = Allowance(0.4, 0), Allowance(0, 0.4)
    if sign < 0:
        of_loser, of_winner = of_winner, of_loser
    allowed = kind.of(values, allowance=of_loser)
    assert allowed.p_value == pytest.approx(kind.of(values - sign * 0.4).p_value)
    assert min(map(abs, allowed.interval_at(allowed.p_value))) == pytest.approx(0, abs=1e-6)
    assert kind.of(values, allowance=of_winner).p_value == kind.of(values).p_value
    assert kind.of(values, allowance=Allowance(1.1, 1.1)).p_value == 1


@pytest.mark.parametrize("allowance", [Allowance(), Allowance(0.01, 0.03)])
def test_the_seeds_needed_are_the_fewest_that_always_give_a_verdict(allowance):
    def always_decided(count):
        means = np.linspace(-0.2, 0.2, 4000)
        estimates = [Estimate(mean, 0.15, count, allowance=allowance) for mean in means]
        return all(verdict(e, 3 * e.p_value, 0.1) != "inconclusive" for e in estimates)

    needed = seeds_needed(Estimate(0, 0.15, 5, allowance=allowance), 0.1, 0.05 / 3)
    assert always_decided(needed) and not always_decided(needed - 1)


def test_the_seeds_needed_allow_for_tests_that_are_equivalent_or_missing_and_for_stopping():
    undecided, same = Estimate.of(0.3 * WOBBLE), Estimate.of([0, 0, 0])
    alone = judge([undecided], [0.1])[0].seeds_needed
    among_three = judge([undecided, same, None], [0.1] * 3)[0].seeds_needed
    assert alone < among_three == seeds_needed(undecided, 0.1, 0.05 / 3)
    assert judge([Anytime.of(0.3 * WOBBLE)], [0.1])[0].seeds_needed > 2 * alone


def test_a_comparison_is_given_up_only_if_the_cap_would_hardly_ever_decide_it():
    random, given_up, decided_after_all = np.random.default_rng(0), 0, 0
    for mean in random.uniform(0, 0.8, 400):
        values = random.normal(mean, 1, 40)
        (early,) = judge([Anytime.of(values[:20])], [0.01], max_seeds=40)
        given_up += early.out_of_reach
        decided_after_all += early.out_of_reach and Anytime.of(values).p_value < 0.05
    assert given_up > 100 and decided_after_all < 0.03 * given_up
