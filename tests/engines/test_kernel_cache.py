"""A bad cache of compiled kernels costs only time."""

import errno
from pathlib import Path

import pytest
from support import QUICK, numbers

import fts_bench
from fts_bench.kernels.cpu import compilation as compiled
from fts_bench.util import cache


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Trains as a new process would, on a cache of its own, and counts the compilations."""

    def train():
        compiled._compile_once.cache_clear()
        built.clear()
        result = fts_bench.train("relu", no_cache=True, device="cpu", **QUICK)
        return list(map(numbers, result.runs)), len(built)

    built, build = [], compiled.ccallback.CFunc._compile_uncached
    train()  # so that the step itself is in memory
    monkeypatch.setenv("FTS_BENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(
        compiled.ccallback.CFunc, "_compile_uncached", lambda self: built.append(1) or build(self)
    )
    return train


def test_a_damaged_cache_is_rebuilt(study):
    right, compilations = study()
    assert compilations == 1 and study() == (right, 0)
    for damage in (lambda old: old[: len(old) // 2], lambda old: old[:-9] + b"\xff" + old[-8:]):
        for file in Path("cache/kernels").iterdir():
            file.write_bytes(damage(file.read_bytes()))
        assert study() == (right, 1) and study() == (right, 0)


def test_a_full_disk_only_costs_the_cache(study, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        without = study()
        patch.setattr(cache, "cache_dir", full)
        assert study() == without
    assert study() == without
