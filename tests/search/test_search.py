"""`search` from end to end, on small real networks and on a training program, and --dry-run."""

import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import stored_runs

import fts_bench

GRID = "where(x>0, x, a*x)+c:a=grid(-1,0,0.8,1),c=grid(0,0.1)"


def rings():
    """Two classes that no linear network can tell apart."""
    x = np.random.default_rng(0).normal(size=(900, 2))
    return x, np.hypot(*x.T) > 1.18


OPTIONS = {"model": "12", "dataset": rings(), "epochs": 16, "dropout": 0, "lr": 0.1, "quiet": True}


def test_a_search_ranks_confirms_and_resumes():
    Path("acts.py").write_text("def broken(x):\n    return x[:1]\n")
    Path("ideas.txt").write_text("acts.py:broken\nexp(exp(x/2))*1e9\nlog(x)\nswiglu\ntanh(x)\n")
    options = OPTIONS | {"candidates": "ideas.txt", "baseline": "tanh", "finalists": 2, "seeds": 4}
    result = fts_bench.search(GRID, **options)

    assert result.winner == result.ranking[0].activation and "a=-1" in result.winner
    assert [test.verdict for test in result.comparisons] == ["better"] * 2
    statuses = {place.activation: place.status for place in result.ranking}
    assert statuses["acts.py:broken"] == statuses["swiglu"] == "failed"
    assert statuses["log(x)"] == "not finite" and statuses["exp(exp(x/2))*1e9"] == "diverged"
    assert statuses["tanh(x)"] == "duplicate"

    # The winner's text gives the very same runs in `compare`.
    again = fts_bench.compare(result.winner, baseline="tanh", seeds=4, **OPTIONS)
    assert all(run.cached for run in again.runs)
    stored = stored_runs()
    assert fts_bench.search(GRID, **options).ranking == result.ranking and stored_runs() == stored
    assert fts_bench.search(GRID, dry_run=True, **options).to_train == 0

    document = json.loads(result.to_text("json"))
    assert document["winner"] == result.winner and document["cost"] == result.cost > 12
    assert {"activation", "stage", "validation"} <= document["ranking"][0].keys()
    rows = list(csv.DictReader(io.StringIO(result.to_text("csv"))))
    assert len(rows) == len(result.ranking) + 1  # and the baseline
    for format in ("table", "markdown", "latex", "html"):
        assert "candidates" in result.to_text(format)
    assert [ax.get_xlabel() for ax in result.plot().axes[:3]] == ["x", "x", "c"]


def test_with_nothing_better_it_says_so():
    result = fts_bench.search(["x", "x+1", "2*x"], finalists=1, seeds=3, **OPTIONS)
    assert result.winner is None
    assert result.conclusion.startswith("None beat the baseline.")


def test_to_beat_a_baseline_that_did_not_learn_makes_no_winner():
    result = fts_bench.search("mine=abs(x)+grid(0,0.1)", baseline="relu(x-30)", seeds=3, **OPTIONS)
    assert {test.verdict for test in result.comparisons} == {"better"} and result.winner is None
    assert {test.activation for test in result.comparisons} == {"mine 0", "mine 0.1"}


def test_a_command_races_with_its_budget_and_a_failing_candidate_drops_out():
    Path("train.py").write_text(
        "import random, sys\n"
        "text, seed, budget = sys.argv[1:]\n"
        "size = 5 if text == 'relu' else int(text.removeprefix('mine-'))\n"
        "print(1 / size / float(budget) + random.Random(text + seed).gauss(0, 0.001))\n"
    )
    command = f"{Path(sys.executable).as_posix()} -S -E train.py {{activation}} {{seed}} {{budget}}"
    options = {"command": command, "goal": "min", "finalists": 1, "seeds": 3, "quiet": True}
    result = fts_bench.search("mine-grid(0,1,2,3,4,6,9)", **options)
    assert result.winner == "mine-9"
    assert result.ranking[-1].activation == "mine-0" and "status 1" in result.ranking[-1].note
    assert result.ranking[-2].validation == pytest.approx(8, abs=0.01)
    assert result.plot().axes and "Return validation_score too" in result.conclusion
    with pytest.raises(fts_bench.Incomplete, match="Every candidate failed"):
        fts_bench.search(["bad1", "bad2"], **options)
    with pytest.raises(fts_bench.InputError, match="same scores for mine-9 and mine-09"):
        Path("train.py").write_text(Path("train.py").read_text().replace("text + seed", "seed"))
        fts_bench.search("mine-grid(1,9,09)", **options | {"finalists": 2})
    dry_run = fts_bench.compare("mine-9", dry_run=True, command=command, seeds=3)
    assert (dry_run.to_train, dry_run.seconds) == (6, None)


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge", "search"])
def test_a_dry_run_counts_what_the_study_then_trains_and_reuses(command):
    study = getattr(fts_bench, command)
    activations = {"sweep": "fts", "search": ["elu", "tanh", "abs", "x"]}.get(command, "elu")
    options = (
        OPTIONS | {"epochs": 2, "seeds": 2} | ({"finalists": 1} if command == "search" else {})
    )
    before = study(activations, dry_run=True, output="result.json", **options)
    assert stored_runs() == before.reused == 0 and 0 < before.seconds < 60
    assert not Path("result.json").exists()

    study(activations, **options)
    after = json.loads(study(activations, dry_run=True, **options).to_text("json"))
    assert before.to_train == stored_runs() == after["reused"]
    assert (after["to_train"], after["seconds"]) == (0, 0)


def test_a_dry_run_of_the_paper_has_a_line_for_each_task_and_writes_no_folder():
    result = fts_bench.reproduce(dry_run=True, epochs=1, seeds=2, quiet=True)
    assert [row["to_train"] for row in result.rows()] == [32] * 5
    assert not Path("reproduction").exists()
