"""Tasks with their own data, recipes and metrics, in one study."""

import csv
import io
import json

import numpy as np
import pytest
from support import QUICK, blobs, drawn_text
from torch import nn

import fts_bench
from fts_bench import InputError
from fts_bench.core.settings import DataSource, Machine
from fts_bench.models.architectures import MlpArchitecture
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.report.views.train import TrainResult
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.standard import tune_then_train
from fts_bench.studies.running import run_study
from fts_bench.studies.setup.activations import (
    parse_activations,
)
from fts_bench.studies.task import TaskSpec
from fts_bench.util.listener import Listener

MACHINE = {"jobs": 1, "device": "cpu", "engine": "reference"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One model on classes and on a quantity. A flat activation can learn neither."""
    folder, (x, y) = tmp_path_factory.mktemp("sets"), blobs()
    np.savez(folder / "kinds.npz", x=x, y=y)
    np.savez(folder / "amounts.npz", x=x, y=y + 0.5)
    given = {"steps": 60, "batch_size": 8, "optimizer": "adam", "lr": 0.03, "dropout": 0}
    problems = [
        TaskSpec(MlpArchitecture("12", (12,)), given, folder / n)
        for n in ("kinds.npz", "amounts.npz")
    ]
    design = Design(problems, parse_activations(["tanh(t*x):0", "tanh(t*x):1"]), range(3))
    return run_study(
        design, tune_then_train, DataSource(), Machine(no_cache=True, **MACHINE), Listener()
    )


def test_each_task_is_judged_by_its_own_metric(study):
    flat, bent = study.activations
    result = SweepResult(study, [flat], None, [[flat, bent]])
    assert [(row.metric, row.verdict, row.difference > 0) for row in result.comparisons] == [
        ("accuracy", "better", True),
        ("loss", "better", False),
    ]
    assert [cell.beats_best_rival for cell in result.table] == [False, True] * 2
    assert [(best.model, best.activation) for best in result.best] == [("12", bent.name)] * 2
    shown = result.to_json()
    assert [(each["metric"], each["margin"]) for each in shown["columns"]] == [
        ("accuracy", 0.1),
        ("loss", 0.01),
    ]
    assert (shown["dataset"], shown["metric"], shown["steps"]) == (None, None, 60)
    assert [heading.rpartition("/")[2] for heading in result.main_table().header[1:-1]] == [
        "kinds.npz), accuracy (%)",
        "amounts.npz), loss (MSE)",
    ]


@pytest.mark.parametrize(
    "view",
    [
        TrainResult,
        lambda study: CompareResult(study, study.activations[:1], None, []),
        lambda study: SweepResult(study, study.activations[:1], None, [study.activations]),
        lambda study: ConvergeResult(study, study.activations[0], []),
    ],
    ids=["train", "compare", "sweep", "converge"],
)
def test_every_export_has_both_tasks(study, view):
    result = view(study)
    for text in (result.to_text("markdown"), drawn_text(result.plot())):
        assert all(word in text for word in ("accuracy", "MSE", "kinds.npz", "amounts.npz"))
    lines = csv.DictReader(io.StringIO(result.to_text("csv")))
    assert {(line["dataset"][-9:], line["metric"]) for line in lines} == {
        ("kinds.npz", "accuracy"),
        ("ounts.npz", "loss"),
    }
    assert len(json.loads(result.to_text("json"))["runs"]) == 12


def test_the_metric_changes_the_judgement_and_no_run():
    options = QUICK | MACHINE | {"model": {"small": "12"}}
    first, second = (fts_bench.compare("elu", metric=each, **options) for each in (None, "loss"))
    assert all(run.cached for run in second.runs)
    losses = [run.test_loss for run in first.runs]
    assert second.comparisons[0].difference == pytest.approx(
        np.mean(losses[3:]) - np.mean(losses[:3])
    )
    assert second.main_table().header == ["Activation", "small"]


def bigram(make, classes):
    return nn.Sequential(nn.Embedding(classes, 4), make(), nn.Linear(4, classes))


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (fts_bench.compare, {"model": ["12", bigram], "margin": 0.5}, "--margin cannot suit both"),
        (fts_bench.converge, {"model": ["12", "gpt"], "target": 2}, "--target cannot suit both"),
        (fts_bench.converge, {"model": "12", "target": 0.97}, "a percentage above 1"),
    ],
)
def test_a_level_must_suit_the_metrics(command, options, message):
    with pytest.raises(InputError, match=message):
        command("elu", quiet=True, **options | MACHINE)
