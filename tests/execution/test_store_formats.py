"""The test loss in the store, and stores from before it was kept."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax
from support import CPU, QUICK, TESTS, make_run, random_data, run_alone, start_engine

import fts_bench
from fts_bench.core.records import MeasurementPlan
from fts_bench.data.prepare import with_validation
from fts_bench.tasks.classification import Classification
from fts_bench.util import seeding

STORE = Path("runs.sqlite")
# The study behind the first run in each of tests/stores, which also had --layers.
FIRST_STUDY = QUICK | {"activation": "pfts", "seeds": 1, "validation": 9}
FIRST_STUDY["dataset"] = (QUICK["dataset"][0].reshape(-1, 3, 3), QUICK["dataset"][1])  # as pixels


def contents():
    """Return the store's format version and its rows."""
    with closing(sqlite3.connect(STORE)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return version, database.execute("SELECT * FROM runs ORDER BY rowid").fetchall()


def cross_entropy(weights, split):
    """Return the mean loss of a ReLU network with these weights, computed in float64."""
    x = split.inputs / 255
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        logits = x @ weight.T + bias
        x = np.maximum(logits, 0)
    return -log_softmax(logits, 1)[np.arange(len(split)), split.labels].mean()


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_the_test_loss_is_the_mean_cross_entropy_and_is_stored(engine):
    data = with_validation(random_data(), 20)
    run = replace(make_run("relu", task=Classification(data), epochs=3), plan=MeasurementPlan(1))
    same_training, expected = start_engine(CPU, [run], data), []
    for epoch in range(3):
        same_training.train({0: seeding.batch_order(0, epoch, 130)}, 3 * epoch)
        expected.append(cross_entropy(same_training.weights(0), data.test))
    (fresh,), (stored,) = (run_alone([run], engine=engine) for _ in range(2))
    assert [point.test_loss for point in fresh.history] == pytest.approx(expected, rel=1e-5)
    held_out = cross_entropy(same_training.weights(0), data.validation)
    assert fresh.validation_loss == pytest.approx(held_out, rel=1e-5)
    assert stored == replace(fresh, cached=True)
    assert stored.to_json()["test_loss"] == fresh.history[-1].test_loss


@pytest.mark.parametrize("version", [1, 2, 3])
def test_reading_a_store_reuses_its_runs_and_changes_no_byte(version):
    original = TESTS / f"stores/format-{version}.sqlite"
    shutil.copy(original, STORE)
    result = fts_bench.train(**FIRST_STUDY)
    (run,), saved = result.runs, json.loads(original.with_suffix(".json").read_text())[0]
    assert run.cached and run.test_loss == saved["record"]["checkpoints"][-1].get("test_loss")
    assert (run.test_loss is None) == (version == 1)
    assert json.loads(result.to_text("json"))["runs"][0]["test_loss"] == run.test_loss
    assert STORE.read_bytes() == original.read_bytes() and contents()[0] == version


def test_an_old_run_is_trained_again_for_its_layers_through_training():
    shutil.copy(TESTS / "stores/format-2.sqlite", STORE)
    old = json.loads((TESTS / "stores/format-2.json").read_text())[0]["record"]
    (run,) = fts_bench.train(layers=True, **FIRST_STUDY).runs
    assert not run.cached and run.layer_history
    assert [vars(layer) for layer in run.layers] == [
        pytest.approx(layer, rel=1e-4) for layer in old["layers"]
    ]


def test_an_old_run_is_trained_again_only_for_its_loss_and_the_old_rows_stay():
    shutil.copy(TESTS / "stores/format-1.sqlite", STORE)
    _, before = contents()
    study = fts_bench.train(**FIRST_STUDY).study
    (old,), (run,) = study.records, study.design.runs(study.tasks, [0])
    by_loss = replace(run, plan=replace(run.plan, metric="loss"))

    (new,) = run_alone([by_loss])
    assert old.cached and not new.cached and new.test_loss > 0
    # The release that stored the old run rounded differently.
    assert new.checkpoints[-1].loss == pytest.approx(old.checkpoints[-1].loss, rel=1e-6)
    np.testing.assert_allclose(new.learned, old.learned, rtol=1e-5)
    version, after = contents()
    assert (version, after[:-1]) == (3, before)
    assert run_alone([run, by_loss]) == [old, replace(new, cached=True)]
