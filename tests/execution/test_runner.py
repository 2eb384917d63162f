"""What a runner keeps, and does not keep, from one call of `run` to the next."""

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


def record_calls(monkeypatch, module, name):
    """Return a list that collects the result of every later call to `module.name`."""
    results = []
    function = getattr(module, name)

    def recording(*arguments):
        result = function(*arguments)
        results.append(result)
        return result

    monkeypatch.setattr(module, name, recording)
    return results


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_later_calls_reuse_the_checks_the_processes_and_the_store(engine, monkeypatch):
    run = replace(make_run(epochs=1), activation=parse_activation(lambda x: x * x.tanh()))
    expected = run_alone(on_seeds(run, *range(6)), engine=engine, no_cache=True)
    traces = record_calls(monkeypatch, planning, "program_of")
    trial_runs = record_calls(monkeypatch, trial_run, "check_network")
    children = record_calls(monkeypatch, local, "ChildProcess")

    results = []
    with closing(Runner(Machine(engine=engine, jobs=2), Listener())) as runner:
        for seeds in [(0, 1), (3, 1, 2), (0,), (), (4, 5)]:
            results += runner.run(on_seeds(run, *seeds)).results
        child_pids = [child.pool.submit(os.getpid).result() for child in children]

    assert [record.seed for record in results] == [0, 1, 3, 1, 2, 0, 4, 5]
    assert [record.seed for record in results if record.cached] == [1, 0]
    assert all(numbers(record) == numbers(expected[record.seed]) for record in results)
    if engine == "auto":  # which compiles the activation's trace, and trains in threads
        assert (len(traces), len(trial_runs), len(children)) == (1, 0, 0)
    else:
        assert (len(traces), len(trial_runs), len(children)) == (0, 1, 2)
    assert not any(map(psutil.pid_exists, child_pids))


def test_a_call_without_the_store_neither_reads_nor_writes_it():
    stored, unstored = on_seeds(make_run(epochs=1), 0, 1)
    with closing(Runner(Machine(jobs=1), Listener())) as runner:
        runner.run([stored])
        finished = runner.run([stored, unstored], use_store=False)
        assert [record.cached for record in finished.records] == [False, False]
        assert runner.are_stored([stored, unstored]) == [True, False]


def test_a_run_that_failed_is_trained_again_in_a_later_call():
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
    assert len(first.records) == 1 and not first.failures
    assert len(mended.records) == 1 and not mended.failures
    (failure,) = broken.results
    assert failure.seed == 1 and "no luck" in failure.error
