import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import stored_runs
from typer.testing import CliRunner

from fts_bench.cli.commands import app

COMMAND = [sys.executable, "-m", "fts_bench"]


def invoke(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
def test_offline_ci_gets_a_smoke_run_with_no_conclusion(command):
    done = invoke(f"{command} --epochs 1 --device cpu -m 16 --seeds 2 -o out.json")
    assert done.exit_code == 0 and "Doing a smoke run" in done.stderr
    assert done.stdout.lstrip().startswith("Smoke run") and "IDX files" in done.stdout[-40:]
    assert not [w for w in ("Verdict", "Best", "Speed-up", "better", "×") if w in done.stdout]
    text = " ".join(done.stdout.split())
    assert "63 steps on a small sample. It shows only that everything runs" in text
    assert not re.search(r"\d[*†‡]|Score|asterisk|learned", text)
    saved = json.loads(Path("out.json").read_text())
    assert {run["dataset"] for run in saved["runs"]} == {"mnist-5k"}
    assert not any(row["verdict"] for row in saved["comparisons"]) and not saved.get("best")
    assert not any(
        cell["best_rival"] or cell["beats_best_rival"] for cell in saved.get("table", [])
    )
    assert not saved.get("scores") and not saved.get("conclusion")
    assert not any(row["headline"] for row in saved.get("convergence", []))


def test_the_json_contract():
    shown = json.loads(invoke("compare --epochs 2 -m 16 --seeds 2 --seed 7 --format json").stdout)
    run, comparison = shown["runs"][-1], shown["comparisons"][-1]
    assert (run["model"], run["activation"], run["seed"]) == ("16", "fts:-0.2", 8)
    assert (run["status"], run["cached"], len(shown["runs"])) == ("ok", False, 18)
    (point,) = run["history"]
    assert point["epoch"] == 2 and 50 < point["test_accuracy"] == run["test_accuracy"] <= 100
    assert point["train_loss"] > 0 and 1 < point["train_accuracy"] < 100
    keys = "model activation baseline difference ci p_value p_adjusted verdict"
    assert set(keys.split()) <= comparison.keys() and run["engine"] in ("cpu", "cuda")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sweep --step 0", "--step"),
        ("sweep --step 1e-9", "at most 1,000 values"),
        ("sweep --t-min 0.1 --t-max −0.1", "--t-min"),
        ("sweep -a f=fts -a f=frelu", "one short name"),
        ("sweep -a gelu", "nothing to sweep"),
        ("compare -m dfnn5", "Did you mean 'dfnn-5'"),
        ("compare --device cuda:99", "not available"),
        ("compare --output nowhere/a.md", "Cannot write"),
        ("compare --output a.docx", "extension"),
        ("compare --plot a.md", "extension"),
        ("compare --margin 0", "--margin"),
        ("compare --data-dir nowhere", "Put train-images"),
        ("compare --dataset nowhere", "no data set"),
        ("reproduce --dataset mnist-5k --dataset mnist", "given once"),
        ("suite -a gelu", "every one is a baseline"),
        ("converge --baseline elu --baseline relu", "--baseline is given 2 times"),
        ("converge --target 0.96 --dataset mnist-5k", "percentage"),
        ("train --epochs 0", "--epochs"),
        ("train --lr nan", "--lr"),
        ("train --dropout 1", "--dropout"),
        ("train --jobs 0", "--jobs"),
        ("train --store .", "is a folder"),
    ],
)
def test_bad_usage_exits_2_with_one_message(line, cause):
    done = invoke(line)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_divergence_is_a_result():
    done = invoke("compare -a relu2 -m 16-16 --epochs 1 --lr 1e6")
    assert done.exit_code == 0 and "diverged 5/5" in done.stdout


def test_activations_lists_and_plots():
    assert "Misra 2019" in invoke("activations").stdout
    assert invoke("activations -a fts -a x*x --plot a.pdf").exit_code == 0
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")


def imported_by(line):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}


def test_help_and_stored_studies_import_nothing_heavy():
    text, modules = imported_by("compare --help")
    assert "Examples:" in text and "typer" in modules and not modules & {"numpy", "torch"}
    line = "compare --epochs 1 -m 16 --device cpu"
    invoke(line)
    assert not imported_by(line)[1] & {"torch", "numba", "scipy.stats", "matplotlib", "pandas"}


def start_and_wait(line, runs):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*COMMAND, *line.split()], **pipes)
    deadline = time.monotonic() + 240
    while stored_runs() < runs and process.poll() is None:
        if time.monotonic() > deadline:
            process.kill()
            pytest.fail(f"{runs} runs were never stored: {process.communicate()[1]}")
        time.sleep(0.01)
    return process


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("number", "engine"),
    [
        (signal.SIGINT, "auto"),
        (signal.SIGTERM, "reference"),
        (getattr(signal, "SIGKILL", 9), "reference"),
    ],
)
def test_a_signal_leaves_a_partial_table_and_no_process(number, engine):
    line = f"compare -a elu -m 64 --epochs 3 --seeds 5000 -j 2 --device cpu --engine {engine}"
    process = start_and_wait(f"{line} -o out.md", 6)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    out, err = process.communicate(timeout=60)  # the pipes close when the last child has gone
    assert bool(children) == (engine == "reference") and not Path("out.md").exists()
    if number != 9:
        assert process.returncode == 130 and "Partial result" in out and "ELU" in out
        assert "run the same command again to go on.\n" in err and "Traceback" not in err


def test_kill_9_at_random_moments_changes_no_number():
    line = "compare -a fts -m 128 --epochs 10 --device cpu --format json"
    generator = random.Random(0)
    stored = 0  # remembered, as a store cannot be counted read-only just after a kill
    for attempt in range(16):
        # Every other kill falls in start-up, and the rest after a write. The study is too
        # long for any machine to finish first.
        process = start_and_wait(f"{line} -j 2 --seeds 2000", attempt % 2 * (stored + 1))
        stored = max(stored, stored_runs())
        time.sleep(generator.uniform(0, 0.25 if attempt % 2 else 0.8))
        assert process.poll() is None, process.communicate()[1]
        process.kill()
        process.communicate()
    kept = json.loads(invoke("runs list --format json").stdout)["runs"]
    line += f" --seeds {max(run['seed'] for run in kept) + 5}"
    resumed, undisturbed = (
        json.loads(invoke(each).stdout) for each in (line, f"{line} --no-cache")
    )
    assert 8 <= len(kept) == resumed["reused"] < len(resumed["runs"])
    assert resumed["comparisons"] == undisturbed["comparisons"]
    for ours, right in zip(resumed["runs"], undisturbed["runs"], strict=True):
        assert ours["history"][0] | {"seconds": 0} == right["history"][0] | {"seconds": 0}
