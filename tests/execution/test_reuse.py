"""Which stored runs a study reuses, and which changes make it train them again."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from support import QUICK, blobs, numbers

import fts_bench

STORE = Path("runs.sqlite")  # the default store in tests


def reused(result):
    """Return how many of the result's runs came from the store."""
    return sum(run.cached for run in result.runs)


def test_rerunning_is_resuming():
    first = fts_bench.compare("fts", **QUICK)
    more = fts_bench.compare("fts", **QUICK | {"seeds": 5})
    assert (reused(first), reused(more)) == (0, 6)
    assert [numbers(run) for run in more.runs if run.cached] == list(map(numbers, first.runs))
    assert reused(fts_bench.sweep("fts", **QUICK)) == 6
    renamed = fts_bench.compare("mine=fts(x, t):-0.2", **QUICK)
    assert reused(renamed) == 6 and renamed.runs[-1].activation == "mine:-0.2"


def test_a_stored_run_is_reused_only_if_it_was_evaluated_often_enough():
    fts_bench.compare("fts", **QUICK)
    assert reused(fts_bench.converge(**QUICK)) == 0
    thinned = fts_bench.train(**QUICK)
    fresh = fts_bench.train(no_cache=True, **QUICK)
    assert reused(thinned) == 3
    assert list(map(numbers, thinned.runs)) == list(map(numbers, fresh.runs))


def test_spare_cores_share_a_large_run_unless_its_seconds_are_compared(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 4)
    large = QUICK | {"model": "600-600", "batch_size": 32, "seeds": 1, "device": "cpu"}

    def cores(result):
        return [run.cores for run in result.runs]

    shared = fts_bench.train(["relu", "fts"], **large)
    timed = fts_bench.converge(evals_per_epoch=1, **large)
    assert (cores(shared), cores(timed), reused(timed)) == ([2, 2], [1, 1], 0)
    assert list(map(numbers, shared.runs)) == list(map(numbers, timed.runs))
    assert reused(fts_bench.converge(evals_per_epoch=1, **large)) == 2
    for change in ({"jobs": 1}, {"model": "12"}, {"batch_size": 8}):
        assert cores(fts_bench.train(no_cache=True, **large | change)) == [1]


@pytest.mark.parametrize(
    "change",
    [
        {"dataset": blobs(seed=1)},
        {"model": "13"},
        {"epochs": 3},
        {"batch_size": 9},
        {"lr": 0.05},
        {"validation": 5},
        {"engine": "reference", "jobs": 1},
        {"activation": "fts:-0.21"},
        {"activation": "pfts"},
        {"seed": 3},
    ],
    ids=lambda change: next(iter(change)),
)
def test_whatever_decides_the_numbers_is_in_the_key(change):
    fts_bench.train(**QUICK)
    assert reused(fts_bench.train(**QUICK | change)) == 0


@pytest.mark.parametrize("body", ["x.relu()", "(x - x.mean()).relu()"], ids=["fast", "reference"])
def test_edits_to_users_code_are_noticed(body):
    Path("acts.py").write_text(f"import helper\ndef act(x):\n    return helper.gain() * {body}\n")
    counts = []  # of reused runs: none at first, all when unchanged, and none after the edit
    for gain in (1.5, 1.5, 1.6):
        Path("helper.py").write_text(f"def gain():\n    return {gain}\n")
        counts.append(reused(fts_bench.train("acts.py:act", jobs=1, **QUICK)))
    assert counts == [0, 3, 0]


def test_a_closed_over_tensor_is_part_of_the_key():
    scales = torch.ones(12)
    counts = []
    for last in (1, 1, 2):
        scales[-1] = last
        counts.append(reused(fts_bench.train(lambda x: x.relu() * scales, jobs=1, **QUICK)))
    assert counts == [0, 3, 0]


@pytest.mark.parametrize(
    "code",
    [
        lambda x: x.relu() if x.sum() > 0 else x,
        lambda x: x.relu() * (random.random() > 1e-9),
        lambda x: x * torch.from_numpy(np.tanh(x.detach().numpy())),
    ],
)
def test_code_that_no_trace_describes_is_reused(code):
    assert [reused(fts_bench.train(code, jobs=1, **QUICK)) for _ in range(2)] == [0, 3]


def counting_across_runs():
    """Return an activation that keeps state from one run to the next, and so can have no key."""
    calls = [0]

    def activation(x):
        calls[0] += 1
        return x.relu()

    return activation


def test_what_cannot_be_repeated_is_not_reused(capsys):
    code = counting_across_runs()
    assert [reused(fts_bench.train(code, jobs=1, **QUICK)) for _ in range(2)] == [0, 0]
    assert "not stored" in capsys.readouterr().err


def test_no_cache_neither_reads_nor_writes():
    fts_bench.train(no_cache=True, **QUICK)
    assert not STORE.exists()


def test_ctrl_c_does_not_promise_to_resume_runs_that_have_no_key(monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("fts_bench.execution.submission.Submission.train", stop)
    with pytest.raises(KeyboardInterrupt, match="Some runs could not be stored"):
        fts_bench.train(counting_across_runs(), **QUICK)
