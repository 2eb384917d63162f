import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import QUICK, QUICK_DEFAULT_LR, numbers
from torch import nn

import fts_bench
from fts_bench.engines.trainer import train_job


def by_run(result):
    return {(run.activation, run.seed): numbers(run) for run in result.runs}


def centred(x):
    return (x - x.mean(-1, keepdim=True)).relu()


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_run_ignores_jobs_and_its_neighbours(engine):
    options = QUICK | {"no_cache": True, "engine": engine}
    crowd = by_run(fts_bench.compare(["gelu", "fts", centred], jobs=2, **options))
    alone = by_run(fts_bench.compare(["fts", centred], jobs=1, **options | {"seed": 2, "seeds": 1}))
    assert len(alone) == 3 and alone.items() <= crowd.items()


def test_code_that_is_not_elementwise_runs_on_the_fused_engine_and_says_why():
    result = fts_bench.compare([centred, torch.tanh], jobs=1, **QUICK)
    engines = {run.activation: run.engine for run in result.runs}
    assert engines == {"relu": "cpu", "centred": "fused", "my tanh": "cpu"}
    assert "it uses mean" in result.to_text("markdown")


def test_the_callers_state_is_left_alone():
    def state():
        generators = random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]
        return generators, torch.get_rng_state().tolist(), torch.get_num_threads()

    class Noisy(nn.Module):
        def forward(self, x):
            return x * np.random.rand() * random.random() if self.training else x

    before = state()
    fts_bench.train([nn.RReLU, Noisy, nn.PReLU], jobs=1, layers=True, **QUICK)
    assert state() == before


def test_a_script_needs_no_main_guard():
    Path("helper.py").write_text("def centred(x):\n    return (x - x.mean()).relu()\n")
    Path("script.py").write_text(
        "import fts_bench, helper\nprint('top')\n"
        "r = fts_bench.train(helper.centred, '8', dataset='mnist-5k', epochs=1, seeds=2, jobs=2)\n"
        "print([run.engine for run in r.runs])\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "top\n['fused', 'fused']\n", done.stderr
    assert "Warning" not in done.stderr


def test_each_activation_gets_its_own_lr_from_held_out_data():
    result = fts_bench.compare("relu2", lr=[1e-6, 0.1, 1e9], **QUICK_DEFAULT_LR)
    assert [cell.lr for cell in result.table] == [0.1, 0.1]
    shown = result.to_json()
    assert shown["examples"] == {"train": 96, "validation": 0, "test": 24}
    assert [run["lr"] for run in shown["runs"]] == [0.1] * 6
    assert {run["lr"] for run in shown["pilots"]} == {1e-6, 0.1, 1e9}


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "Adam"},
        {"momentum": 0.9},
        {"weight_decay": 0.1},
        {"init": "he"},
        {"dropout": 0},
    ],
)
def test_each_training_option_changes_the_run(options):
    plain = fts_bench.train(jobs=1, **QUICK_DEFAULT_LR).runs[0]
    other = fts_bench.train(jobs=1, **QUICK_DEFAULT_LR | options).runs[0]
    assert not other.cached and other.checkpoints[0].loss != pytest.approx(
        plain.checkpoints[0].loss
    )
    assert other.engine == "cpu"


SHARED = nn.Linear(9, 3)


def own_network(activation, shape, classes):
    return nn.Sequential(
        nn.Linear(shape[0], 8), nn.BatchNorm1d(8), activation(), nn.Dropout(), nn.Linear(8, classes)
    )


def test_a_users_network_is_paired_and_stored():
    options = QUICK | {"model": own_network, "jobs": 1}
    result = fts_bench.compare(["lrelu:0", "tanh"], **options)
    runs = by_run(result)
    assert runs["relu", 1] == runs["lrelu:0", 1] != runs["tanh", 1]
    assert runs["relu", 0] != runs["relu", 1]
    assert all(run.cached for run in fts_bench.compare("tanh", **options).runs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": lambda activation: nn.Linear(9, 3)}, "never calls"),
        ({"model": lambda activation: nn.Sequential(nn.Linear(9, 5), activation())}, "3 logits"),
        ({"activation": lambda x: x[:, :1]}, "keeps its input's shape"),
        ({"model": lambda activation: nn.Sequential(SHARED, activation())}, "made outside"),
        ({"activation": lambda x: x * SHARED.bias[0]}, "never be trained"),
        ({"model": own_network, "batch_size": 95}, "no last batch of one"),
        ({"model": SHARED}, "finished network"),
        ({"activation": lambda x: x.rellu()}, r"at test_api\.py line"),
        ({"lr": "fast"}, "wrong type"),
        ({"model": "99999-99999"}, "at most 1,000,000,000"),
        ({"seeds": 99999}, "limit is 100,000"),
        ({"activation": "x*t"}, "uses t"),
        ({"activations": ["elu"]}, "Did you mean 'activation'"),
        ({"validation": 96}, "--validation"),
        ({"dataset": ("mnist-5k", Path("a.csv"))}, "no data set, file or folder"),
        ({"optimizer": "lion"}, "sgd or adam"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(fts_bench.InputError, match=message):
        fts_bench.compare(**QUICK | options)


def test_what_does_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("fts_bench.util.memory.available_memory", lambda: 10**9)
    with pytest.raises(fts_bench.InputError, match=r"needs about \d\.\d GB"):
        fts_bench.train(**QUICK | {"model": "15000-15000"})


def test_one_failing_run_leaves_the_others(monkeypatch):
    def unlucky(job, *others):
        if job.runs[0].activation.name == "fragile":
            raise ArithmeticError("no luck")
        return train_job(job, *others)

    monkeypatch.setattr("fts_bench.execution.workers.local.train_job", unlucky)
    with pytest.raises(fts_bench.Incomplete, match="no luck") as caught:
        fts_bench.compare({"fragile": centred, "ELU": "elu"}, jobs=1, **QUICK)
    result = caught.value.result
    assert [cell.mean is not None for cell in result.table] == [True, False, True]
    assert "fragile is untested against ReLU. Some runs failed." in result.conclusion
    assert "failed" in result.to_text() and len(result.to_json()["failures"]) == 3


def test_a_sweep_keeps_activations_with_a_value_as_rivals():
    result = fts_bench.sweep(["swish", "fts", "fts:-0.2"], step=0.4, **QUICK)
    assert [cell.activation for cell in result.table] == [
        "relu",
        "swish",
        "fts:-0.2",
        "fts:0",
        "fts:-0.4",
    ]
    assert list(result.scores) == ["fts:0", "fts:-0.4"]


def test_learned_values_are_reported_for_each_layer():
    result = fts_bench.train(["pfts", "prelu"], **QUICK | {"model": "8-8"})
    for run in result.runs:
        (first,), (second,) = run.learned
        assert run.engine == "cpu" and len({round(v, 6) for v in (first, second, -0.2, 0.25)}) == 4
    assert "Learned value" in result.to_text()


def test_a_failed_write_keeps_the_old_file_and_the_result(monkeypatch):
    def full_disk(figure, path, **_):
        path.write_text("half")
        raise OSError("No space left on device")

    Path("a.png").write_text("old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", full_disk)
    with pytest.raises(fts_bench.Incomplete, match="No space") as caught:
        fts_bench.train(plot="a.png", **QUICK)
    assert caught.value.result.runs and [p.read_text() for p in Path().glob("*.png")] == ["old"]
