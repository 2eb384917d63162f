"""Explicit SIMD for Numba: the small language in which all CPU kernels are written.

A vector holds 16 float32 values (its lanes), which is one 64-byte cache line, so kernels count
their work in "lines". LLVM splits a vector into the host's registers: AVX-512, AVX2 or NEON.
Memory is addressed by plain integers, so that no kernel counts references or checks shapes:

    @kernel
    def double(address: int, lines: int) -> None:
        for line in range(lines):
            store(address + line * LINE, load(address + line * LINE) * 2.0)

The functions here can be called only from compiled code. `emit` is for writing more of them, and
`long_vectors` has vectors of more than 16 values.
"""
# ruff: noqa: F401

from fts_bench.kernels.cpu.simd.arithmetic import (
    abs,
    as_floats,
    as_ints,
    floor,
    fma,
    lane_numbers,
    largest,
    lowest_bit,
    mask_bits,
    spread,
    sqrt,
    to_floats,
    total,
    where,
    zeros,
)
from fts_bench.kernels.cpu.simd.atomics import atomic_add, atomic_load, compare_and_swap, pause
from fts_bench.kernels.cpu.simd.decorators import (
    entry_point,
    inlined,
    inlined_early,
    intrinsic,
    kernel,
)
from fts_bench.kernels.cpu.simd.memory import (
    AHEAD,
    call,
    load,
    load_bytes,
    load_float,
    load_part,
    load_word,
    prefetch,
    store,
    store_part,
)
from fts_bench.kernels.cpu.simd.tiles import (
    fma_tile,
    load_tile,
    prefetch_tile,
    store_tile,
    zero_tile,
    zeros_like,
)
from fts_bench.kernels.cpu.simd.transposition import transpose
from fts_bench.kernels.cpu.simd.vector_types import FLOATS, INTS, LANES, LINE, MASK, WIDE, Vec
