import os

import pytest
import torch

# Triton reads this when a kernel is defined, so it must be set before any is imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
# A child process sees no GPU, so torch.compile must not hand its kernels to one.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """Kernels compile once for the whole session, and never into the user's own cache."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if os.environ.get("PYTEST_XDIST_WORKER") else root
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FTS_BENCH_CACHE_DIR", str(root / "cache"))
        patch.setenv("TRITON_CACHE_DIR", str(root / "triton"))
        patch.setenv("FTS_BENCH_OFFLINE", "1")
        patch.delenv("FTS_BENCH_DATA_DIR", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_gpu_in_child_processes():
    """This process keeps its GPU: CUDA reads the variable only as it starts."""
    if torch.cuda.is_available():
        torch.cuda.init()
        torch.cuda.device_count()  # remembered from now on
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(autouse=True)
def auto_is_the_cpu(request, monkeypatch):
    """So that a test trains on the same engine on any machine, unless it is about the GPU."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("fts_bench.engines.devices._has_cuda", lambda: False)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FTS_BENCH_STORE", str(tmp_path / "runs.sqlite"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def any_size(monkeypatch):
    """The fused engine's kernels take even what is too small to gain by them."""
    least = """linear.MIN_MULTIPLICATIONS attention.MIN_MULTIPLICATIONS
    layer_norm.MIN_VALUES gate.MIN_VALUES batch_norm.MIN_VALUES
    activation.CpuActivation.min_values engine._MIN_VALUES_PER_CALL"""
    monkeypatch.setattr("fts_bench.engines.fused.deferred.MIN_DEFERRED_VALUES", 0)
    for name in least.split():
        monkeypatch.setattr(f"fts_bench.engines.fused.cpu.{name}", 0)
