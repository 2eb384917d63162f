"""The products that convolutions are made of: of square blocks, and through tables of offsets.

The tables stand in for unfolded images:

    C[i, :] = Σ A[i, k] · B[k, :]

Row i of C lies at `c + c_rows[i]`, and A[i, k] at `a + a_rows[i] + a_depths[k]`, all in bytes.
Each sum is in the order of k, whatever the addresses.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fts_bench.kernels.cpu import simd
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    WIDE,
    Vec,
    emit,
    inlined,
    intrinsic,
    kernel,
    load_word,
    prefetch_tile,
    store,
    zero_tile,
    zeros,
    zeros_like,
)

BLOCK = LANES * LINE  # bytes
ROWS = 8 if WIDE else 6  # of a tile, whose sums stay in registers
_DEEPEST = 320  # terms of a sum at a time, so that B's part stays near L1
_WORD, _FLOAT, _VECTOR = ir.IntType(64), ir.FloatType(), simd.FLOATS.llvm


def _read(builder: Any, kind: Any, address: Any, offset: Any) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, offset), kind.as_pointer()), align=4)


def _write(builder: Any, address: Any, vector: Any, adding: bool) -> None:
    if adding:
        vector = builder.fadd(vector, _read(builder, _VECTOR, address, _WORD(0)))
    builder.store(vector, builder.inttoptr(address, _VECTOR.as_pointer()), align=4)


def _factor(context: Any, builder: Any, address: Any, offset: Any) -> Any:
    entry = _read(builder, _FLOAT, address, offset)
    return emit.spread(builder, entry)


def _block_product(transposed: bool) -> Any:
    """c = Σ a · b over `blocks` adjacent blocks of each, or c += Σ aᵀ · b."""
    down, along = (4, LINE) if transposed else (LINE, 4)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        c, a, b, blocks = values
        for rows in [range(LANES)] if WIDE else [range(6), range(6, 11), range(11, LANES)]:
            sums = {n: cgutils.alloca_once_value(builder, ir.Constant(_VECTOR, None)) for n in rows}
            with (
                cgutils.for_range(builder, blocks) as block,
                cgutils.for_range(builder, _WORD(LANES)) as k,
            ):
                start = builder.mul(block.index, _WORD(BLOCK))
                in_a, in_b = (
                    builder.add(start, builder.mul(k.index, _WORD(step))) for step in (along, LINE)
                )
                column = emit.opaque(builder, builder.add(a, in_a))
                line = _read(builder, _VECTOR, b, in_b)
                for row, total in sums.items():
                    terms = _factor(context, builder, column, _WORD(row * down)), line
                    value = emit.call_math(builder, "fmuladd", *terms, builder.load(total))
                    builder.store(value, total)
            for row, total in sums.items():
                _write(builder, builder.add(c, _WORD(row * LINE)), builder.load(total), transposed)

    return intrinsic(lambda _, c, a, b, blocks: (types.none(*[types.int64] * 4), build))


multiply_blocks, add_transposed_blocks = _block_product(False), _block_product(True)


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
            start = builder.add(base, _read(builder, _WORD, table, entry))
            found.append(emit.opaque(builder, start))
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
            factor = _factor(context, builder, start, values[1])
            found += [emit.call_math(builder, "fmuladd", factor, b, next(before)) for b in lines]
            if width > 1 or not WIDE:
                emit.in_order(builder, found[-width:])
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
                value = builder.extract_value(tile, row * width + line)
                _write(builder, builder.add(start, _WORD(line * LINE)), value, adding)

        with builder.if_else(add) as branches:
            for branch, adding in zip(branches, (True, False), strict=True):
                with branch:
                    for row in range(ROWS):
                        with builder.if_then(builder.icmp_signed(">", rows, _WORD(row)), True):
                            put(row, adding)

    return types.none(*[types.int64] * 3, sums, types.boolean), build


class Product(NamedTuple):
    c: int = 0
    c_rows: int = 0
    a: int = 0
    a_rows: int = 0
    a_depths: int = 0
    b: int = 0
    b_pitch: int = 0
    rows: int = 0
    depth: int = 0
    lines: int = 0  # cache lines in a row of B or C
    add: int = 0  # whether C gains the product
    # Two stretches of memory that are needed next, to be fetched little by little meanwhile:
    first: int = 0
    first_bytes: int = 0
    second: int = 0
    second_bytes: int = 0


_PRODUCT = Product()
_TWO, _THREE = (2 * ROWS, 3 * ROWS) if WIDE else (ROWS, ROWS)


@intrinsic
def multiply(_: Any, function: Any, arguments: Any) -> Any:
    """Call `product` by its address, so that it compiles once, with `Product`'s fields."""
    assert len(arguments) == len(_PRODUCT)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), arguments, strict=True)
        given = [context.cast(builder, value, kind, types.int64) for value, kind in pairs]
        place = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, given))
        kind = ir.FunctionType(ir.VoidType(), [_WORD]).as_pointer()
        builder.call(builder.inttoptr(values[0], kind), [builder.ptrtoint(place, _WORD)])

    return types.none(types.int64, arguments), build


@inlined
def clear(address: int, size: int) -> None:
    for at in range(address, address + size, LINE):
        store(at, zeros())


@inlined
def fetch(address: int, size: int) -> int:
    """Ask for a stretch of memory, and give its end."""
    end = address + size
    while address < end:
        address = prefetch_tile(address, zero_tile(2))
    return end


@kernel
def _panel(
    empty: Vec, given: int, line: int, start: int, terms: int, first_pace: int, second_pace: int
) -> None:
    """As many columns as the tile `empty` is wide, over some of the depth."""
    p, width = words(given, _PRODUCT), len(empty) // ROWS
    tiles_before = line * -(-p.rows // ROWS)
    first, second = p.first + tiles_before * first_pace, p.second + tiles_before * second_pace
    for row in range(0, p.rows, ROWS):
        first, second = fetch(first, width * first_pace), fetch(second, width * second_pace)
        starts = _row_starts(p.a, p.a_rows + 8 * row, p.rows - row)
        sums, b = zeros_like(empty), p.b + start * p.b_pitch + line * LINE
        for k in range(start, start + terms):
            sums = _add_outer(starts, load_word(p.a_depths + 8 * k), b, sums)
            b += p.b_pitch
        _put(p.c + line * LINE, p.c_rows + 8 * row, p.rows - row, sums, p.add != 0 or start > 0)


@native
def product(given: int) -> None:
    """`given` is the address of a `Product`."""
    p = words(given, _PRODUCT)
    block, shares = -(-p.depth // -(-p.depth // _DEEPEST)), -(-p.rows // ROWS) * p.lines
    paces = -(-p.first_bytes // shares), -(-p.second_bytes // shares)
    for start in range(0, p.depth, block):
        line, terms = 0, min(block, p.depth - start)
        while line < p.lines:
            if not WIDE or p.lines - line == 1:
                _panel(zero_tile(ROWS), given, line, start, terms, *paces)
                line += 1
            elif p.lines - line == 3:
                _panel(zero_tile(_THREE), given, line, start, terms, *paces)
                line += 3
            else:
                _panel(zero_tile(_TWO), given, line, start, terms, *paces)
                line += 2
        paces = 0, 0
