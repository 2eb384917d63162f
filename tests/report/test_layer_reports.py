"""What `train` and `compare` show and export with --layers."""

import csv
import io
import json
from statistics import fmean

import pytest
from support import QUICK

import fts_bench
from fts_bench.report.blocks import Table

DEEP = QUICK | {"model": "-".join(["8"] * 10), "seeds": 2, "jobs": 1, "layers": True}


def test_compare_puts_the_layers_in_every_export_and_stores_them():
    activations = ["sigmoid(x+12)", "x*x*x*9000+x"]  # the second diverges at once
    result = fts_bench.compare(activations, **DEEP)
    assert result.table == fts_bench.compare(activations, **DEEP | {"layers": False}).table

    tables = {block.title: block for block in result.blocks() if isinstance(block, Table)}
    flat = tables["Flat units, before → after training"]
    assert [int(cell.value) for cell in flat.column(0)] == [1, 2, 4, 5, 6, 7, 9, 10]
    assert {cell.value for cell in flat.column(2)} == {"100% → 100%"}
    assert "x*x*x*9000+x diverged, so its layers end at step 0." in result.to_text()
    assert "under 1\\% of the activation's steepest" in result.to_text("latex")
    assert "U+" not in result.to_text("latex")
    assert "Gradient norm, before → after training" in result.to_text("html")
    assert len(result.plot().axes) == 5 * 3 + 1  # with the colour bar

    runs = json.loads(result.to_text("json"))["runs"]
    relu = [run["layer_history"][-1]["layers"][9] for run in runs if run["activation"] == "relu"]
    line = next(csv.DictReader(io.StringIO(result.to_text("csv"))))
    expected = fmean(layer["gradient_norm"] for layer in relu)
    assert float(line["layer_10_gradient_norm_end"]) == pytest.approx(expected)

    again = fts_bench.compare(activations, details=True, **DEEP)
    assert all(run.cached for run in again.runs)
    assert [run.layer_history for run in again.runs] == [run.layer_history for run in result.runs]
    assert "--details has them all" not in again.to_text()


def test_train_keeps_its_learning_curves_and_its_earlier_fields():
    result = fts_bench.train("relu", layers=True, **QUICK)
    assert "Layers of ReLU, before → after training" in result.to_text()
    assert {"layer_1_dead_units", "layer_1_flat_units_start"} <= set(result.rows()[-1])
    (layer,) = result.to_json()["runs"][0]["layers"]
    assert set(layer) == {"mean_activation", "dead_units", "zero_gradients"}
    assert result.plot().axes[0].get_ylabel() == "Training loss"
