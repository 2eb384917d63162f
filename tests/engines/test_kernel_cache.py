"""Compiling CPU kernels: a bad cache costs only time, and LLVM's working memory is freed."""

import errno
from pathlib import Path

import psutil
import pytest
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from support import QUICK, numbers

import fts_bench
from fts_bench.kernels.cpu import compilation
from fts_bench.util import cache


@pytest.fixture
def train(tmp_path, monkeypatch):
    """A function that trains like a new process, and returns (results, number of compilations)."""
    compiled = []
    real_compile = CFunc._compile_uncached

    def counting_compile(function):
        compiled.append(function)
        return real_compile(function)

    def train():
        compilation._compile_once.cache_clear()
        compiled.clear()
        result = fts_bench.train("relu", no_cache=True, device="cpu", **QUICK)
        return [numbers(run) for run in result.runs], len(compiled)

    # The training step is slow to compile, so load it first. Only the activation is left to cache.
    train()
    monkeypatch.setenv("FTS_BENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(CFunc, "_compile_uncached", counting_compile)
    return train


def truncate(contents):
    return contents[: len(contents) // 2]


def flip_a_byte(contents):
    damaged = bytearray(contents)
    damaged[-9] ^= 0xFF
    return damaged


@pytest.mark.parametrize("damage", [truncate, flip_a_byte])
def test_a_damaged_cache_is_rebuilt(train, tmp_path, damage):
    expected, compilations = train()
    assert compilations == 1
    assert train() == (expected, 0)

    for file in (tmp_path / "cache" / "kernels").iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert train() == (expected, 1)
    assert train() == (expected, 0)


def test_a_full_disk_only_costs_the_cache(train, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", raise_disk_full)
        without_cache = train()
        patch.setattr(cache, "cache_dir", raise_disk_full)
        assert train() == without_cache
    assert train() == without_cache


def test_compiling_frees_llvms_pass_managers():
    """Numba makes a dozen for each activation. If they leaked, these would take about 90 MB."""
    codegen = cpu_target.target_context.codegen()
    before = psutil.Process().memory_info().rss
    for _ in range(2000):
        codegen._module_pass_manager()
        codegen._function_pass_manager()
    assert psutil.Process().memory_info().rss - before < 30e6
