"""This machine's processor: its name, and how many of its cores we may use."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def processor_name() -> str:
    """Return the CPU's model name if the system reports one, and otherwise its architecture."""
    with suppress(OSError):  # on Linux, `platform.processor` gives only the architecture
        cpuinfo = Path("/proc/cpuinfo").read_text()
        if match := re.search(r"^model name\s*: (.+)", cpuinfo, re.MULTILINE):
            return match[1].strip()
    return platform.processor() or platform.machine()


def usable_cores() -> int:
    import loky  # imported late, since few commands need it

    cores = loky.cpu_count()  # which respects CPU affinity and a container's quota
    # Slurm may allot fewer cores without using either of those.
    slurm_cores = os.environ.get("SLURM_CPUS_ON_NODE")
    if slurm_cores:
        return min(cores, int(slurm_cores))
    return cores
