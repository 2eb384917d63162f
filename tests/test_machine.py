"""An unlucky machine: a bad cache, little memory, and nowhere to print."""

import errno
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import QUICK, numbers
from torch import nn

import fts_bench
from fts_bench import cache, memory
from fts_bench.engines.cpu import compiled
from fts_bench.runner import local

linux = pytest.mark.skipif(not psutil.LINUX, reason="needs /dev/full, ulimit or control groups")


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Trains as a new process would, on a cache of its own, and counts the compilations."""

    def train():
        compiled._compiled.cache_clear()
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


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", "memory.max memory.current inactive_file"),
        (
            "4:memory:/docker/unmounted",
            "memory",
            "memory.limit_in_bytes memory.usage_in_bytes total_inactive_file",
        ),
    ],
)
def test_a_containers_limit_counts_but_its_cache_of_files_is_free(line, folder, names, monkeypatch):
    limit, use, cached = names.split()
    Path("cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    Path(folder, "step").mkdir(parents=True)
    Path(folder, "step", limit).write_text("max\n")
    for name, text in {limit: "900", use: "700", "memory.stat": f"anon 5\n{cached} 300"}.items():
        Path(folder, name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", Path("cgroup"))
    monkeypatch.setattr(memory, "_GROUPS", Path())
    assert memory.available_memory() == 500


def test_slurms_limits_count(monkeypatch):
    held = psutil.Process().memory_info().rss // 2**20
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str(held + 200))
    assert local._usable_cores() == 1
    with pytest.raises(fts_bench.InputError, match=r"and 0\.[12] GB is free"):
        fts_bench.train(**QUICK | {"model": "8000-8000", "device": "cpu"})


@linux
def test_ulimit_counts():
    code = "from fts_bench.memory import available_memory; print(available_memory())"
    line = f"ulimit -v 500000; '{sys.executable}' -c '{code}'"
    assert 300e6 < int(subprocess.check_output(line, shell=True)) < 512e6


@pytest.mark.parametrize(("width", "spread"), [(6000, 1), (1, 6000)], ids=["weights", "values"])
def test_the_guard_measures_a_users_network(width, spread, monkeypatch):
    def build(activation):
        large = [nn.Linear(9, width), nn.Linear(width, width), nn.Unflatten(1, (1, width))]
        large += [nn.Upsample(scale_factor=spread * spread // 10 or 1), activation()]
        return nn.Sequential(*large, nn.AdaptiveAvgPool1d(3), nn.Flatten())

    monkeypatch.setattr(memory, "available_memory", lambda: 1e9)
    with pytest.raises(fts_bench.InputError, match="One run needs about"):
        fts_bench.train("relu", no_cache=True, device="cpu", **QUICK | {"model": build})


@linux
@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("activations >/dev/full", 1, "No space left"),
        ("activations --format csv >/dev/full", 1, "No space left"),
        ("--help >/dev/full", 1, "No space left"),
        ("activations >&-", 2, "stdout is closed"),
    ],
)
def test_output_that_goes_nowhere_gets_one_line(ending, status, cause):
    line = f"'{sys.executable}' -m fts_bench {ending}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1) and cause in done.stderr


@pytest.mark.parametrize("module", ["typer", "dataclasses", "fts_bench.options", "numpy"])
def test_ctrl_c_while_importing_is_a_plain_stop(module):
    Path("start.py").write_text(
        "import signal, sys\n"
        f"sys.addaudithook(lambda event, what: event == 'import' and what[0] == {module!r}"
        " and signal.raise_signal(signal.SIGINT))\n"
        "from fts_bench.cli import main\n"
        "main()\n"
    )
    done = subprocess.run([sys.executable, "start.py", "train"], capture_output=True)
    assert (done.returncode, done.stderr.strip()) == (130, b"Stopped.")
