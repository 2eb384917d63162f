"""Tiles: a few adjacent SIMD vectors that a Numba kernel keeps in registers and treats as one.

A tile is a tuple of vectors, because LLVM would pad one long vector to a power of two and spill it
to memory. The tuple's length is part of its type. So the functions that must know the length take
a tile called `like`, whose values they ignore.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fts_bench.kernels.cpu.simd import emit
from fts_bench.kernels.cpu.simd.decorators import intrinsic
from fts_bench.kernels.cpu.simd.vector_types import FLOATS, I32, I64, LINE


def _emit_zeros(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return ir.Constant(context.get_value_type(signature.return_type), None)


@intrinsic(prefer_literal=True)
def zero_tile(typing_context: Any, length: Any) -> Any:
    """Return a tile of `length` zero vectors. `length` must be a compile-time constant."""
    tile_type = types.UniTuple(FLOATS, length.literal_value)
    return tile_type(length), _emit_zeros


@intrinsic
def zeros_like(typing_context: Any, like: Any) -> Any:
    """Return a tile of zeros that is as long as `like`."""
    return like(like), _emit_zeros


def _vector_pointers(builder: Any, address: Any, count: int) -> list[Any]:
    # Without `opaque`, each multiply-add would use base-plus-index addressing, which is slower.
    first = emit.pointer(builder, emit.opaque(builder, address), FLOATS.llvm)
    return [builder.gep(first, [I32(index)]) for index in range(count)]


@intrinsic
def load_tile(typing_context: Any, address: Any, like: Any) -> Any:
    """Load a tile that is as long as `like`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = _vector_pointers(builder, values[0], len(like))
        vectors = [builder.load(pointer, align=4) for pointer in pointers]
        return context.make_tuple(builder, like, vectors)

    return like(types.int64, like), codegen


@intrinsic
def store_tile(typing_context: Any, address: Any, tile: Any) -> Any:
    """Store a tile's vectors one after another."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = _vector_pointers(builder, values[0], len(tile))
        vectors = cgutils.unpack_tuple(builder, values[1])
        for vector, pointer in zip(vectors, pointers, strict=True):
            builder.store(vector, pointer, align=4)

    return types.none(types.int64, tile), codegen


@intrinsic
def fma_tile(typing_context: Any, factor: Any, tile: Any, addend: Any) -> Any:
    """Return factor · tile + addend, where `factor` is a scalar or one vector."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor_vector = emit.as_vector(context, builder, values[0], factor, FLOATS)
        tile_vectors = cgutils.unpack_tuple(builder, values[1])
        addend_vectors = cgutils.unpack_tuple(builder, values[2])
        sums = [
            emit.call_math(builder, "fmuladd", factor_vector, tile_vector, addend_vector)
            for tile_vector, addend_vector in zip(tile_vectors, addend_vectors, strict=True)
        ]
        return context.make_tuple(builder, tile, sums)

    return tile(factor, tile, addend), codegen


@intrinsic
def prefetch_tile(typing_context: Any, address: Any, like: Any) -> Any:
    """Prefetch one cache line for each vector of `like`, and return the address after them."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = values[0]
        for index in range(len(like)):
            emit.prefetch(builder, builder.add(start, I64(index * LINE)))
        # Without `opaque`, LLVM would unroll the caller's loop, which mostly runs only once.
        return emit.opaque(builder, builder.add(start, I64(len(like) * LINE)))

    return types.int64(types.int64, like), codegen
