"""What this machine's processor is called."""

import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def processor_name() -> str:
    """Its model where the system tells it, and else its architecture."""
    with suppress(OSError):  # on Linux, `platform.processor` gives only the architecture
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1].strip()
    return platform.processor() or platform.machine()
