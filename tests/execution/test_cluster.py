"""Training on a Dask cluster: a real scheduler and its workers, on the loopback interface."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster
from support import LOOPBACK, QUICK, make_run, numbers, run_alone, stored_runs

import fts_bench
from fts_bench.core.settings import Machine
from fts_bench.execution.runner import Runner
from fts_bench.util.listener import Listener

LOCAL = QUICK | {"no_cache": True, "device": "cpu"}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, **LOOPBACK) as cluster, Client(cluster) as client:
        yield client


def test_the_numbers_equal_the_local_ones(client):
    Path("helper.py").write_text("def centre(x):\n    return x - x.mean()\n")
    Path("acts.py").write_text(
        "import helper\n"
        "def fast(x):\n    return x * x.tanh()\n"
        "def slow(x):\n    return helper.centre(x).relu()\n"
    )
    activations = ["pfts", "acts.py:fast", "acts.py:slow"]
    local = fts_bench.compare(activations, jobs=1, **LOCAL)
    remote = fts_bench.compare(activations, scheduler=client.scheduler.address, **LOCAL)
    assert list(map(numbers, remote.runs)) == list(map(numbers, local.runs))
    assert [run.engine for run in remote.runs] == ["cpu"] * 9 + ["fused"] * 3
    plugins = client.run(lambda dask_worker: [n for n in dask_worker.plugins if "fts-bench" in n])
    assert not any(plugins.values())


def test_seeds_until_decided_end_where_they_do_on_one_core(client):
    options = LOCAL | {"until_decided": True, "max_seeds": 9}
    local = fts_bench.compare(["elu", "tanh"], jobs=1, **options)
    remote = fts_bench.compare(["elu", "tanh"], scheduler=client, **options)
    assert remote.comparisons == local.comparisons and len(local.study.seeds) > 3


def test_a_runner_that_is_asked_again_sends_its_data_once(client, monkeypatch):
    def plugins():
        return client.run(lambda dask_worker: sum("fts-bench" in n for n in dask_worker.plugins))

    sent, register = [], client.register_plugin

    def recording_register(plugin, name):
        sent.append(pickle.dumps(plugin))
        return register(plugin, name)

    monkeypatch.setattr(client, "register_plugin", recording_register)
    runs = [make_run(seed=seed, epochs=1) for seed in range(5)]
    with closing(Runner(Machine(scheduler=client, device="cpu"), Listener())) as runner:
        calls = [runner.run(part) for part in (runs[:2], runs[1:4], runs[4:])]
        assert set(plugins().values()) == {2}  # the data, and the last call's jobs
    assert not any(plugins().values())
    pixels = runs[0].data.train.inputs.tobytes()
    assert [pixels in message for message in sent] == [True, False, False, False]
    records = [record for call in calls for record in call.records]
    assert [record.seed for record in records if record.cached] == [1]
    local = run_alone(runs, no_cache=True)
    assert list(map(numbers, records)) == [numbers(local[seed]) for seed in (0, 1, 1, 2, 3, 4)]


def test_a_worker_killed_in_mid_run_costs_no_result(client):
    options = LOCAL | {"dataset": "mnist-5k", "model": "256", "epochs": 20, "batch_size": 64}
    local = fts_bench.compare("fts", **options)
    pids = client.run(os.getpid)
    with ThreadPoolExecutor(1) as pool:
        study = pool.submit(fts_bench.compare, "fts", scheduler=client, **options)
        busy = []
        while not busy and not study.done():
            counts = client.run(lambda dask_worker: dask_worker.state.executing_count)
            busy = [worker for worker, count in counts.items() if count]
            time.sleep(0.01)
        assert busy, study.result()
        os.kill(pids[busy[0]], signal.SIGKILL)
        assert list(map(numbers, study.result().runs)) == list(map(numbers, local.runs))
    client.wait_for_workers(2)


def test_another_version_on_a_worker_is_refused(client):
    def set_version(version):
        from fts_bench.util import versions

        versions.__version__ = version

    worker = next(iter(client.nthreads()))
    client.run(set_version, "0.0.1", workers=[worker])
    try:
        with pytest.raises(fts_bench.InputError, match=f"{worker} has fts-bench 0.0.1"):
            fts_bench.train(scheduler=client, **LOCAL)
    finally:
        client.run(set_version, fts_bench.__version__)


@pytest.fixture
def short_timeout():
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        yield


def test_a_lost_scheduler_leaves_a_partial_table(short_timeout):
    options = QUICK | {"dataset": "mnist-5k", "epochs": 20, "seeds": 500, "device": "cpu"}
    cluster = LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK)
    with cluster, ThreadPoolExecutor(1) as pool:
        study = pool.submit(
            fts_bench.compare, "fts", scheduler=cluster.scheduler_address, **options
        )
        while stored_runs() < 10 and not study.done():
            time.sleep(0.01)
        cluster.sync(cluster.scheduler.close)
        with pytest.raises(fts_bench.Incomplete, match="scheduler was lost") as caught:
            study.result(60)
    assert "Partial result" in caught.value.result.to_text()


def test_a_wrong_address_is_refused(monkeypatch):
    monkeypatch.setattr("fts_bench.execution.workers.cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(fts_bench.InputError, match="No Dask scheduler answers"):
            fts_bench.train(scheduler=f"127.0.0.1:{closed.getsockname()[1]}", **LOCAL)


@pytest.mark.parametrize("workers", [0, 1], ids=["waiting", "training"])
def test_a_lost_scheduler_leaves_no_traceback(workers, short_timeout):
    with LocalCluster(n_workers=workers, processes=False, protocol="tcp", **LOOPBACK) as cluster:
        line = (
            f"compare -a fts -m 8 --seeds 500 --device cpu --scheduler {cluster.scheduler_address}"
        )
        command = [sys.executable, "-m", "fts_bench", *line.split(), "--dataset", "mnist-5k"]
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        assert ("to train" if workers else "Waiting") in process.stderr.readline()
        cluster.sync(cluster.scheduler.close)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 1 and "was lost" in errors and "Traceback" not in errors
