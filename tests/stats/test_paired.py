"""Paired estimates, against SciPy and by hand."""

import numpy as np
import pytest
from scipy import stats

from fts_bench.stats.paired import Estimate, holm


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
