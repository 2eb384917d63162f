"""A machine with little memory, or a limit on it."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import QUICK
from torch import nn

import fts_bench
from fts_bench.util import memory
from fts_bench.util.hardware import usable_cores

linux = pytest.mark.skipif(not psutil.LINUX, reason="needs ulimit")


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
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", Path("cgroup"))
    monkeypatch.setattr(memory, "_CGROUP_ROOT", Path())
    assert memory.available_memory() == 500


def test_slurms_limits_count(monkeypatch):
    held = psutil.Process().memory_info().rss // 2**20
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str(held + 200))
    assert usable_cores() == 1
    with pytest.raises(fts_bench.InputError, match=r"and 0\.[12] GB is free"):
        fts_bench.train(**QUICK | {"model": "8000-8000", "device": "cpu"})


@linux
def test_ulimit_counts():
    code = "from fts_bench.util.memory import available_memory; print(available_memory())"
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
