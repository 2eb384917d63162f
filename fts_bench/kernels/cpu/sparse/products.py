"""Sparse times dense, the one product that the whole step is made of.

Each row of the result is a sum of rows of the dense factor, over the nonzero entries of a row of
the sparse one. Those entries are found from bit masks: one 64-bit word for each 64 columns. The
sum for one tile of columns stays in registers, and the 64 dense rows that it draws on stay in L1.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    WIDE,
    Vec,
    call,
    fma_tile,
    inlined,
    kernel,
    load,
    load_float,
    load_tile,
    load_word,
    lowest_bit,
    prefetch_tile,
    store,
    store_tile,
    transpose,
    zero_tile,
    zeros_like,
)

BLOCK = 64
_ONE = np.float32(1)
_LEARNING_ROWS = 4
# An update of more weights than this waits for them. For fewer, fetching ahead only takes time.
_FAR_BYTES = 4 << 20
# The most cache lines in a tile: what fits the registers, and L1 when 64 rows are stacked.
TILE_LINES = 9 if WIDE else 7
_EIGHT_IF_WIDE = min(8, TILE_LINES)  # no code is compiled for a width that never occurs
SCRATCH_BYTES = BLOCK * TILE_LINES * LINE  # for a turned block, and for each 64 rows of sums


class Dense(NamedTuple):
    address: int
    pitch: int  # bytes from a row to the next


class Matrix(NamedTuple):
    """Rows of `pitch` bytes, or with `packed_rows`, that many rows of one tile after another."""

    address: int
    pitch: int
    packed_rows: int


class Sparse(NamedTuple):
    """Floats with their masks. Swapping the two steps, with other masks, transposes it."""

    address: int
    row_step: int
    column_step: int
    masks: int  # words, as [block of columns, row]
    mask_rows: int


class Tiling(NamedTuple):
    """How a row is cut."""

    lines: int
    tiles: int


class Region(NamedTuple):
    """Weights to fetch from L3 while the product before them runs."""

    address: int
    lines: int


@inlined
def lines_in(floats: int) -> int:
    return (floats + LANES - 1) // LANES


@inlined
def blocks_in(count: int) -> int:
    return (count + BLOCK - 1) // BLOCK


@inlined
def _at(matrix: Dense, row: int, line: int) -> Dense:
    return Dense(matrix.address + row * matrix.pitch + line * LINE, matrix.pitch)


@kernel
def _add_tile(
    like: Vec,
    result: Dense,
    addend: Dense,
    scale: float,
    sparse: Sparse,
    rows: int,
    dense: Dense,
    ahead: Region,
) -> None:
    """result = addend + scale · sparse · dense, for one block and a tile as wide as `like`."""
    fetched, last = ahead.address, ahead.address + ahead.lines * LINE
    bytes_per_row = (ahead.lines + rows - 1) // rows * LINE
    in_place = result.address == addend.address
    for row in range(rows):
        due = min(ahead.address + (row + 1) * bytes_per_row, last)
        while fetched < due:
            fetched = prefetch_tile(fetched, like)
        bits = load_word(sparse.masks + 8 * row)
        if bits == 0 and in_place:
            continue
        entries = sparse.address + row * sparse.row_step
        total = zeros_like(like)
        while bits != 0:
            column = lowest_bit(bits)
            bits &= bits - 1
            entry = load_float(entries + column * sparse.column_step)
            total = fma_tile(entry, load_tile(dense.address + column * dense.pitch, like), total)
        before = load_tile(addend.address + row * addend.pitch, like)
        store_tile(result.address + row * result.pitch, fma_tile(scale, total, before))


@kernel
def _add_block(
    lines: int,
    result: Dense,
    addend: Dense,
    scale: float,
    sparse: Sparse,
    block: int,
    blocks: int,
    sums: int,
    rows: int,
    dense: Dense,
    ahead: Region,
) -> None:
    part = Sparse(
        sparse.address + block * BLOCK * sparse.column_step,
        sparse.row_step,
        sparse.column_step,
        sparse.masks + 8 * block * sparse.mask_rows,
        sparse.mask_rows,
    )
    # Between blocks the sums lie packed: rows far apart would make the prefetcher fill L1 with
    # lines that nobody reads.
    so_far = Dense(sums, lines * LINE)
    target, before = result if block + 1 == blocks else so_far, so_far if block else addend
    job = (target, before, scale, part, rows, dense, ahead)
    # A tile's width is part of its type, so each width is its own machine code.
    if lines == 1:
        _add_tile(zero_tile(1), *job)
    elif lines == 2:
        _add_tile(zero_tile(2), *job)
    elif lines == 3:
        _add_tile(zero_tile(3), *job)
    elif lines == 4:
        _add_tile(zero_tile(4), *job)
    elif lines == 5:
        _add_tile(zero_tile(5), *job)
    elif lines == 6:
        _add_tile(zero_tile(6), *job)
    elif lines == 7:
        _add_tile(zero_tile(7), *job)
    elif lines == 8:
        _add_tile(zero_tile(_EIGHT_IF_WIDE), *job)
    else:
        _add_tile(zero_tile(TILE_LINES), *job)


@register_jitable(forceinline=True)
def tile_lines(tiling: Tiling, tile: int) -> tuple[int, int]:
    """A tile's first line and its width. Tiles are equal: a narrow one takes as long as any."""
    first = tiling.lines * tile // tiling.tiles
    return first, tiling.lines * (tile + 1) // tiling.tiles - first


