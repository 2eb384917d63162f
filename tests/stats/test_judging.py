"""A column's verdicts, and a row's overall one."""

import numpy as np
import pytest

from fts_bench.stats.anytime import Anytime
from fts_bench.stats.examples import Sampling
from fts_bench.stats.paired import Estimate
from fts_bench.stats.verdicts import Judgement, judge, overall

WORDS = {"b": "better", "w": "worse", "e": "equivalent", "i": "inconclusive"}


def cells(text):
    """A word for each column, with a letter for each baseline. A dash has no test."""
    return [[WORDS.get(letter) for letter in column] for column in text.split()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bb ie", "better"),
        ("bb --", "better"),
        ("bi ib", "inconclusive"),
        ("be", "inconclusive"),
        ("b-", "inconclusive"),
        ("bw bi", "worse"),
        ("bb wb", "mixed"),
        ("ee ee", "equivalent"),
        ("ee e-", "inconclusive"),
    ],
)
def test_the_overall_verdict(text, expected):
    assert overall(cells(text)) == expected


def test_a_row_that_may_have_lost_somewhere_is_not_better():
    assert overall(cells("bb --"), doubted=True) == "inconclusive"
    assert overall(cells("ww --"), doubted=True) == "worse"


def test_a_lower_loss_is_better_and_other_columns_raise_the_bar():
    estimate = Estimate(-1, 0.7, 5)
    assert 0.025 < estimate.p_value < 0.05
    assert judge([estimate], 0.1, -1) == [Judgement(estimate.p_value, "better", "better", None)]
    (among_two,) = judge([estimate], 0.1, -1, columns=2)
    assert (among_two.verdict, among_two.across_columns) == ("better", "inconclusive")
    assert judge([estimate, None], 0.1, -1)[0].verdict == "inconclusive"


def test_equal_rows_get_a_false_overall_verdict_in_at_most_5_percent_of_studies():
    # By [study, column, row, seed]: two candidates, and then three baselines.
    values, false, in_a_column = np.random.default_rng(0).normal(size=(500, 5, 5, 5)), [], []
    for study in values:
        gaps = (study[:, :2, None] - study[:, None, 2:]).reshape(5, 6, 5)
        columns = [judge([Estimate.of(gap) for gap in column], 0.1, 1, 5) for column in gaps]
        across = [[each.across_columns for each in column] for column in columns]
        verdicts = {overall([column[row : row + 3] for column in across]) for row in (0, 3)}
        false.append(verdicts != {"inconclusive"})
        in_a_column.append(any(c.verdict != "inconclusive" for each in columns for c in each))
    assert np.mean(false) < 0.05 and np.mean(in_a_column) > 0.15


@pytest.mark.parametrize("kind", [Estimate, Anytime])
@pytest.mark.parametrize(
    ("mean", "spread", "error", "needs"),
    [
        (0.5, 0.1, 1, "test examples"),
        (0.5, 3, 1, "seeds"),  # they could yet carry the mean beyond the examples' reach
        (0.02, 0.1, 0.02, "seeds"),
        (0.5, 3, 0, "seeds"),
    ],
)
def test_what_an_open_row_needs(kind, mean, spread, error, needs):
    values = mean + spread * np.array([-1, 1, 0, 1, -1])
    (judgement,) = judge([kind.of(values, sampling=Sampling(error, 99))], 0.1)
    assert (judgement.verdict, judgement.needs) == ("inconclusive", needs)
