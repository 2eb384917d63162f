"""The name of this machine's processor."""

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
