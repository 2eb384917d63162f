"""Paired estimates, against SciPy and by hand."""

import numpy as np
import pytest
from scipy import stats

from fts_bench.stats.paired import Estimate, holm, seeds_needed
from fts_bench.stats.verdicts import verdict


@pytest.mark.parametrize("seed", range(5))
def test_paired_test_equals_scipys(seed):
    a, b = np.random.RandomState(seed).normal(97, 0.2, (2, 2 + seed))
    ours, theirs = Estimate.of(a - b), stats.ttest_rel(a, b)
    assert ours.p_value == pytest.approx(theirs.pvalue)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))
    for margin in np.geomspace(0.01, 5, 30):
        above = stats.ttest_1samp(a - b, -margin, alternative="greater").pvalue
        below = stats.ttest_1samp(a - b, margin, alternative="less").pvalue
        assert ours.within(margin) == (max(above, below) < 0.05)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    assert holm([0.6, 0.7]) == [1, 1]


def test_the_seeds_needed_are_the_fewest_that_always_give_a_verdict():
    def always_decided(count):
        estimates = [Estimate(mean, 0.15, count) for mean in np.linspace(0, 0.2, 2000)]
        return all(verdict(e, 3 * e.p_value, 0.1) != "inconclusive" for e in estimates)

    needed = seeds_needed(0.15, 0.1, 3)
    assert always_decided(needed) and not always_decided(needed - 1)
