"""One runner, asked several times."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from support import make_run, numbers, run_alone

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.settings import Machine
from fts_bench.execution import planning
from fts_bench.execution.runner import Runner
from fts_bench.execution.workers import local
from fts_bench.user_code.checks import trial_run
from fts_bench.util.listener import Listener


def on_seeds(run, *seeds):
    return [replace(run, seed=seed, program=None) for seed in seeds]


def counted(monkeypatch, module, name):
    """The list of what the function returns, from now on."""
    given, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a: given.append(function(*a)) or given[-1])
    return given


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_later_rounds_reuse_the_checks_the_processes_and_the_store(engine, monkeypatch):
    run = replace(make_run(epochs=1), activation=parse_activation(lambda x: x * x.tanh()))
    right = run_alone(on_seeds(run, *range(6)), engine=engine, no_cache=True)
    traces = counted(monkeypatch, planning, "program_of")
    trials = counted(monkeypatch, trial_run, "check_network")
    processes = counted(monkeypatch, local, "ChildProcess")
    with closing(Runner(Machine(engine=engine, jobs=2), Listener())) as runner:
        rounds = [runner.run(on_seeds(run, *s)) for s in ((0, 1), (3, 1, 2), (0,), (), (4, 5))]
        pids = [process.pool.submit(os.getpid).result() for process in processes]
    assert not any(each.failures or None in each.results for each in rounds)
    records = [record for each in rounds for record in each.records]
    assert [record.seed for record in records] == [0, 1, 3, 1, 2, 0, 4, 5]
    assert [record.seed for record in records if record.cached] == [1, 0]
    assert all(numbers(record) == numbers(right[record.seed]) for record in records)
    counts = len(traces), len(trials), len(processes)
    assert counts == ((1, 0, 0) if engine == "auto" else (0, 1, 2))
    assert not any(map(psutil.pid_exists, pids))


def test_a_failure_belongs_to_its_round():
    def fragile(x):
        if not torch.is_grad_enabled() and Path("break").exists():  # in evaluation
            raise ArithmeticError("no luck")
        return (x - x.mean()).relu()

    runs = on_seeds(replace(make_run(epochs=1), activation=parse_activation(fragile)), 0, 1)
    with closing(Runner(Machine(engine="reference", jobs=1, no_cache=True), Listener())) as runner:
        first = runner.run(runs[:1])
        Path("break").touch()
        broken = runner.run(runs[1:])
        Path("break").unlink()
        mended = runner.run(runs[1:])
    assert [(len(o.records), len(o.failures)) for o in (first, broken, mended)] == [
        (1, 0),
        (0, 1),
        (1, 0),
    ]
    assert broken.failures[0].seed == 1 and "no luck" in broken.failures[0].error
