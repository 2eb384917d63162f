"""The best setting of a sweep."""

import numpy as np
import pytest
from support import invented_study

from fts_bench.report.views.sweep import SweepResult
from fts_bench.studies.analysis.selection import best_setting

RELU = [97.0, 97.2, 96.9, 97.1, 97.3]


def test_the_best_setting_is_picked_on_held_out_data_and_reported_on_the_test_set():
    tested = {"relu": RELU, "fts:0": [99] * 5, "fts:-0.1": [97] * 5, "fts:-0.2": [98] * 5}
    held = {"relu": RELU, "fts:0": [90] * 5, "fts:-0.1": RELU, "fts:-0.2": [97, 97.4, 97, 97, 97.2]}
    found = []
    for validation in (held, None):
        study = invented_study(tested, validation=validation)
        (best,) = SweepResult(study, study.activations[:1], 0.1, [study.activations[1:]]).best
        found.append((best.activation, best.picked_on, best.test_accuracy, best.indistinguishable))
    assert found == [("fts:-0.2", "validation", 98, ["fts:-0.1"]), ("fts:0", "test", 99, [])]


def test_equal_settings_are_seldom_told_apart():
    random, split = np.random.RandomState(0), 0
    for _ in range(400):
        study = invented_study({f"fts:{t}": random.normal(97, 0.1, 5).tolist() for t in range(9)})
        split += len(best_setting(study, study.tasks, study.activations).indistinguishable) < 8
    assert 0.01 < split / 400 < 0.07


@pytest.mark.parametrize(
    ("means", "edge", "advice"),
    [
        ((99, 98, 97), "highest", "--t-max"),
        ((97, 99, 98), None, ""),
        ((97, 98, 99), "lowest", "--t-min"),
    ],
)
def test_a_best_setting_at_the_edge_of_the_range_is_flagged(means, edge, advice):
    settings = zip(("fts:0", "fts:-0.1", "fts:-0.2"), means, strict=True)
    study = invented_study({"relu": RELU} | {name: [mean] * 5 for name, mean in settings})
    result = SweepResult(study, study.activations[:1], 0.1, [study.activations[1:]])
    assert result.to_json()["best"][0]["edge"] == edge
    assert ("edge of the range" in result.conclusion) == bool(edge) and advice in result.conclusion
