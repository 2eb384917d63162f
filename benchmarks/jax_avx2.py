"""Keep JAX's matrix products to AVX2, for `--isa avx2`.

`--xla_cpu_max_isa` restricts only the code that XLA generates. Matrix products go to YNNPACK, a
library inside jaxlib, which asks the processor what it supports and has no setting. It keeps the
answer in a variable. Clearing AVX-512 there makes it pick the kernels that it uses on an AVX2 chip.
"""

import ctypes
import importlib.util
import os
import re
import subprocess
from pathlib import Path

# Holds what `find_symbols` returned. Searching takes a second, which must not count as JAX's time.
SYMBOLS_VARIABLE = "BENCHMARK_YNNPACK_SYMBOLS"

_LIBRARY = "libjax_common.so"
_FUNCTION = "_ZN3ynn24get_supported_arch_flagsEv"  # ynn::get_supported_arch_flags()
_FLAGS = "_ZZN3ynn24get_supported_arch_flagsEvE5flags"  # its static variable
_UP_TO_AVX2 = 0x7F  # the flags for SSE2, SSSE3, SSE4.1, AVX, F16C, AVX2 and FMA


def find_symbols() -> str:
    """Return the offsets of YNNPACK's function and variable in jaxlib, or "" without JAX."""
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        return ""
    library = Path(jaxlib.origin).with_name(_LIBRARY)
    table = subprocess.check_output(["nm", "--no-sort", library], text=True)
    offsets = []
    for symbol in (_FUNCTION, _FLAGS):
        found = re.search(rf"^(\w+) \w {symbol}$", table, re.MULTILINE)
        if found is None:
            raise SystemExit(f"This JAX cannot be restricted to AVX2: {library} has no {symbol}.")
        offsets.append(found[1])
    return " ".join(offsets)


def restrict_if_asked() -> None:
    """Under `--isa avx2`, hide AVX-512 from YNNPACK in this process. Import JAX first."""
    if not os.environ.get(SYMBOLS_VARIABLE):
        return
    function, flags = (int(offset, 16) for offset in os.environ[SYMBOLS_VARIABLE].split())
    mappings = Path("/proc/self/maps").read_text().splitlines()
    first_mapping = next(line for line in mappings if line.endswith(_LIBRARY))
    start = int(first_mapping.split("-")[0], 16)
    supported = ctypes.CFUNCTYPE(ctypes.c_uint64)(start + function)()  # also sets the variable
    ctypes.c_uint64.from_address(start + flags).value = supported & _UP_TO_AVX2
