"""A new subclass of `Architecture` trains, is reported and is stored like a built-in one."""

import csv
import io
from dataclasses import dataclass

import pytest
from support import QUICK, blobs, numbers
from torch import nn

import fts_bench
from fts_bench.core.architecture import Architecture
from fts_bench.core.recipe import Recipe
from fts_bench.core.settings import DataSource, Machine
from fts_bench.models.architectures import MlpArchitecture
from fts_bench.report.views.compare import CompareResult
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.standard import tune_then_train
from fts_bench.studies.running import run_study
from fts_bench.studies.setup.activations import (
    parse_activations,
    with_baselines,
)
from fts_bench.studies.task import TaskSpec
from fts_bench.util.listener import Listener


@dataclass(frozen=True)
class Conv(Architecture):
    channels: int = 4

    def build(self, activation, task, recipe, seed):
        filters = nn.Conv1d(1, self.channels, 3, padding="same")
        last = nn.Linear(self.channels * task.data.features, task.outputs)
        return nn.Sequential(nn.Unflatten(1, (1, -1)), filters, activation(), nn.Flatten(), last)

    def layout(self, task):
        return f"{self.channels} channels"

    def recipe(self, task, overrides):
        default = Recipe(epochs=6, optimizer="adam", lr=0.02, dropout=0, init="own")
        return default.overridden(overrides)


def compare_elu_with_relu(*models, **overrides):
    table, (baseline,) = with_baselines(parse_activations("elu"), "relu")
    data = blobs()
    design = Design(
        [TaskSpec(m, {"batch_size": 8} | overrides, data) for m in models], table, range(2)
    )
    study = run_study(design, tune_then_train, DataSource(), Machine(jobs=1), Listener())
    assert not study.failures
    return CompareResult(study, [baseline], 0.1, table)


@pytest.mark.parametrize("order", [1, -1], ids=["last", "first"])
def test_a_new_network_trains_and_is_captioned_beside_an_mlp(order):
    result = compare_elu_with_relu(*[MlpArchitecture("12", (12,)), Conv("conv")][::order])
    assert {(r.model, r.engine, r.protocol.epochs, r.protocol.lr) for r in result.runs} == {
        ("12", "cpu", 417, 0.1),
        ("conv", "fused", 6, 0.02),
    }
    assert all(cell.mean > 90 for cell in result.table)
    groups = [
        "arrays · MLP 12 (9-12-3) · 417 epochs of SGD at a shared learning rate of 0.1, batch 8",
        "arrays · conv (4 channels) · 6 epochs of Adam at a shared learning rate of 0.02, batch 8",
    ]
    assert result.blocks()[0].caption[:2] == groups[::order]
    assert "short of" not in result.conclusion
    lines = csv.DictReader(io.StringIO(result.to_text("csv")))
    assert {(line["model"], line["steps"]) for line in lines} == {
        ("12", "5004"),
        ("conv", "72"),
    }


def test_options_override_the_recipe_and_runs_are_stored():
    fts_bench.compare("elu", **QUICK)
    first, again = (
        compare_elu_with_relu(MlpArchitecture("12", (12,)), Conv("conv"), epochs=2)
        for _ in range(2)
    )
    assert {(run.model, run.cached) for run in first.runs} == {("12", True), ("conv", False)}
    assert all(run.cached for run in again.runs) and again.setting() == first.setting()
    assert list(map(numbers, again.runs)) == list(map(numbers, first.runs))
    assert "2 of 6 epochs" in first.conclusion and "2 of 417 epochs" in first.conclusion
    assert {r.protocol.lr for r in compare_elu_with_relu(Conv("conv"), optimizer="sgd").runs} == {
        0.1
    }


def test_an_architectures_fields_are_in_the_run_key():
    results = [compare_elu_with_relu(Conv("conv", channels), epochs=1) for channels in (4, 5, 4)]
    assert [result.runs[0].cached for result in results] == [False, False, True]
