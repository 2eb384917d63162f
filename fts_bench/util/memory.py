"""How much memory this process may still use, and the errors for when that is not enough."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from fts_bench.util.errors import InputError, summary

# Linux limits a container's or a job's memory through control groups (cgroups).
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupFiles(NamedTuple):
    """Where one version of cgroups keeps a group's memory figures."""

    folder: str  # below _CGROUP_ROOT
    limit: str
    usage: str
    file_cache_entries: tuple[str, ...]  # in memory.stat


_CGROUP_V1 = _CgroupFiles(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_CGROUP_V2 = _CgroupFiles("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def available_memory() -> int:
    """Return the bytes left under the tightest limit of the host, cgroups, Slurm and ulimit."""
    bytes_left = [
        psutil.virtual_memory().available,
        *_left_in_cgroups(),
        *_left_in_slurm_job(),
        *_left_under_ulimit(),
    ]
    return max(0, min(bytes_left))


def require_memory(needed: float, what: str, remedy: str, free: float | None = None) -> None:
    """Raise InputError if `what` needs more bytes than are free, by default on the host."""
    if free is None:
        free = available_memory()
    if needed > free:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {remedy}"
        )


@contextmanager
def gpu_memory_errors() -> Iterator[None]:
    """Turn a GPU's out-of-memory error into MemoryError, on which the trainer halves its job."""
    try:
        yield
    except RuntimeError as error:
        # The CUDA driver and Triton have no exception class for it, so go by the message.
        if "out of memory" not in str(error):
            raise
        raise MemoryError(summary(error)) from None


def _left_in_cgroups() -> Iterator[int]:
    """Yield the bytes left in this process's cgroup and in each one above it, if it has a limit."""
    if not _CGROUP_MEMBERSHIP.exists():
        return
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == "memory":
            files = _CGROUP_V1
        elif controllers == "":
            files = _CGROUP_V2
        else:
            continue
        innermost = Path(path.lstrip("/"))
        for group in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # it is not mounted here, or its limit is "max"
                yield _left_in_cgroup(_CGROUP_ROOT / files.folder / group, files)


def _left_in_cgroup(folder: Path, files: _CgroupFiles) -> int:
    limit = int((folder / files.limit).read_text())
    usage = int((folder / files.usage).read_text())
    # Cached files count as used, but the kernel drops them when memory runs short.
    for line in (folder / "memory.stat").read_text().splitlines():
        name, size = line.split()
        if name in files.file_cache_entries:
            usage -= int(size)
    return limit - usage


def _left_in_slurm_job() -> Iterator[int]:
    """Yield the bytes left in a Slurm job. Slurm may enforce its limit without a cgroup."""

    def setting(name: str) -> int:
        return int(os.environ.get(name) or 0)

    mebibytes = setting("SLURM_MEM_PER_NODE")
    if not mebibytes:
        mebibytes = setting("SLURM_MEM_PER_CPU") * setting("SLURM_CPUS_ON_NODE")
    if mebibytes:
        yield mebibytes * 2**20 - psutil.Process().memory_info().rss


def _left_under_ulimit() -> Iterator[int]:
    """Yield the bytes left under `ulimit -v` and `ulimit -d`, where they are set."""
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit != psutil.RLIM_INFINITY:
                yield soft_limit - used
