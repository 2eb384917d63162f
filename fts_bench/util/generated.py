"""Turns Python source that we generated, such as an activation's kernel, into a module."""

import linecache
import sys
from types import ModuleType

from fts_bench.util.digests import digest


def generated_module(source: str) -> ModuleType:
    """Execute the source and return it as a module. The same source gives the same module.

    The module exists only in memory, so there is no file to be damaged or to fail to write.
    """
    name = f"fts_bench_generated_{digest(source)}"
    if name not in sys.modules:
        module = ModuleType(name)
        file = f"{name}.py"
        # Triton reads a kernel's source through `linecache`, which never drops an entry whose
        # modification time is None.
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        exec(compile(source, file, "exec"), vars(module))
        sys.modules[name] = module
    return sys.modules[name]
