"""Helpers for writing Numba intrinsics on SIMD vectors.

They run while a kernel is being compiled. Each appends instructions through `builder`, LLVM's IR
builder, and takes and returns LLVM values. An address is a 64-bit integer.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from fts_bench.kernels.cpu.simd.vector_types import (
    FLOATS,
    I8,
    I32,
    I64,
    LANES,
    WIDE,
    VectorType,
)

ZEROS = ir.Constant(FLOATS.llvm, None)
_ALIGNMENT = 4  # bytes: a vector may start at any float


def targets_x86(builder: Any) -> bool:
    """Return whether the code is being compiled for an x86 processor."""
    return builder.module.triple.startswith("x86")


def call_function(builder: Any, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
    """Call one of LLVM's built-in functions by its full name."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def call_math(builder: Any, name: str, *vectors: Any) -> Any:
    """Apply one of LLVM's math functions, such as "sqrt" or "fmuladd", to vectors of floats."""
    vector_type = vectors[0].type
    return call_function(builder, f"llvm.{name}.v{vector_type.count}f32", vector_type, vectors)


def shuffle(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    """Return a vector of the chosen lanes, where b's lanes are numbered after a's."""
    indices = list(lanes)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(indices)), indices))


def lane_numbers(lanes: int = LANES) -> Any:
    """Return a vector of the integers from 0 up."""
    return ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))


def spread(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """Return a vector with `scalar` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    in_first_lane = builder.insert_element(empty, scalar, I32(0))
    return shuffle(builder, in_first_lane, in_first_lane, [0] * lanes)


def as_vector(context: Any, builder: Any, value: Any, value_type: Any, wanted: VectorType) -> Any:
    """Return a vector unchanged, or a scalar converted to `wanted`'s element type and spread."""
    if isinstance(value_type, VectorType):
        return value
    return spread(builder, context.cast(builder, value, value_type, wanted.element), wanted.lanes)


def pointer(builder: Any, address: Any, llvm_type: Any) -> Any:
    """Return an address as a pointer to `llvm_type`."""
    return builder.inttoptr(address, llvm_type.as_pointer())


def load(builder: Any, address: Any, llvm_type: Any = FLOATS.llvm) -> Any:
    """Load a vector of floats, or a value of another type."""
    return builder.load(pointer(builder, address, llvm_type), align=_ALIGNMENT)


def store(builder: Any, address: Any, value: Any) -> None:
    """Store a vector or a float."""
    builder.store(value, pointer(builder, address, value.type), align=_ALIGNMENT)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    """Return a mask of `lanes` lanes, in which the first `count` are set."""
    at_most_all = builder.select(builder.icmp_signed("<", count, I64(lanes)), count, I64(lanes))
    limit = spread(builder, builder.trunc(at_most_all, I32), lanes)
    return builder.icmp_signed("<", lane_numbers(lanes), limit)


def load_part(builder: Any, address: Any, count: Any, floats: VectorType = FLOATS) -> Any:
    """Load the first `count` lanes, and zero the rest. `count` may be negative or too large."""
    source = pointer(builder, address, floats.llvm)
    mask = _first_lanes(builder, count, floats.lanes)
    arguments = [source, I32(_ALIGNMENT), mask, ir.Constant(floats.llvm, None)]
    return call_function(builder, f"llvm.masked.load.v{floats.lanes}f32.p0", floats.llvm, arguments)


def store_part(builder: Any, address: Any, vector: Any, count: Any) -> None:
    """Store the first `count` lanes. `count` may be negative or too large."""
    if WIDE:
        _masked_store(builder, address, vector, count)
        return
    # AMD's masked stores are very slow before AVX-512, so avoid them for whole vectors.
    is_whole = builder.icmp_signed(">=", count, I64(vector.type.count))
    with builder.if_else(is_whole, likely=True) as (if_whole, if_partial):
        with if_whole:
            store(builder, address, vector)
        with if_partial:
            _masked_store(builder, address, vector, count)


def _masked_store(builder: Any, address: Any, vector: Any, count: Any) -> None:
    lanes = vector.type.count
    target = pointer(builder, address, vector.type)
    arguments = [vector, target, I32(_ALIGNMENT), _first_lanes(builder, count, lanes)]
    call_function(builder, f"llvm.masked.store.v{lanes}f32.p0", ir.VoidType(), arguments)


def prefetch(builder: Any, address: Any) -> None:
    """Start to bring a cache line into L2. Any address is safe."""
    for_reading, into_l2, as_data = I32(0), I32(2), I32(1)
    arguments = [pointer(builder, address, I8), for_reading, into_l2, as_data]
    call_function(builder, "llvm.prefetch.p0", ir.VoidType(), arguments)


def opaque(builder: Any, address: Any) -> Any:
    """Return `address` through an empty assembly block, which hides from LLVM how it was computed.

    LLVM then keeps it in one register, instead of recomputing it in each instruction that uses it.
    """
    return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [address], side_effect=False)


def in_order(builder: Any, vectors: Sequence[Any]) -> None:
    """Keep later loads from starting before `vectors` are computed.

    Otherwise LLVM moves the loads up, runs out of registers, and spills running sums to memory.
    The barrier is an empty assembly block that claims to read the vectors and to change memory.
    """
    if not targets_x86(builder):
        return
    # An operand must fit one register. Under AVX2, four lanes stand for each of a vector's two.
    lanes_by_register = [range(LANES)] if WIDE else [range(4), range(8, 12)]
    operands = []
    for vector in vectors:
        for lanes in lanes_by_register:
            operands.append(shuffle(builder, vector, vector, lanes))
    block_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    constraints = "v," * len(operands) + "~{memory}"
    builder.asm(block_type, "", constraints, operands, side_effect=True)
