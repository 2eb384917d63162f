"""What only a real GPU can show. test_engines.py and test_fts.py use it too, if there is one."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PUBLISHED, cuda_backend, make_job, make_run, numbers, random_data, start_engine

import fts_bench
from fts_bench.core.records import MeasurementPlan
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job

pytestmark = pytest.mark.gpu


def test_graph_replays_draw_fresh_masks():
    data, run = random_data(), make_run("fts", batch_size=8, lr=1e-30)
    same_batch = {0: np.tile(np.arange(8, dtype=np.int32), 18)}
    replayed, launched = (start_engine(cuda_backend(), [run], data) for _ in range(2))
    launched.graphs.clear()
    losses = replayed.train(same_batch, 0).loss[0]
    assert len(set(losses)) == 18
    np.testing.assert_array_equal(losses, launched.train(same_batch, 0).loss[0])


def test_the_same_numbers_twice_in_any_stack_and_from_any_thread():
    data, backend = random_data(3000, 784, 10), choose_backend("cuda", "auto", "auto")
    names = ("relu", "pfts", "gelu", "fts")
    runs = tuple(make_run(a, "dfnn-5", seed, epochs=2) for a in names for seed in (0, 1))
    first, second = (train_job(make_job(backend, runs, data, MeasurementPlan(1))) for _ in range(2))
    assert list(map(numbers, first)) == list(map(numbers, second))
    with ThreadPoolExecutor(4) as pool:
        alone = pool.map(
            lambda run: train_job(make_job(backend, [run], data, MeasurementPlan(1)))[0], runs
        )
        assert list(map(numbers, alone)) == list(map(numbers, first))


@pytest.mark.parametrize("batch_size", [1, 64, 200])
def test_the_self_check_passes_at_this_gpus_default_precision(batch_size):
    activations = ["pfts", "gelu", "mish", "sin(50*x) + sqrt(abs(x)) + floor(x) + 1e-40*x"]
    result = fts_bench.compare(
        activations, "301-97", epochs=1, seeds=1, batch_size=batch_size, lr=0.01
    )
    assert {(run.engine, run.engine_reason) for run in result.runs} == {("cuda", "")}


@pytest.mark.skipif(not os.environ.get("TEST_MNIST_DIR"), reason="set TEST_MNIST_DIR")
def test_whole_runs_on_mnist_follow_the_published_ones():
    activations = ["relu", "softplus", "swish", "fts:0", "fts:-0.2"]
    settings = {"data_dir": os.environ["TEST_MNIST_DIR"], "store": shutil.copy(PUBLISHED, ".")}
    on_cpu, on_gpu = (
        fts_bench.compare(activations, "dfnn-5", device=device, **settings)
        for device in ("cpu", "cuda")
    )
    assert {run.engine for run in on_gpu.runs} == {"cuda"}

    # Swish and FTS end within the noise of each other's accuracy. Their training losses do not.
    right, ours = (
        np.reshape(
            [run.history[-1].train_loss for run in result.runs], (len(activations), -1)
        ).mean(1)
        for result in (on_cpu, on_gpu)
    )
    assert np.diff(np.log(np.sort(right))).min() > 0.06
    np.testing.assert_allclose(ours, right, rtol=0.02)
    for cell, published in zip(on_gpu.table, on_cpu.table, strict=True):
        assert abs(cell.mean - published.mean) < 3 * np.hypot(cell.std, published.std) / 5**0.5
