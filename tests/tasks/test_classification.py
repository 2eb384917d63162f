"""The accuracy that a classifier must beat to count as having learned."""

import numpy as np
import pytest
from scipy import stats

from fts_bench.core.dataset import Dataset, Split
from fts_bench.core.metric import ACCURACY
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.sampling_error import wilson_upper


@pytest.mark.parametrize(("correct", "count"), [(194, 200), (1, 2), (1135, 10_000), (999, 1000)])
def test_the_wilson_bound_matches_scipy_and_a_perfect_score_beats_it(correct, count):
    interval = stats.binomtest(correct, count).proportion_ci(method="wilson")
    assert wilson_upper(correct / count, count) == pytest.approx(interval.high)
    assert interval.high < 1


def test_guessing_seldom_counts_as_learning():
    random, passed = np.random.RandomState(0), 0
    for _ in range(2000):
        shares = random.dirichlet(np.full(random.randint(2, 6), 5))
        labels, guesses = random.choice(len(shares), (2, random.randint(10, 400)), p=shares)
        split = Split(labels[:, None], labels)
        trivial = Classification(Dataset("", split, split, (1,), len(shares))).trivial(ACCURACY)
        passed += trivial.beaten_by(100 * np.mean(labels == guesses))
        assert not trivial.beaten_by(100 * np.mean(labels == guesses[0]))
    assert passed / 2000 < 0.025
