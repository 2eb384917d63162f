"""The memory that this process may still take, and a refusal of what would not fit."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from fts_bench.util.errors import InputError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controllers that a line of _OWN_GROUPS names, which are none in version 2: the folder,
# the limit, the use, and the part of the use that is only a cache of files.
_GROUP_FILES = {
    "": ("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def available_memory() -> int:
    """The least that the host, a container, Slurm and `ulimit` leave."""
    rooms = [psutil.virtual_memory().available, *_in_groups(), *_in_slurm(), *_under_ulimit()]
    return max(0, min(rooms))


def require_memory(needed: float, what: str, remedy: str, free: float | None = None) -> None:
    free = available_memory() if free is None else free
    if needed > free:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {remedy}"
        )


def _in_groups() -> Iterator[int]:
    """The limit of each control group above this process counts too."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers in _GROUP_FILES:
            mount, limit, use, cached = _GROUP_FILES[controllers]
            own = Path(path.lstrip("/"))
            for group in (_GROUPS / mount / part for part in (own, *own.parents)):
                with suppress(OSError, ValueError):  # not mounted here, or "max"
                    room = int((group / limit).read_text()) - int((group / use).read_text())
                    counts = map(str.split, (group / "memory.stat").read_text().splitlines())
                    yield room + sum(int(size) for name, size in counts if name in cached)


def _in_slurm() -> Iterator[int]:
    """Slurm may enforce its limit by watching the job, with no control group."""
    node, each, cores = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if mebibytes := node or each * cores:
        yield mebibytes * 2**20 - psutil.Process().memory_info().rss


def _under_ulimit() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken
