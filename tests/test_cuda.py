"""What the CUDA engine needs beyond right arithmetic, which test_engines.py checks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cuda_backend, make_run, numbers, random_data

import fts_bench
from fts_bench.engines.backend import choose_backend, start_engine
from fts_bench.records import Plan
from fts_bench.trainer import Job, train_job

# The most that one block may use, from the CUDA programming guide's table of compute capabilities.
# The cards of 8.6 and 8.9 run code built like 8.0's, with less room.
SHARED_KIB = {75: 64, 80: 99, 90: 227}


@pytest.mark.parametrize("capability", SHARED_KIB)
def test_every_kernel_compiles_and_fits(capability):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(
        [sys.executable, script, str(capability)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    built = json.loads(done.stdout)
    names = "gather forward score backward train_t forward_kernel backward_kernel"
    assert {name for name, _, _ in built} == set(names.split())
    assert max(shared for _, shared, _ in built) <= SHARED_KIB[capability] * 1024
    assert max(spilled for _, _, spilled in built) <= 128  # a sine keeps a small table there


@pytest.fixture
def self_check(tmp_path, monkeypatch):
    cuda_backend()
    from fts_bench.engines.cuda import self_check

    monkeypatch.setattr(self_check, "cache_dir", lambda part: tmp_path)
    monkeypatch.setattr(self_check, "_STEPS", 2)
    return self_check.problem_with.__wrapped__


def test_the_self_check_passes_once_and_is_remembered(self_check, monkeypatch):
    assert self_check(cuda_backend()) == ""
    monkeypatch.setattr("fts_bench.engines.cuda.engine.Stack", None)
    assert self_check(cuda_backend()) == ""


def test_the_self_check_notices_wrong_masks(self_check, monkeypatch):
    from fts_bench.engines.cuda.engine import CudaEngine

    train = CudaEngine.train
    monkeypatch.setattr(CudaEngine, "train", lambda self, orders, step: train(self, orders, 1))
    assert "disagrees" in self_check(cuda_backend())


def test_the_self_check_names_a_failed_build(self_check, monkeypatch):
    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr("fts_bench.engines.cuda.engine.Stack", no_compiler)
    assert "C compiler" in self_check(cuda_backend())


def test_a_study_trains_one_stack_for_each_model(monkeypatch):
    backend, stacks = cuda_backend(), []
    monkeypatch.setattr("fts_bench.runner.local.choose_backend", lambda *_: backend)
    monkeypatch.setattr(
        "fts_bench.runner.local.train_job",
        lambda job, *rest: stacks.append(len(job.runs)) or train_job(job, *rest),
    )
    data = random_data(40)
    arrays = [(split.inputs, split.labels) for split in (data.train, data.test[:20])]
    result = fts_bench.compare("fts", ["9", "5"], dataset=arrays, epochs=1, seeds=2, jobs=1)
    assert stacks == [4, 4] and {run.engine for run in result.runs} == {"cuda"}


@pytest.mark.gpu
def test_this_gpu_passes_the_self_check():
    backend = choose_backend("cuda", "auto", "auto")
    assert (backend.engine, backend.reason) == ("cuda", "")


@pytest.mark.gpu
def test_graph_replays_draw_fresh_masks():
    data, run = random_data(), make_run("fts", batch_size=8, lr=1e-30)
    same_batch = {0: np.tile(np.arange(8, dtype=np.int32), 18)}
    replayed, launched = (start_engine(cuda_backend(), [run], data) for _ in range(2))
    launched.graphs.clear()
    losses = replayed.train(same_batch, 0).loss[0]
    assert len(set(losses)) == 18
    np.testing.assert_array_equal(losses, launched.train(same_batch, 0).loss[0])


@pytest.mark.gpu
def test_the_same_numbers_twice_and_in_any_stack():
    data, backend = random_data(3000, 784, 10), choose_backend("cuda", "auto", "auto")
    names = ("relu", "pfts", "gelu", "fts")
    runs = tuple(make_run(a, "dfnn-5", seed, epochs=2) for a in names for seed in (0, 1))
    first, second = (train_job(Job(runs, backend, Plan(1)), data) for _ in range(2))
    assert list(map(numbers, first)) == list(map(numbers, second))
    for run, stacked in zip(runs, first, strict=True):
        assert numbers(train_job(Job((run,), backend, Plan(1)), data)[0]) == numbers(stacked)


@pytest.mark.gpu
@pytest.mark.skipif(not os.environ.get("TEST_MNIST_DIR"), reason="set TEST_MNIST_DIR")
def test_mnist_accuracy_matches_an_independent_implementation():
    expected = {"relu": 97.04, "softplus": 94.68, "swish": 97.84, "fts:-0.2": 97.70}
    result = fts_bench.compare(expected.keys(), "dfnn-5", data_dir=os.environ["TEST_MNIST_DIR"])
    assert {run.engine for run in result.runs} == {"cuda"}
    assert {c.activation: c.mean for c in result.table} == pytest.approx(expected, abs=0.3)
