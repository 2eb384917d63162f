"""The innermost step of every dense matrix product on a CPU, in linear layers and convolutions.

A product `left @ right` is computed a few rows and a few SIMD vectors of columns at a time, so
that the running sums stay in registers. Every caller has this form:

    sums = zero_sums(left_rows, like)
    for k in range(depth):
        sums = add_outer_product(sums, left_rows, <offset of column k>, <row k of right>)
    store_sums(out_rows, sums, columns)

Callers differ only in how they find rows and columns: by strides, or in tables of offsets.

A "tile" is a tuple of vectors that holds adjacent values of one row, and `like` is any tile of the
wanted width. `sums` is a tuple with one tile for each row. A tuple's length is part of its type,
so each size compiles to its own fully unrolled code. The functions here are Numba intrinsics, which
emit LLVM instructions directly, because Numba cannot build a tuple in a loop.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fts_bench.kernels.cpu.dense.addresses import WORD_BYTES
from fts_bench.kernels.cpu.simd import LANES, LINE, WIDE, emit, intrinsic
from fts_bench.kernels.cpu.simd.decorators import typed_intrinsic
from fts_bench.kernels.cpu.simd.vector_types import F32, I64

# The most sums that leave registers for the operands: 24 of AVX-512's 32, or 12 of AVX2's 16,
# where each vector takes two.
TILE_ROWS = 8 if WIDE else 6
MAX_TILE_VECTORS = 3 if WIDE else 1

_ROW_ADDRESSES = types.UniTuple(types.int64, TILE_ROWS)


@typed_intrinsic(_ROW_ADDRESSES(types.int64, types.int64, types.int64))
def strided_rows(builder: Any, first: Any, stride: Any, count: Any) -> Any:
    """Returns the addresses of `TILE_ROWS` rows that lie `stride` bytes apart.

    If only `count` rows exist, the last one is repeated.
    """
    addresses = []
    for row in _row_numbers(builder, count):
        address = builder.add(first, builder.mul(row, stride))
        addresses.append(emit.opaque(builder, address))
    return cgutils.pack_array(builder, addresses)


@typed_intrinsic(_ROW_ADDRESSES(types.int64, types.int64, types.int64))
def indexed_rows(builder: Any, base: Any, offsets: Any, count: Any) -> Any:
    """Returns the addresses `base + offsets[row]` of `TILE_ROWS` rows, from a table of int64.

    If only `count` rows exist, the last one is repeated.
    """
    addresses = []
    for row in _row_numbers(builder, count):
        entry = builder.add(offsets, builder.mul(row, I64(WORD_BYTES)))
        address = builder.add(base, emit.load(builder, entry, I64))
        addresses.append(emit.opaque(builder, address))
    return cgutils.pack_array(builder, addresses)


@intrinsic
def shifted_rows(typing_context: Any, offsets: Any, base: Any) -> Any:
    """Returns the address `base + offset` for each of a tuple of offsets."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offsets, base = arguments
        addresses = [builder.add(base, offset) for offset in cgutils.unpack_tuple(builder, offsets)]
        return cgutils.pack_array(builder, addresses)

    return offsets(offsets, types.int64), codegen


@intrinsic
def zero_sums(typing_context: Any, rows: Any, like: Any) -> Any:
    """Returns a tile of zeros for each of the rows."""
    sums_type = types.UniTuple(like, len(rows))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(sums_type), None)

    return sums_type(rows, like), codegen


@intrinsic
def load_sums(typing_context: Any, rows: Any, like: Any, columns: Any) -> Any:
    """Returns the first `columns` values at each of the addresses in `rows`, padded with zeros."""
    sums_type = types.UniTuple(like, len(rows))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, _like, columns = arguments
        tiles = []
        for row in cgutils.unpack_tuple(builder, rows):
            parts = _vectors_of_row(builder, row, len(like), columns)
            vectors = [emit.load_part(builder, address, lanes) for address, lanes in parts]
            tiles.append(cgutils.pack_array(builder, vectors))
        return cgutils.pack_array(builder, tiles)

    return sums_type(rows, like, types.int64), codegen


@intrinsic
def add_outer_product(
    typing_context: Any, sums: Any, left_rows: Any, offset: Any, right_tile: Any
) -> Any:
    """Returns `sums[row] + left[row] * right_tile` for each row.

    `left[row]` is the float at the address `left_rows[row] + offset`.
    """
    # LLVM would broadcast every row's float up front, and run out of registers. It needs no
    # restraint for one AVX-512 vector, where the multiply-add itself reads and broadcasts it.
    keep_order = len(right_tile) > 1 or not WIDE

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, left_rows, offset, right_tile = arguments
        right_vectors = cgutils.unpack_tuple(builder, right_tile)
        tiles = []
        for row, address in enumerate(cgutils.unpack_tuple(builder, left_rows)):
            left = emit.spread(builder, emit.load(builder, builder.add(address, offset), F32))
            vectors = []
            for index, right in enumerate(right_vectors):
                total = builder.extract_value(sums, [row, index])
                vectors.append(emit.call_math(builder, "fmuladd", left, right, total))
            if keep_order:
                emit.in_order(builder, vectors)
            tiles.append(cgutils.pack_array(builder, vectors))
        return cgutils.pack_array(builder, tiles)

    return sums(sums, left_rows, types.int64, right_tile), codegen


@intrinsic
def store_sums(typing_context: Any, rows: Any, sums: Any, columns: Any) -> Any:
    """Writes the first `columns` values of each tile to its address in `rows`."""
    width = len(sums.dtype)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, sums, columns = arguments
        for row, start in enumerate(cgutils.unpack_tuple(builder, rows)):
            parts = _vectors_of_row(builder, start, width, columns)
            for index, (address, lanes) in enumerate(parts):
                total = builder.extract_value(sums, [row, index])
                emit.store_part(builder, address, total, lanes)

    return types.none(rows, sums, types.int64), codegen


@intrinsic
def accumulate_sums(typing_context: Any, rows: Any, sums: Any, count: Any) -> Any:
    """Adds the first `count` tiles to memory at their addresses in `rows`, which may overlap."""
    width = len(sums.dtype)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, sums, count = arguments
        for row, start in enumerate(cgutils.unpack_tuple(builder, rows)):
            with builder.if_then(builder.icmp_signed("<", I64(row), count), likely=True):
                for index in range(width):
                    address = builder.add(start, I64(index * LINE))
                    before = emit.load(builder, address)
                    total = builder.fadd(builder.extract_value(sums, [row, index]), before)
                    emit.store(builder, address, total)

    return types.none(rows, sums, types.int64), codegen


def _row_numbers(builder: Any, count: Any) -> Iterator[Any]:
    """Yields `min(row, count - 1)` for each of the `TILE_ROWS` rows.

    Computing the last row several times saves compiling a kernel for each number of rows.
    """
    last = builder.sub(count, I64(1))
    for row in map(I64, range(TILE_ROWS)):
        yield builder.select(builder.icmp_signed("<", row, last), row, last)


def _vectors_of_row(
    builder: Any, start: Any, width: int, columns: Any
) -> Iterator[tuple[Any, Any]]:
    """Yields each vector's address and its number of lanes in use. Only the last can be partial."""
    for index in range(width):
        address = builder.add(start, I64(index * LINE))
        if index < width - 1:
            yield address, I64(LANES)
        else:
            yield address, builder.sub(columns, I64(index * LANES))
