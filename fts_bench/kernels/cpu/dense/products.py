"""Dense matrix products on a CPU.

A tile of the result stays in registers while it sums. The left factor is read where it lies, one
number at a time, so its layout does not matter. The right one is copied into panels that fit L2.
Each sum runs in order, so no bit depends on the tiles, the blocks or the processor.
"""

import threading
from array import array
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from fts_bench.kernels.cpu import simd
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LANES,
    LINE,
    WIDE,
    emit,
    inlined,
    intrinsic,
    kernel,
    load_float,
    load_part,
    load_word,
    prefetch,
    store,
    transpose,
    zeros,
)

# 24 of AVX-512's 32 registers, or 12 of AVX2's 16.
ROWS, LINES = (8, 3) if WIDE else (6, 1)
PANEL = LINES * LANES  # columns
_BLOCK = 72 * 1024  # floats of the right factor that are packed at once
_LEAST_DEPTH = 128  # of a block. Each further block reads and writes the result again.
_I64, _F32 = ir.IntType(64), ir.FloatType()
_local = threading.local()
Strided = tuple[int, int, int]  # a matrix's address and strides, as PyTorch counts them


class Matrix(NamedTuple):
    address: int
    down: int  # bytes from row to row
    across: int


def scratch() -> int:
    """The address of this thread's room for packing."""
    if not hasattr(_local, "room"):
        _local.room = torch.empty(_BLOCK, dtype=torch.float32, device="cpu")
        _local.address = _local.room.data_ptr()
    return _local.address


@intrinsic(prefer_literal=True)
def _tile(
    _: Any, lines: Any, out: Any, start: Any, left: Any, right: Any, shape: Any, ahead: Any
) -> Any:
    """out = start + left · right, for up to `ROWS` rows and `lines` vectors.

    It is written in LLVM's terms, as Numba would take seconds over the same unrolled loops. Spare
    rows repeat the last. At each depth it prefetches a line from `ahead`, an address and a stride.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, start, left, right, (rows, columns, depth), ahead = (
            cgutils.unpack_tuple(builder, value) for value in values[1:]
        )
        across = range(lines.literal_value)
        last = builder.sub(rows, _I64(1))
        down = [
            builder.select(builder.icmp_signed("<", _I64(row), last), _I64(row), last)
            for row in range(ROWS)
        ]

        def at(address: Any, count: Any, stride: Any, line: int = 0) -> Any:
            return builder.add(builder.add(address, builder.mul(count, stride)), _I64(line * LINE))

        def read(address: Any, kind: Any) -> Any:
            return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)

        def part(action: str, matrix: Any, row: int, line: int, *value: Any) -> Any:
            lanes = builder.sub(columns, _I64(line * LANES)) if line == across[-1] else _I64(LANES)
            address = at(matrix[0], down[row], matrix[1], line)
            if action == "load":
                return emit.load_part(builder, address, lanes)
            return emit.store_part(builder, address, value[0], lanes)

        vector = simd.FLOATS.llvm
        sums = {
            (row, line): cgutils.alloca_once_value(builder, ir.Constant(vector, None))
            for row in range(ROWS)
            for line in across
        }
        with builder.if_then(builder.icmp_signed("!=", start[0], _I64(0))):
            for place, total in sums.items():
                builder.store(part("load", start, *place), total)
        firsts = [emit.opaque(builder, at(left[0], row, left[1])) for row in down]
        with cgutils.for_range(builder, depth) as loop:
            emit.prefetch(builder, at(ahead[0], loop.index, ahead[1]))
            factors = [read(at(right[0], loop.index, right[1], line), vector) for line in across]
            offset = emit.opaque(builder, builder.mul(loop.index, left[2]))
            for row, first in enumerate(firsts):
                number = read(builder.add(first, offset), _F32)
                number = emit.spread(builder, number)
                for line, factor in enumerate(factors):
                    total = builder.load(sums[row, line])
                    total = emit.call_math(builder, "fmuladd", number, factor, total)
                    builder.store(total, sums[row, line])
                emit.in_order(builder, [builder.load(sums[row, line]) for line in across])
        for place, total in sums.items():
            part("store", out, *place, builder.load(total))

    return types.none(lines, out, start, left, right, shape, ahead), build


@inlined
def part_of(matrix: Matrix, row: int, column: int) -> Matrix:
    address = matrix.address + row * matrix.down + column * matrix.across
    return Matrix(address, matrix.down, matrix.across)


@inlined
def turned(matrix: Matrix) -> Matrix:
    return Matrix(matrix.address, matrix.across, matrix.down)


@kernel
def _pack(source: Matrix, depth: int, columns: int, target: int) -> None:
    """Into panels of `depth` rows of `PANEL` columns, with zeros up to a whole line."""
    if source.across == 4:  # in the order of memory, from which it may well have to come
        ahead = (AHEAD // max(source.down, LINE) + 1) * source.down
        for row in range(depth):
            first = source.address + row * source.down
            for panel in range(0, columns, PANEL):
                place = target + 4 * (panel * depth + PANEL * row)
                for line in range(LINES):
                    column = panel + line * LANES
                    prefetch(first + 4 * column + ahead)
                    store(place + line * LINE, load_part(first + 4 * column, columns - column))
        return
    for column in range(0, columns, LANES):
        place = target + 4 * (column // PANEL * PANEL * depth + column % PANEL)
        first, lanes, done = source.address + column * source.across, columns - column, 0
        if source.down == 4 and lanes >= LANES:
            done = depth - depth % LANES
            for row in range(0, done, LANES):
                transpose(first + 4 * row, source.across, place + 4 * PANEL * row, 4 * PANEL)
        for row in range(done, depth):
            store(place + 4 * PANEL * row, zeros())
        for lane in range(min(lanes, LANES)):
            for row in range(done, depth):
                number = load_float(first + row * source.down + lane * source.across)
                store(place + 4 * (PANEL * row + lane), number)


@kernel
def multiply(
    out: Matrix, start: Matrix, left: Matrix, right: Matrix, shape: tuple[int, int, int], room: int
) -> None:
    """out = start + left · right, of `shape` (rows, columns, depth). `start` may be `out`, or be
    at address 0 for none. The rows of those two are contiguous."""
    rows, columns, depth = shape
    panels = (columns + PANEL - 1) // PANEL
    blocks = (depth - 1) // max(_BLOCK // (panels * PANEL), _LEAST_DEPTH) + 1
    deep = (depth + blocks - 1) // blocks
    wide = _BLOCK // (deep * PANEL) * PANEL
    # A small factor stays in L1 as it lies.
    as_it_lies = right.across == 4 and columns % LANES == 0 and columns * depth <= 4096
    for first in range(0, columns, wide):
        width = min(wide, columns - first)
        for level in range(0, depth, deep):
            levels = min(deep, depth - level)
            if not as_it_lies:
                _pack(part_of(right, level, first), levels, width, room)
            for row in range(0, rows, ROWS):
                factor = part_of(left, row, level)
                for column in range(0, width, PANEL):
                    target = part_of(out, row, first + column)
                    begun = part_of(start, row, first + column) if start.address else start
                    begun = target if level else begun
                    panel = Matrix(room + 4 * column * levels, 4 * PANEL, 4)
                    panel = part_of(right, 0, column) if as_it_lies else panel
                    size = min(ROWS, rows - row), min(PANEL, width - column), levels
                    if left.down == 4:
                        ahead = factor.address + 2 * LINE, left.across
                    else:
                        ahead = factor.address + ROWS * left.down, 4 * ROWS
                    if LINES > 2 and size[1] > 2 * LANES:
                        _tile(3, target, begun, factor, panel, size, ahead)
                    elif LINES > 1 and size[1] > LANES:
                        _tile(2, target, begun, factor, panel, size, ahead)
                    else:
                        _tile(1, target, begun, factor, panel, size, ahead)


def described(*tensors: Tensor) -> array:
    """For `matrix_at`: each one's address, and its strides as if it had four axes."""
    words: list[int] = []
    for tensor in tensors:
        words += tensor.data_ptr(), *(0,) * (4 - tensor.dim()), *tensor.stride()
    return array("q", words)


