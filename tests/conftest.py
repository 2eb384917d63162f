import os

import pytest
import torch

# Triton reads this when a kernel is defined, so it must be set before any is imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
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


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FTS_BENCH_STORE", str(tmp_path / "runs.sqlite"))
    monkeypatch.chdir(tmp_path)
