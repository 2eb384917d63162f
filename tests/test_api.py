import csv
import io
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from rich.console import Console
from support import QUICK, blobs, numbers
from torch import nn

import fts_bench
from fts_bench.report.terminal import show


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


def test_code_that_is_not_elementwise_runs_on_the_reference_and_says_why():
    result = fts_bench.compare([centred, torch.tanh], jobs=1, **QUICK)
    engines = {run.activation: run.engine for run in result.runs}
    assert engines == {"relu": "cpu", "centred": "reference", "my tanh": "cpu"}
    assert "it uses mean" in result.to_text("markdown")


def test_the_callers_state_is_left_alone():
    def state():
        generators = random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]
        return generators, torch.get_rng_state().tolist(), torch.get_num_threads()

    before = state()
    noisy = [nn.RReLU, lambda x: x * np.random.rand() * random.random()]
    fts_bench.train([*noisy, nn.PReLU], jobs=1, layers=True, **QUICK)
    assert state() == before


def test_a_script_needs_no_main_guard():
    Path("helper.py").write_text("def centred(x):\n    return (x - x.mean()).relu()\n")
    Path("script.py").write_text(
        "import fts_bench, helper\nprint('top')\n"
        "r = fts_bench.train(helper.centred, '8', dataset='mnist-5k', epochs=1, seeds=2, jobs=2)\n"
        "print([run.engine for run in r.runs])\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "top\n['reference', 'reference']\n", done.stderr
    assert "Warning" not in done.stderr


def test_each_row_gets_its_own_rate_from_held_out_data():
    result = fts_bench.compare("relu2", lr=[1e-6, 0.1, 1e9], **QUICK)
    assert [cell.lr for cell in result.table] == [0.1, 0.1]
    shown = result.to_json()
    assert shown["examples"] == {"train": 86, "validation": 10, "test": 24}
    assert (len(shown["runs"]), sum(run["selected"] for run in shown["runs"])) == (18, 6)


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
    plain, other = (fts_bench.train(jobs=1, **QUICK | more).runs[0] for more in ({}, options))
    assert not other.cached and other.checkpoints[0].loss != pytest.approx(
        plain.checkpoints[0].loss
    )
    assert other.engine == ("cpu" if options.keys() & {"init", "dropout"} else "reference")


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
        ({"model": own_network, "batch_size": 95}, "batches of 95 or 1"),
        ({"model": SHARED}, "finished network"),
        ({"activation": lambda x: x.rellu()}, r"at test_api\.py line"),
        ({"lr": "fast"}, "wrong type"),
        ({"model": "99999-99999"}, "at most 1,000,000,000"),
        ({"seeds": 99999}, "limit is 100,000"),
        ({"activation": "x*t"}, "uses t"),
        ({"activations": ["elu"]}, "Did you mean 'activation'"),
        ({"validation": 96}, "--validation"),
        ({"baseline": ["relu", "elu"]}, "--baseline is given 2 times"),
        ({"dataset": ("mnist-5k", Path("a.csv"))}, "--dataset is given 2 times"),
        ({"dataset": ["mnist-5k", blobs()]}, "--dataset is given 2 times"),
        ({"optimizer": "lion"}, "sgd or adam"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(fts_bench.InputError, match=message):
        fts_bench.compare(**QUICK | options)


def test_what_does_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("fts_bench.memory.available_memory", lambda: 10**9)
    with pytest.raises(fts_bench.InputError, match=r"needs about \d\.\d GB"):
        fts_bench.train(**QUICK | {"model": "15000-15000"})


def test_one_failing_run_leaves_the_others():
    def fragile(x):
        if len(x) == 24:  # only the test set comes in a batch of this size
            raise ArithmeticError("no luck")
        return centred(x)

    with pytest.raises(fts_bench.Incomplete, match="no luck") as caught:
        fts_bench.compare([fragile, "elu"], jobs=1, **QUICK)
    result = caught.value.result
    assert [cell.mean is not None for cell in result.table] == [True, False, True]
    assert "failed" in result.to_text() and len(result.to_json()["failures"]) == 3


def test_a_sweep_keeps_rows_with_a_value_as_rivals():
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


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
@pytest.mark.parametrize("lr", [0.1, 1e30], ids=["sound", "diverged"])
def test_every_result_renders(command, lr):
    files = {"output": ["a.md", "a.tex", "a.csv", "a.json", "a.txt"], "plot": "a.svg"}
    result = getattr(fts_bench, command)("frelu", lr=lr, **QUICK | files)
    for name in files["output"]:
        assert "arrays" in Path(name).read_text(), name
    assert ("diverged" in Path("a.md").read_text()) == (lr > 1)
    assert json.loads(Path("a.json").read_text(), parse_constant=pytest.fail)["runs"]
    assert len(pd.read_csv("a.csv")) == len(pd.DataFrame(result.rows())) > 0
    assert ("Diverged" in Path("a.svg").read_text()) == (lr > 1)
    assert "<svg" in Path("a.svg").read_text() and "<table>" in result._repr_html_()


@pytest.mark.parametrize("width", [20, 45, 80, 200])
def test_no_number_is_cut_at_any_width(width):
    result = fts_bench.sweep(
        ["fts", "x*tanh(softplus(x)) + 0.125*sin(x)*cos(x)"],
        **QUICK | {"model": ["8", "9", "10", "11", "12"], "step": 0.2},
    )
    text = io.StringIO()
    show(result.blocks(), Console(file=text, width=width))
    shown = text.getvalue()
    assert "…" not in shown
    for cell in result.table:
        assert f"{cell.mean:.2f}{'*' * cell.best_rival}{'†' * cell.beats_best_rival}" in shown
    for row in result.comparisons:
        assert f"{row.ci[0]:+.2f} to {row.ci[1]:+.2f}" in shown
    lines = [line for line in shown.splitlines() if "fts-bench" not in line]
    assert width < 80 or max(map(len, lines)) <= width


def test_users_text_stays_text():
    name = r"=[red]<b>$a_1$|\x&%"
    result = fts_bench.compare({name: "elu"}, **QUICK)
    assert name in result.to_text()
    assert r"=\[red\]\<b\>\$a\_1\$\|\\x\&%" in result.to_text("markdown")
    assert r"\$a\_1\$\textbar{}\textbackslash{}x\&\%" in result.to_text("latex")
    assert "-{}-validation" in fts_bench.sweep("fts", **QUICK).to_text("latex")
    assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert list(csv.DictReader(io.StringIO(result.to_text("csv"))))[1]["activation"] == f"'{name}"
    result.plot("a.svg")
    assert re.search(r"<!-- .*\$a_1\\?\$", Path("a.svg").read_text())


def test_a_failed_write_keeps_the_old_file_and_the_result(monkeypatch):
    def full_disk(figure, path, **_):
        path.write_text("half")
        raise OSError("No space left on device")

    Path("a.png").write_text("old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", full_disk)
    with pytest.raises(fts_bench.Incomplete, match="No space") as caught:
        fts_bench.train(plot="a.png", **QUICK)
    assert caught.value.result.runs and [p.read_text() for p in Path().glob("*.png")] == ["old"]


def test_reproduce_writes_its_folder_and_does_not_judge_other_data(monkeypatch):
    options = {"dataset": blobs(40), "epochs": 1, "seeds": 1, "batch_size": 16}
    result = fts_bench.reproduce("out", plot="out/mine.png", **options)
    assert "1 epoch $\\cdot$ batch 16" in Path("out/table-3.tex").read_text()
    names = {path.name for path in Path("out").iterdir()}
    assert {f"table-{n}.tex" for n in range(2, 6)} | {f"fig-{n}.png" for n in range(1, 8)} < names
    assert len(pd.read_csv("out/runs.csv")) == len(result.runs) == 80
    page = Path("out/report.html").read_text()
    assert "does not judge the paper" in page and not re.search(r'(src|href)="(?!data:)', page)

    def contents():
        return {path.name: path.read_bytes() for path in Path("out").iterdir()}

    def stop(*arguments):
        raise KeyboardInterrupt

    before = contents()
    monkeypatch.setattr("fts_bench.report.plots.save", stop)
    with pytest.raises(fts_bench.Interrupted) as stopped:
        fts_bench.reproduce("out", **options)
    assert len(stopped.value.result.runs) == 80 and contents() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": ""}, "one folder"),
        ({"output": None}, "one folder"),
        ({"output": "taken"}, "fig-3.png"),
        ({"dataset": "absent.npz"}, "absent.npz"),
        ({"model": "dfnn-5"}, "no option 'model' here.$"),
    ],
)
def test_reproduce_refuses_at_once_and_leaves_nothing(options, message):
    Path("taken/fig-3.png").mkdir(parents=True)
    with pytest.raises(fts_bench.InputError, match=message):
        fts_bench.reproduce(no_cache=True, **options)
    assert [path.name for path in Path().rglob("*")] == ["taken", "fig-3.png"]


def test_a_caption_names_only_what_departs_from_the_paper():
    options = QUICK | {"batch_size": 64, "jobs": 1}
    assert "2 epochs · 3 seeds" in fts_bench.train(**options).setting()
    changed = fts_bench.train(optimizer="adam", lr=0.01, dropout=0, validation=9, **options)
    assert "2 epochs · Adam at 0.01, dropout 0, 9 examples held out · 3" in changed.setting()
