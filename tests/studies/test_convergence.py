"""Times to a target, and speed-ups."""

import numpy as np
import pytest
from scipy import stats
from support import invented_study

from fts_bench.studies.analysis.convergence import arrivals


def test_arriving_at_the_same_evaluation_is_no_certainty():
    study = invented_study({"relu": [[20, 90]] * 3, "elu": [[30, 95]] * 3})
    *_, last = (r for r in arrivals(study, study.tasks[0], study.activations[0]) if r.headline)
    assert last.ci[0] < 0.8 and last.speedup == 1 and last.ci[1] > 1.2


def test_convergence_by_hand():
    slow = [[20, 40, 60, 80, 85, 91], [20, 40, 60, 90, 88, 89]]
    quick = [[30, 90, 95, 95, 95, 95], [30, 50, 90, 91, 92, 92]]
    stuck = [[30, 90, 90, 90, 90, 90], [30, 50, 60, 60, 60, 60]]
    study = invented_study({"relu": slow, "fts:-0.2": quick, "elu": stuck})
    found = arrivals(study, study.tasks[0], study.activations[0], [25])
    at = {(row.activation, row.target): row for row in found}
    # Each row shares a target with the baseline, so a weak third row does not lower FTS's.
    headlines = {key for key, row in at.items() if row.headline}
    assert headlines == {("relu", 90), ("fts:-0.2", 90), ("relu", 60), ("elu", 60)}
    base, fts, elu = (at[row.name, 90] for row in study.activations)
    assert (base.median_epochs, fts.median_epochs) == (5, 2.5)
    logs = np.log([6 / 2, 4 / 3])
    assert fts.speedup == pytest.approx(2)
    assert fts.ci == pytest.approx(np.exp(stats.ttest_1samp(logs, 0).confidence_interval()))
    assert (elu.reached, elu.median_epochs, elu.speedup, elu.ci) == (1, None, None, None)
    assert len({row.target for row in found}) >= 4
    assert all(row.speedup is None for row in found if row.target == 25)


def noisy_curves(random):
    rise = 90 - 75 * np.exp(-np.arange(1, 41) / random.uniform(6, 10, (5, 1)))
    return (rise + random.normal(0, 1, (5, 1)) + random.normal(0, 1, (5, 40))).round(1).tolist()


def test_between_equals_there_is_a_headline_and_it_favours_neither():
    random, found = np.random.RandomState(0), []
    for _ in range(300):
        study = invented_study({"relu": noisy_curves(random), "elu": noisy_curves(random)})
        ours, theirs = (
            next(r for r in arrivals(study, study.tasks[0], base) if r.headline and r.speedup)
            for base in study.activations
        )
        assert ours.target == theirs.target and ours.speedup * theirs.speedup == pytest.approx(1)
        found.append(ours)
    assert 0.42 < np.mean([row.speedup > 1 for row in found]) < 0.58
    assert np.mean([not row.ci[0] <= 1 <= row.ci[1] for row in found]) < 0.08