@inlined
def matrix_at(table: int, place: int, outer: int, inner: int) -> Matrix:
    about = table + 40 * place
    skipped = outer * load_word(about + 8) + inner * load_word(about + 16)
    return Matrix(
        load_word(about) + 4 * skipped, 4 * load_word(about + 24), 4 * load_word(about + 32)
    )


@native
def _products(
    table: int, bias: int, outers: int, inners: int, rows: int, columns: int, depth: int, room: int
) -> None:
    for outer in range(outers):
        for inner in range(inners):
            out = matrix_at(table, 0, outer, inner)
            left, right = matrix_at(table, 1, outer, inner), matrix_at(table, 2, outer, inner)
            out = Matrix(out.address, out.down, 4)
            multiply(out, Matrix(bias, 0, 4), left, right, (rows, columns, depth), room)


def product(left: Tensor, right: Tensor) -> Tensor:
    """Of matrices, which may be stacked alike along up to two more axes."""
    *stack, rows, depth = left.shape
    out = left.new_empty((*stack, rows, right.shape[-1]))
    table = described(out, left, right)
    _products(table.buffer_info()[0], 0, *(1, 1, *out.shape)[-4:], depth, scratch())
    return out


def product_into(
    out: Tensor, left: Strided, right: Strided, shape: tuple[int, ...], bias: Tensor | None = None
) -> Tensor:
    """`out` and `bias` are contiguous, and `shape` is as for `multiply`."""
    words = out.data_ptr(), 0, 0, shape[1], 1, left[0], 0, 0, *left[1:], right[0], 0, 0, *right[1:]
    table, start = array("q", words), 0 if bias is None else bias.data_ptr()
    _products(table.buffer_info()[0], start, 1, 1, *shape, scratch())
    return out
