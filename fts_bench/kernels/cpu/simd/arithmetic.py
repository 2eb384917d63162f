"""Arithmetic on SIMD vectors inside Numba kernels: Python's operators, and a few functions.

Everything works lane by lane, except `total`, `largest` and `mask_bits`. Where a scalar is mixed
with vectors, it stands for a vector with that value in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from fts_bench.kernels.cpu.simd import emit
from fts_bench.kernels.cpu.simd.decorators import generic_intrinsic, intrinsic, typed_intrinsic
from fts_bench.kernels.cpu.simd.vector_types import (
    F32,
    FLOATS,
    I1,
    I32,
    INTS,
    LANES,
    MASK,
    VectorType,
)

# For each operator, the IR builder's method for floats, and that for integers and masks.
_FLOAT_INSTRUCTIONS = {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}
_INTEGER_INSTRUCTIONS = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.and_: "and_",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.rshift: "ashr",
}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def _emit_operator(builder: Any, op: Any, vector_type: VectorType, a: Any, b: Any) -> Any:
    holds_floats = vector_type.element == types.float32
    if op not in _COMPARISONS:
        instructions = _FLOAT_INSTRUCTIONS if holds_floats else _INTEGER_INSTRUCTIONS
        return getattr(builder, instructions[op])(a, b)
    if not holds_floats:
        return builder.icmp_signed(_COMPARISONS[op], a, b)
    # As in Python, != is the only comparison that is true for a NaN.
    if op is operator.ne:
        return builder.fcmp_unordered("!=", a, b)
    return builder.fcmp_ordered(_COMPARISONS[op], a, b)


def _register_operator(op: Any) -> None:
    """Teach Numba a binary operator for two vectors, or for a vector and a scalar."""

    def result_type(a: Any, b: Any) -> VectorType | None:
        vector_type = a if isinstance(a, VectorType) else b
        if not isinstance(vector_type, VectorType):
            return None  # two scalars, which Numba handles itself
        return VectorType(types.boolean, vector_type.lanes) if op in _COMPARISONS else vector_type

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a_type, b_type = signature.args
        vector_type = a_type if isinstance(a_type, VectorType) else b_type
        a = emit.as_vector(context, builder, values[0], a_type, vector_type)
        b = emit.as_vector(context, builder, values[1], b_type, vector_type)
        return _emit_operator(builder, op, vector_type, a, b)

    type_callable(op)(lambda typing_context: result_type)
    lower_builtin(op, VectorType, VectorType)(codegen)
    lower_builtin(op, VectorType, types.Number)(codegen)
    lower_builtin(op, types.Number, VectorType)(codegen)


for _op in _FLOAT_INSTRUCTIONS | _INTEGER_INSTRUCTIONS | _COMPARISONS:
    _register_operator(_op)


def _elementwise(result_element: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator for an intrinsic that maps a vector of any length to one as long."""

    def signature_for(vector_type: VectorType) -> Any:
        result_type = VectorType(result_element, vector_type.lanes)
        return result_type(vector_type)

    return generic_intrinsic(signature_for)


@typed_intrinsic(FLOATS())
def zeros(builder: Any) -> Any:
    """Return a vector of zeros."""
    return emit.ZEROS


@typed_intrinsic(INTS())
def lane_numbers(builder: Any) -> Any:
    """Return the integers 0 to 15."""
    return emit.lane_numbers()


@typed_intrinsic(FLOATS(types.float32))
def spread(builder: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return emit.spread(builder, scalar)


@_elementwise(types.float32)
def abs(builder: Any, x: Any) -> Any:
    return emit.call_math(builder, "fabs", x)


@_elementwise(types.float32)
def sqrt(builder: Any, x: Any) -> Any:
    return emit.call_math(builder, "sqrt", x)


@_elementwise(types.float32)
def floor(builder: Any, x: Any) -> Any:
    return emit.call_math(builder, "floor", x)


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a · b + c, fused where the processor can. At least one must be a vector."""
    floats = next(operand for operand in (a, b, c) if isinstance(operand, VectorType))

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            emit.as_vector(context, builder, value, value_type, floats)
            for value, value_type in zip(values, signature.args, strict=True)
        ]
        return emit.call_math(builder, "fmuladd", *operands)

    return floats(a, b, c), codegen


@intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two values in each lane, like `torch.where`."""
    floats = VectorType(types.float32, mask.lanes)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        true_vector = emit.as_vector(context, builder, values[1], if_true, floats)
        false_vector = emit.as_vector(context, builder, values[2], if_false, floats)
        return builder.select(values[0], true_vector, false_vector)

    return floats(mask, if_true, if_false), codegen


@_elementwise(types.float32)
def to_floats(builder: Any, integers: Any) -> Any:
    """Convert integers to the nearest floats."""
    return builder.sitofp(integers, ir.VectorType(F32, integers.type.count))


@_elementwise(types.float32)
def as_floats(builder: Any, integers: Any) -> Any:
    """Reinterpret the bits of integers as floats."""
    return builder.bitcast(integers, ir.VectorType(F32, integers.type.count))


@_elementwise(types.int32)
def as_ints(builder: Any, floats: Any) -> Any:
    """Reinterpret the bits of floats as integers."""
    return builder.bitcast(floats, ir.VectorType(I32, floats.type.count))


@typed_intrinsic(types.uint16(MASK))
def mask_bits(builder: Any, mask: Any) -> Any:
    """Pack a mask into 16 bits, with lane 0 as the lowest."""
    return builder.bitcast(mask, ir.IntType(LANES))


@typed_intrinsic(types.int64(types.int64))
def lowest_bit(builder: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of an integer, which must not be 0."""
    zero_is_undefined = I1(1)
    return builder.cttz(bits, zero_is_undefined)


def _reduce_lanes(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine each lane with the one 8 away, then 4, 2 and 1, so that all end with the result."""
    for distance in (8, 4, 2, 1):
        partners = emit.shuffle(builder, x, x, [lane ^ distance for lane in range(LANES)])
        x = combine(x, partners)
    return x


@typed_intrinsic(FLOATS(FLOATS))
def total(builder: Any, x: Any) -> Any:
    """Return the sum of the lanes, in every lane."""
    return _reduce_lanes(builder, x, builder.fadd)


@typed_intrinsic(FLOATS(FLOATS))
def largest(builder: Any, x: Any) -> Any:
    """Return the maximum of the lanes, in every lane."""

    def larger(a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return _reduce_lanes(builder, x, larger)
