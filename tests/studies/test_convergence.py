"""Times to reach a target accuracy, and speed-ups, on invented curves of accuracy by epoch."""

import numpy as np
import pytest
from scipy import stats
from support import invented_study

from fts_bench.studies.analysis.convergence import arrivals


def headline_speedup(study, baseline):
    """Return the other activation's arrival at its headline target."""
    found = arrivals(study, study.tasks[0], baseline)
    return next(arrival for arrival in found if arrival.headline and arrival.speedup)


def test_arriving_at_the_same_evaluation_still_leaves_a_wide_interval():
    study = invented_study({"relu": [[20, 90]] * 3, "elu": [[30, 95]] * 3})
    arrival = headline_speedup(study, baseline=study.activations[0])
    assert arrival.ci[0] < 0.8 and arrival.speedup == 1 and arrival.ci[1] > 1.2


def test_convergence_by_hand():
    slow = [[20, 40, 60, 80, 85, 91], [20, 40, 60, 90, 88, 89]]
    quick = [[30, 90, 95, 95, 95, 95], [30, 50, 90, 91, 92, 92]]
    stuck = [[30, 90, 90, 90, 90, 90], [30, 50, 60, 60, 60, 60]]
    study = invented_study({"relu": slow, "fts:-0.2": quick, "elu": stuck})
    found = arrivals(study, study.tasks[0], study.activations[0], [25])
    by_target = {(arrival.activation, arrival.target): arrival for arrival in found}
    # Each activation has its own headline target, so a weak third one does not lower FTS's.
    headlines = {key for key, arrival in by_target.items() if arrival.headline}
    assert headlines == {("relu", 90), ("fts:-0.2", 90), ("relu", 60), ("elu", 60)}
    base, fts, elu = (by_target[activation.name, 90] for activation in study.activations)
    assert (base.median_epochs, fts.median_epochs) == (5, 2.5)
    logs = np.log([6 / 2, 4 / 3])
    assert fts.speedup == pytest.approx(2)
    assert fts.ci == pytest.approx(np.exp(stats.ttest_1samp(logs, 0).confidence_interval()))
    assert (elu.reached, elu.median_epochs, elu.speedup, elu.ci) == (1, None, None, None)
    assert len({arrival.target for arrival in found}) >= 4
    assert all(arrival.speedup is None for arrival in found if arrival.target == 25)


def noisy_curves(random):
    rise = 90 - 75 * np.exp(-np.arange(1, 41) / random.uniform(6, 10, (5, 1)))
    return (rise + random.normal(0, 1, (5, 1)) + random.normal(0, 1, (5, 40))).round(1).tolist()


def test_the_headline_target_favours_neither_of_two_equal_activations():
    random, found = np.random.RandomState(0), []
    for _ in range(300):
        study = invented_study({"relu": noisy_curves(random), "elu": noisy_curves(random)})
        ours, theirs = (headline_speedup(study, baseline) for baseline in study.activations)
        assert ours.target == theirs.target and ours.speedup * theirs.speedup == pytest.approx(1)
        found.append(ours)
    assert 0.42 < np.mean([arrival.speedup > 1 for arrival in found]) < 0.58
    assert np.mean([not arrival.ci[0] <= 1 <= arrival.ci[1] for arrival in found]) < 0.08
