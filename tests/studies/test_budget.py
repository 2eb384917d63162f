"""The defaults that depend on the data and the optimizer, and the command that repeats them."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, QUICK_DEFAULT_LR, TESTS, blobs, invented_study, random_data
from typer.testing import CliRunner

import fts_bench
from fts_bench.api.requests.commands import Compare
from fts_bench.cli.commands import app
from fts_bench.core.recipe import MAX_EPOCHS
from fts_bench.data.load import SAMPLE_FILE
from fts_bench.data.named import is_own
from fts_bench.models.architectures import MlpArchitecture
from fts_bench.report.blocks import Table
from fts_bench.tasks.classification import Classification

CASES = TESTS / "cases/verdicts"


def test_a_small_table_is_learned_with_defaults():
    result = fts_bench.compare("fts", "dfnn-5", dataset=CASES / "few_steps.csv", quiet=True)
    assert [cell.mean for cell in result.table] == [100, 100]
    assert (result.comparisons[0].verdict, result.comparisons[0].ci) == ("both perfect", None)
    assert "harder data" in result.to_text() and "--seeds" not in result.to_text()
    assert "perfect on every seed" in result.conclusion
    assert all(5000 <= run.checkpoints[-1].step < 5020 for run in result.runs)
    assert "short of" not in result.conclusion


def recipe_epochs(data, batch_size):
    task = Classification(data, is_own(data))
    return MlpArchitecture("4", (4,)).recipe(task, {"batch_size": batch_size}).epochs


def test_own_data_gets_the_fewest_epochs_that_make_5000_steps_and_named_sets_20():
    random = np.random.RandomState(0)
    sizes = np.exp(random.uniform(0, [11, 13], (200, 2))).astype(int).tolist()
    for examples, batch in [(1, 1), (2, 10**8), *sizes]:
        data, steps = random_data(examples, 1), -(-examples // batch)
        epochs = recipe_epochs(data, batch)
        assert 20 <= epochs <= MAX_EPOCHS and epochs * steps >= 5000
        assert epochs == 20 or (epochs - 1) * steps < 5000
        for name in ("mnist", "svhn", "mnist-5k"):
            assert recipe_epochs(replace(data, name=name), batch) == 20


def test_the_sample_keeps_20_epochs_under_any_name():
    Path("mine.npz").write_bytes(SAMPLE_FILE.read_bytes())
    (run,) = fts_bench.train(model="4", dataset="mine.npz", quiet=True).runs
    assert run.protocol.epochs == 20


def test_given_epochs_win_and_held_out_examples_do_not_count():
    options = {"model": "4", "dataset": blobs(), "batch_size": 8, "quiet": True}
    assert fts_bench.train(epochs=20, **options).runs[0].protocol.epochs == 20
    assert fts_bench.train(validation=16, **options).runs[0].protocol.epochs == 5000 // 10


def test_train_stays_small_over_thousands_of_epochs():
    result = fts_bench.train(model="4", dataset=blobs(30), quiet=True)
    table = next(block for block in result.blocks() if isinstance(block, Table))
    assert [row[0].value for row in table.rows] == [f"{n:,}" for n in range(250, 5001, 250)]
    assert "5,000 epochs" in table.caption[0] and len(result.runs[0].history) < 850


def test_the_default_lr_follows_the_optimizer():
    for given in ({}, {"optimizer": "adam", "lr": 0.1}):
        result = fts_bench.train(jobs=1, **QUICK_DEFAULT_LR | given)
        assert [run.protocol.lr for run in result.runs] == [0.1] * 3
    line = "train -m 4 --epochs 1 --optimizer Adam -j 1 --format json"
    (run,) = json.loads(CliRunner().invoke(app, line.split()).stdout)["runs"]
    assert run["lr"] == 0.001


def test_a_short_run_keeps_its_marks_and_says_how_short_it_was():
    result = fts_bench.compare("elu", **QUICK | {"epochs": 10})
    assert any(cell.best_rival for cell in result.table)
    assert "10 of 417 epochs" in result.conclusion
    assert "2 of 417 epochs" in fts_bench.converge(**QUICK).conclusion


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"epochs": 20},
        {"optimizer": "adam"},
        {"optimizer": "adam", "lr": 0.1},
        {"lr": np.array([0.1, 0.3]), "batch_size": 7, "dropout": 0, "validation": 9},
        {"dataset": Path("a b.csv"), "drop_column": ["it's", "-x", 3], "keep_column": "id"},
    ],
    ids=str,
)
def test_the_command_in_json_gives_the_same_protocol(given, monkeypatch):
    study = invented_study({"relu": [97, 97.3, 97.1], "elu": [97.2, 97, 97.2]})
    request = Compare.of(seeds=3, **given)
    words = shlex.split(request.rerun_command)
    heard = {}
    monkeypatch.setattr(fts_bench, "compare", lambda **options: heard.update(options))
    assert CliRunner().invoke(app, words[1:]).exit_code == 0
    again = Compare.of(**heard)

    def decisive(request):
        design = replace(study.design, learning_rates=request.learning_rates)
        column = replace(study.tasks[0], overrides=request.recipe_overrides)
        datasets = list(map(str, request.datasets))
        return design.recipe(column), design.learning_rates, request.validation, datasets

    assert decisive(again) == decisive(request)
    if "drop_column" in given:
        assert (again.drop_column, again.keep_column) == (["it's", "-x", "3"], ["id"])
