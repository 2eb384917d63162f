"""Vectors that span eight registers, for kernels that do much arithmetic on each value.

In a formula such as Mish, nearly every instruction waits for the result of the one before it. On a
long vector, LLVM emits each instruction once for each register. Those copies are independent, so
the processor overlaps them. Each lane's result is the same as in an ordinary vector.

The names here replace those of the same name in `simd`. Its operators, and its functions that work
lane by lane, take either length.
"""

from typing import Any

from llvmlite import ir
from numba import types

from fts_bench.kernels.cpu.simd import emit
from fts_bench.kernels.cpu.simd.decorators import typed_intrinsic
from fts_bench.kernels.cpu.simd.vector_types import HAS_AVX2, WIDE, VectorType

if WIDE:
    _LANES_IN_REGISTER = 16
elif HAS_AVX2:
    _LANES_IN_REGISTER = 8
else:  # NEON or SSE
    _LANES_IN_REGISTER = 4
LANES = 8 * _LANES_IN_REGISTER

_FLOATS = VectorType(types.float32, LANES)
_ADDRESS = types.int64


@typed_intrinsic(_FLOATS())
def zeros(builder: Any) -> Any:
    """Return a long vector of zeros."""
    return ir.Constant(_FLOATS.llvm, None)


@typed_intrinsic(_FLOATS(types.float32))
def spread(builder: Any, scalar: Any) -> Any:
    """Return a long vector with `scalar` in every lane."""
    return emit.spread(builder, scalar, LANES)


@typed_intrinsic(_FLOATS(_ADDRESS, types.int64))
def load_part(builder: Any, address: Any, count: Any) -> Any:
    """Load up to `count` floats, and zero the other lanes. No memory after them is touched."""
    return emit.load_part(builder, address, count, _FLOATS)


@typed_intrinsic(types.none(_ADDRESS, _FLOATS, types.int64))
def store_part(builder: Any, address: Any, vector: Any, count: Any) -> None:
    """Store up to `count` lanes of a long vector. No memory after them is touched."""
    emit.store_part(builder, address, vector, count)
