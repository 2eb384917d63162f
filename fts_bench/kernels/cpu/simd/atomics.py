"""Atomic operations on 64-bit integers, by which threads inside Numba kernels share out work."""

from typing import Any

from llvmlite import ir
from numba import types

from fts_bench.kernels.cpu.simd import emit
from fts_bench.kernels.cpu.simd.decorators import typed_intrinsic
from fts_bench.kernels.cpu.simd.vector_types import I64


@typed_intrinsic(types.int64(types.int64))
def atomic_load(builder: Any, address: Any) -> Any:
    """Load an integer that other threads may be changing."""
    return builder.load_atomic(emit.pointer(builder, address, I64), "acquire", align=8)


@typed_intrinsic(types.none(types.int64, types.int64))
def atomic_add(builder: Any, address: Any, amount: Any) -> None:
    """Add to an integer. A thread that loads the sum also sees this thread's earlier writes."""
    builder.atomic_rmw("add", emit.pointer(builder, address, I64), amount, "release")


@typed_intrinsic(types.boolean(types.int64, types.int64, types.int64))
def compare_and_swap(builder: Any, address: Any, expected: Any, new: Any) -> Any:
    """Store `new` if the integer still equals `expected`, and return whether it did."""
    old_and_success = builder.cmpxchg(emit.pointer(builder, address, I64), expected, new, "acquire")
    return builder.extract_value(old_and_success, 1)


@typed_intrinsic(types.none())
def pause(builder: Any) -> None:
    """Tell the processor that this thread is waiting, so that it favours the core's other one."""
    if emit.targets_x86(builder):
        emit.call_function(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