@inlined
def _tile_of(matrix: Matrix, first: int, lines: int) -> Dense:
    if matrix.packed_rows:
        return Dense(matrix.address + first * LINE * matrix.packed_rows, lines * LINE)
    return Dense(matrix.address + first * LINE, matrix.pitch)


@inlined
def _packed_copy(block: Dense, rows: int, lines: int, address: int) -> Dense:
    """Rows that lie together stay in L1 better, which repays the copy if many sums read them."""
    for row in range(rows):
        for line in range(lines):
            store(address + (row * lines + line) * LINE, load(_at(block, row, line).address))
    return Dense(address, lines * LINE)


@kernel
def multiply_tile(
    result: Matrix,
    addend: Matrix,
    scale: float,
    sparse: Sparse,
    dense: Matrix,
    shape: tuple[int, int, Tiling],
    tile: int,
    scratch: int,
) -> None:
    """One tile of result[m, n] = addend + scale · sparse[m, k] · dense[k, n]."""
    rows, depth, columns = shape
    first, lines = tile_lines(columns, tile)
    target, before = _tile_of(result, first, lines), _tile_of(addend, first, lines)
    factor = _tile_of(dense, first, lines)
    sums = target.address if result.packed_rows else scratch + SCRATCH_BYTES
    for block in range(blocks_in(depth)):
        part, height = _at(factor, block * BLOCK, 0), min(BLOCK, depth - block * BLOCK)
        # Only weights are packed, and only they are far. The next tile follows this one's end.
        following = part.address + height * part.pitch
        ahead = Region(following, BLOCK * lines if dense.packed_rows else 0)
        if result.packed_rows and not block and rows * columns.lines * LINE > _FAR_BYTES:
            ahead = Region(target.address + BLOCK // 2 * target.pitch, rows * lines)
        if not dense.packed_rows and rows > BLOCK:
            part = _packed_copy(part, height, lines, scratch)
        _add_block(
            lines, target, before, scale, sparse, block, blocks_in(depth), sums, rows, part, ahead
        )


@kernel
def learn_tile(
    weights: Matrix,
    sparse: Sparse,
    dense: Matrix,
    shape: tuple[int, int, Tiling],
    tile: int,
    settings: Any,
) -> None:
    """One tile of weights[m, n] takes a step on the gradient sparse[m, k] · dense[k, n].

    A few rows at a time, so that their gradient never leaves L1.
    """
    rows, depth, columns = shape
    first, lines = tile_lines(columns, tile)
    target, blocks = _tile_of(weights, first, lines), blocks_in(depth)
    factor = _packed_copy(
        _tile_of(dense, first, lines), depth, lines, settings.scratch + SCRATCH_BYTES
    )
    gradient, nothing = Dense(settings.scratch, lines * LINE), Dense(settings.zeros, 0)
    stride = _LEARNING_ROWS if blocks == 1 else BLOCK  # each block of the factor is fetched anew
    for start in range(0, rows, stride):
        count, address = min(stride, rows - start), _at(target, start, 0).address
        part = Sparse(
            sparse.address + start * sparse.row_step,
            sparse.row_step,
            sparse.column_step,
            sparse.masks + 8 * start,
            sparse.mask_rows,
        )
        coming = moments_of(settings, _at(target, start + stride, 0).address)
        for block in range(blocks):
            ahead = Region(coming, 0 if block else stride * lines * settings.moments)
            piece = _at(factor, block * BLOCK, 0)
            _add_block(
                lines,
                gradient,
                nothing,
                _ONE,
                part,
                block,
                blocks,
                gradient.address,
                count,
                piece,
                ahead,
            )
        learn(settings, address, gradient.address, count * lines, True)


@inlined
def moments_of(settings: Any, weights: int) -> int:
    return settings.state + (weights - settings.trained) * settings.moments


@inlined
def learn(settings: Any, weights: int, gradient: int, lines: int, decays: bool) -> None:
    state = moments_of(settings, weights)
    call(settings.update, (weights, gradient, state, lines, settings.coefficients, decays))


@inlined
def _tile_holding(line: int, tiling: Tiling) -> tuple[int, int]:
    return tile_lines(tiling, ((line + 1) * tiling.tiles - 1) // tiling.lines)


@inlined
def _turn(
    dense: Matrix, tiling: Tiling, first: int, squares: int, start: int, stop: int, turned: Dense
) -> None:
    """Transpose lines `start` to `stop` of some squares of rows. They span two tiles at most."""
    left, width = _tile_holding(start, tiling)
    edge, near = left + width, _at(_tile_of(dense, left, width), first * LANES, -left)
    left, width = _tile_holding(stop - 1, tiling)
    far = _at(_tile_of(dense, left, width), first * LANES, -left)
    for down in range(squares):
        for line in range(start, stop):
            square = _at(near if line < edge else far, down * LANES, line)
            place = _at(turned, (line - start) * LANES, down)
            transpose(square.address, square.pitch, place.address, place.pitch)


@kernel
def multiply_transposed(
    result: Matrix,
    addend: Matrix,
    scale: float,
    sparse: Sparse,
    dense: Matrix,
    shape: tuple[int, Tiling, Tiling],
    tile: int,
    scratch: int,
) -> None:
    """One tile of result[m, n] = addend + scale · sparse[m, k] · dense[n, k]ᵀ, turned by blocks."""
    rows, depth, columns = shape
    first, lines = tile_lines(columns, tile)
    target, before = _tile_of(result, first, lines), _tile_of(addend, first, lines)
    turned, sums = Dense(scratch, lines * LINE), scratch + SCRATCH_BYTES
    blocks, block_lines = blocks_in(depth.lines * LANES), BLOCK // LANES
    for block in range(blocks):
        start, stop = block * block_lines, min((block + 1) * block_lines, depth.lines)
        _turn(dense, depth, first, lines, start, stop, turned)
        # The next block ends in the weights to fetch, unless they are those just read.
        wraps = stop == depth.lines
        left, width = _tile_holding(0 if wraps else min(stop + block_lines, depth.lines) - 1, depth)
        coming = _at(_tile_of(dense, left, width), (first + lines * wraps) * LANES, 0)
        ahead = Region(coming.address, lines * LANES * width if wraps or left >= stop else 0)
        _add_block(lines, target, before, scale, sparse, block, blocks, sums, rows, turned, ahead)


@kernel
def transpose_masks(source: Sparse, target: Sparse, rows: int, columns: int) -> None:
    """Fill in the masks of `target`, the transpose of `source`, in squares of 64 × 64 bits."""
    for down in range(blocks_in(rows)):
        for across in range(blocks_in(columns)):
            given = source.masks + 8 * (across * source.mask_rows + down * BLOCK)
            square = target.masks + 8 * (down * target.mask_rows + across * BLOCK)
            for row in range(BLOCK):
                store(
                    square + 8 * row, load_word(given + 8 * row) if down * BLOCK + row < rows else 0
                )
            distance, low_bits = 32, 0xFFFFFFFF
            while distance:
                for pair in range(BLOCK // 2):
                    upper = square + 8 * (pair + (pair & -distance))
                    lower = upper + 8 * distance
                    swapped = ((load_word(upper) >> distance) ^ load_word(lower)) & low_bits
                    store(upper, load_word(upper) ^ (swapped << distance))
                    store(lower, load_word(lower) ^ swapped)
                distance >>= 1
                low_bits ^= low_bits << distance
