"""`train` scores a short run's curve on part of the test set. Nothing else may be affected."""

from support import QUICK

import fts_bench
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan

SHORT = QUICK | {"activation": "relu", "seeds": 1, "epochs": None, "steps": 10, "jobs": 1}
ROUGH = MeasurementPlan(1, rough_curve=True)


def test_a_curve_scores_a_quarter_as_many_examples_as_the_run_trains_on():
    recipe = Recipe(epochs=1, steps=300, batch_size=12)
    assert ROUGH.test_subset(recipe, train_examples=15_685, test_examples=1742) == 100
    assert MeasurementPlan(1).test_subset(recipe, 15_685, 1742) is None


def test_the_papers_protocol_scores_the_whole_test_set():
    for epochs in (1, 2, 20, 500):
        assert ROUGH.test_subset(Recipe(epochs=epochs), 60_000, 10_000) is None


def test_the_subset_is_marked_and_the_final_score_is_on_the_whole_test_set():
    result = fts_bench.train(**SHORT)
    history = result.to_json()["runs"][0]["history"]
    assert [point["test_subset"] for point in history] == [8] * 9 + [None]
    assert all(point["test_accuracy"] % (100 / 8) == 0 for point in history[:-1])
    assert [cell.marks for cell in result.blocks()[0].column(-1)] == ["~"] * 9 + [""]
    assert "a fixed subset of 8 examples" in result.plot().get_label()

    (whole,) = fts_bench.compare(no_cache=True, **SHORT).runs
    assert result.runs[0].test_loss == whole.test_loss
    (reused,) = fts_bench.compare(**SHORT).runs
    assert reused.cached and reused.test_subset is None


def test_a_stored_curve_on_a_subset_never_serves_converge():
    fts_bench.train(**SHORT)
    (run,) = fts_bench.converge(evals_per_epoch=1, **SHORT).runs
    assert not run.cached and not any(point.test_subset for point in run.history)
