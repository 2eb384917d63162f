"""What a study does when its GPU fails. The GPU is simulated."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import PackageNotFoundError
from types import SimpleNamespace

import pytest
import torch
from distributed import Client, LocalCluster
from support import CPU, LOOPBACK, QUICK, REFERENCE, make_job, make_run, numbers, random_data

import fts_bench
from fts_bench.engines import devices
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job
from fts_bench.util import versions


@pytest.fixture
def broken_gpu(monkeypatch):
    """PyTorch lists a GPU and computes on it, but the cuda engine cannot be built."""

    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    pytest.importorskip("triton")
    properties = SimpleNamespace(name="Tesla V100", major=7, multi_processor_count=80)
    monkeypatch.setattr(devices, "_has_cuda", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: properties)
    ones = torch.ones
    monkeypatch.setattr(torch, "ones", lambda *shape, device=None, **more: ones(*shape, **more))
    monkeypatch.setattr("fts_bench.engines.cuda.engine.CudaEngine", no_compiler)


@pytest.fixture
def unsupported_gpu(broken_gpu, monkeypatch):
    def no_kernels(*shape, **options):
        if "cuda" not in str(options.get("device")):
            return ones(*shape, **options)
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    ones = torch.ones
    monkeypatch.setattr(torch, "ones", no_kernels)


def test_a_gpu_that_pytorch_cannot_use_is_passed_over(unsupported_gpu):
    result = fts_bench.compare("fts", **QUICK)
    assert {(run.engine, run.device) for run in result.runs} == {("cpu", "cpu")}
    assert "cannot compute on the Tesla V100" in " ".join(result.to_text().split())
    assert choose_backend("auto", "reference", "auto").device == "cpu"


def test_a_named_gpu_that_pytorch_cannot_use_is_refused(unsupported_gpu):
    with pytest.raises(fts_bench.InputError, match=r"no kernel image.*Use --device cpu"):
        fts_bench.compare("fts", device="cuda", **QUICK)


def test_without_a_compiler_the_cpu_engine_trains_and_its_runs_are_stored(broken_gpu):
    result, again = (fts_bench.compare("fts", **QUICK) for _ in range(2))
    assert {run.engine for run in result.runs} == {"cpu"}
    assert "C compiler" in result.runs[0].engine_reason
    on_cpu = fts_bench.compare("fts", device="cpu", **QUICK)
    assert all(run.cached for run in [*again.runs, *on_cpu.runs])


def test_a_named_gpu_stays_in_use(broken_gpu, monkeypatch):
    used = []

    def on_the_cpu_instead(run, backend):
        used.append(backend.device)
        return reference(run, REFERENCE)

    from fts_bench.engines.reference import ReferenceEngine as reference

    monkeypatch.setattr("fts_bench.engines.reference.ReferenceEngine", on_the_cpu_instead)
    result = fts_bench.compare("fts", device="cuda", **QUICK)
    assert used == ["cuda:0"] * 6
    assert {(run.engine, run.device) for run in result.runs} == {("reference", "Tesla V100")}


def test_dask_workers_fall_back_too(broken_gpu):
    loopback = LOOPBACK | {"processes": False, "threads_per_worker": 2}
    with (
        LocalCluster(n_workers=1, protocol="tcp", **loopback) as cluster,
        Client(cluster) as client,
    ):
        remote = fts_bench.compare("fts", scheduler=client, no_cache=True, **QUICK)
    local = fts_bench.compare("fts", device="cpu", **QUICK)
    assert list(map(numbers, remote.runs)) == list(map(numbers, local.runs))


def test_triton_may_be_installed_under_another_name_or_not_at_all(broken_gpu, monkeypatch):
    def by_another_name(name):
        if name == "triton":
            raise PackageNotFoundError(name)
        return "1"

    monkeypatch.setattr("importlib.metadata.version", by_another_name)
    monkeypatch.setattr(devices, "library_version", versions.library_version.__wrapped__)
    software = choose_backend("auto", "auto", "auto").software
    assert software.endswith(f"triton {sys.modules['triton'].__version__}")
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "fts_bench.engines.cuda.engine")
    first = fts_bench.compare("fts", **QUICK).runs[0]
    assert first.engine == "cpu" and "triton" in first.engine_reason


def test_threads_take_turns_on_a_gpu(monkeypatch):
    starting, start = threading.Lock(), CPU.engine.start

    def recording_graphs(engine, job):
        assert starting.acquire(blocking=False), "two captures at once"
        time.sleep(0.05)
        starting.release()
        return start(replace(job, backend=CPU))

    monkeypatch.setattr(type(CPU.engine), "start", recording_graphs)
    job = make_job(replace(CPU, device="cuda:0"), [make_run(epochs=1)], random_data())
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(train_job, [job] * 4))) == 4
