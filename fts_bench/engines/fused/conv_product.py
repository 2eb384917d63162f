"""The one product that convolutions are made of. Tables of offsets stand in for unfolded images.

    C[i, :] = Σ A[i, k] · B[k, :]

Row i of C lies at `c + c_rows[i]`, and A[i, k] at `a + a_rows[i] + a_depths[k]`, all in bytes.
Each sum is in the order of k, whatever the addresses.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fts_bench.engines.cpu.simd import (
    LINE,
    WIDE,
    Vec,
    intrinsic,
    kernel,
    load_word,
    zero_tile,
)
from fts_bench.engines.cpu import simd
from fts_bench.engines.fused.native import native

ROWS = 8 if WIDE else 6  # of a tile, whose sums stay in registers
_DEEPEST = 320  # terms of a sum at a time, so that B's part stays near L1
_WORD, _FLOAT, _VECTOR = ir.IntType(64), ir.FloatType(), simd.FLOATS.llvm


def _read(builder: Any, kind: Any, address: Any, offset: Any) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, offset), kind.as_pointer()), align=4)


@intrinsic
def words(_: Any, address: Any, like: Any) -> Any:
    """A tuple of whole numbers, of the same kind as `like`, from memory."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = [_read(builder, _WORD, values[0], _WORD(8 * n)) for n in range(len(like))]
        return context.make_tuple(builder, like, found)

    return like(types.int64, like), build


@intrinsic
def _row_starts(_: Any, base: Any, table: Any, rows: Any) -> Any:
    """The addresses of a tile's rows. Any that it lacks repeat the last."""
    starts = types.UniTuple(types.int64, ROWS)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, table, rows = values
        last, found = builder.mul(builder.sub(rows, _WORD(1)), _WORD(8)), []
        for row in map(_WORD, range(0, 8 * ROWS, 8)):
            entry = builder.select(builder.icmp_signed("<", row, last), row, last)
            found.append(
                simd._opaque(builder, builder.add(base, _read(builder, _WORD, table, entry)))
            )
        return context.make_tuple(builder, starts, found)

    return starts(*[types.int64] * 3), build


@intrinsic
def _add_outer(_: Any, starts: Any, offset: Any, line: Any, sums: Any) -> Any:
    """Add a column of A times a row of B to a tile, which is a tuple of its lines, row by row."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width, found = len(sums) // ROWS, []
        lines = [_read(builder, _VECTOR, values[2], _WORD(n * LINE)) for n in range(width)]
        before = iter(cgutils.unpack_tuple(builder, values[3]))
        for start in cgutils.unpack_tuple(builder, values[0]):
            entry = _read(builder, _FLOAT, start, values[1])
            factor = simd._spread(context, builder, entry, types.float32, simd.FLOATS)
            found += [simd._llvm_call(builder, "fmuladd", factor, b, next(before)) for b in lines]
        return context.make_tuple(builder, sums, found)

    return sums(starts, types.int64, types.int64, sums), build


@intrinsic
def _put(_: Any, base: Any, table: Any, rows: Any, sums: Any, add: Any) -> Any:
    """Store a tile's first rows, or add them to what is there, one by one: they may overlap."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        base, table, rows, tile, add = values
        width = len(sums) // ROWS

        def put(row: int, adding: bool) -> None:
            start = builder.add(base, _read(builder, _WORD, table, _WORD(8 * row)))
            for line in range(width):
                place = builder.add(start, _WORD(line * LINE))
                value = builder.extract_value(tile, row * width + line)
                if adding:
                    value = builder.fadd(value, _read(builder, _VECTOR, place, _WORD(0)))
                builder.store(value, builder.inttoptr(place, _VECTOR.as_pointer()), align=4)

        with builder.if_else(add) as branches:
            for branch, adding in zip(branches, (True, False), strict=True):
                with branch:
                    for row in range(ROWS):
                        with builder.if_then(builder.icmp_signed(">", rows, _WORD(row)), True):
                            put(row, adding)

    return types.none(*[types.int64] * 3, sums, types.boolean), build


@kernel
def _panel(
    empty: Vec,
    c: int,
    c_rows: int,
    a: int,
    a_rows: int,
    a_depths: int,
    b: int,
    b_pitch: int,
    rows: int,
    depth: int,
    add: bool,
) -> None:
    """As many columns as the tile `empty` is wide."""
    for row in range(0, rows, ROWS):
        starts, sums, line = _row_starts(a, a_rows + 8 * row, rows - row), simd.zeros_like(empty), b
        for k in range(depth):
            sums = _add_outer(starts, load_word(a_depths + 8 * k), line, sums)
            line += b_pitch
        _put(c, c_rows + 8 * row, rows - row, sums, add)


_TWO, _THREE = (2 * ROWS, 3 * ROWS) if WIDE else (ROWS, ROWS)


@native
def product(
    c: int,
    c_rows: int,
    a: int,
    a_rows: int,
    a_depths: int,
    b: int,
    b_pitch: int,
    rows: int,
    depth: int,
    lines: int,
    add: int,
) -> None:
    """B and C are `lines` cache lines wide. With `add`, C gains the product."""
    block = depth if depth <= _DEEPEST else -(-depth // -(-depth // _DEEPEST))
    for first in range(0, depth, block):
        line, terms, adding = 0, min(block, depth - first), add != 0 or first > 0
        while line < lines:
            left, at = lines - line, line * LINE
            given = (
                c + at,
                c_rows,
                a,
                a_rows,
                a_depths + 8 * first,
                b + first * b_pitch + at,
                b_pitch,
                rows,
                terms,
                adding,
            )
            if not WIDE or left == 1:
                _panel(zero_tile(ROWS), *given)
                line += 1
            elif left == 3:
                _panel(zero_tile(_THREE), *given)
                line += 3
            else:
                _panel(zero_tile(_TWO), *given)
                line += 2
