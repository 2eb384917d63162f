"""Run source that we generated from an activation's program."""

import linecache
import sys
from types import ModuleType

from fts_bench.util.digests import digest


def generated_module(source: str) -> ModuleType:
    """It lives in memory alone, so no file can be damaged or fail to be written."""
    name = f"fts_bench_generated_{digest(source)}"
    if name not in sys.modules:
        module, file = ModuleType(name), f"{name}.py"
        # Triton reads a kernel's source back. With no time of change, the entry is never dropped.
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        exec(compile(source, file, "exec"), vars(module))
        sys.modules[name] = module
    return sys.modules[name]
