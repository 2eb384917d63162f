"""The verdict from the combined evidence of several tasks."""

import numpy as np
import pytest
from scipy import stats

from fts_bench.stats.overall import TaskResult, combined_p, least_favourable, overall_verdicts
from fts_bench.stats.paired import Estimate
from fts_bench.stats.verdicts import judge

RESULTS = {
    "B": TaskResult("better", 1e-5, [1, 1]),
    "W": TaskResult("worse", 1e-5, [-1, -1]),
    "b": TaskResult("inconclusive", 0.06, [1, 1]),
    "w": TaskResult("worse", 0.04, [-1, -1]),
    "e": TaskResult("equivalent", 0.9, [1, 1]),
    "-": TaskResult(),
}


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ("Beeee", "better"),
        ("bbbbb", "better"),
        ("BBBBw", "mixed"),
        ("WWWWB", "mixed"),
        ("W-", "worse"),
        ("weeee", "inconclusive"),
        ("eee", "equivalent"),
        ("ee-", "inconclusive"),
        ("w", "worse"),
    ],
)
def test_the_overall_verdict(tasks, expected):
    assert overall_verdicts([[RESULTS[letter] for letter in tasks]]) == [expected]


def test_the_least_favourable_verdict():
    order = ["worse", "mixed", "inconclusive", "equivalent", "better"]
    assert [least_favourable(order[start:][::-1]) for start in range(5)] == order


def test_without_correlation_it_is_fishers_method_at_half_the_error_rate():
    p_values = [0.03, 0.02, 0.2, 0.04]
    assert combined_p(p_values, 0) == pytest.approx(2 * stats.combine_pvalues(p_values).pvalue)


def test_tasks_on_the_same_test_examples_do_not_add_up():
    same = [RESULTS["b"]._replace(sample="mine")] * 5
    assert overall_verdicts([same]) == ["inconclusive"]


def test_on_one_task_it_is_that_tasks_verdict():
    random = np.random.default_rng(0)
    for _ in range(100):
        gains = random.normal(random.normal(0, 1.5, (4, 1)), 1, (4, 5))
        estimates = [Estimate.of(by_seed) for by_seed in gains]
        verdicts = [judgement.verdict for judgement in judge(estimates, [1.5] * 4)]
        p_values = [estimate.p_value for estimate in estimates]
        pairs = [[TaskResult(*each)] for each in zip(verdicts, p_values, gains, strict=True)]
        assert overall_verdicts(pairs) == verdicts


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_equals_get_a_false_overall_verdict_in_at_most_5_percent_of_studies(correlation):
    random = np.random.default_rng(0)
    gains = random.normal(size=(1500, 1, 5)) * correlation**0.5
    gains = gains + random.normal(size=(1500, 4, 5)) * (1 - correlation) ** 0.5
    p_values = stats.ttest_1samp(gains, 0, axis=2).pvalue
    found = [
        overall_verdicts([[TaskResult(None, *task) for task in zip(*study, strict=True)]])
        for study in zip(p_values, gains, strict=True)
    ]
    assert 0.01 < np.mean([verdicts != ["inconclusive"] for verdicts in found]) < 0.05
