"""The product for a block that has no zeros to skip, as with Swish and no dropout.

The sparse loop in `block_product.py` loads a vector for every multiply-add, and loads limit its
speed. Here four rows share each load. Every sum is taken in the same order as there, so the two
give the same bits.

Four rows of a whole tile would not fit in registers, so the tile is cut into narrower strips.
"""

from fts_bench.kernels.cpu.simd import (
    LINE,
    WIDE,
    Vec,
    fma_tile,
    inlined,
    kernel,
    load_float,
    load_tile,
    load_word,
    prefetch,
    zero_tile,
    zeros_like,
)
from fts_bench.kernels.cpu.sparse.matrices import (
    BLOCK,
    MASK_BYTES,
    PrefetchRange,
    SparseMatrix,
    StridedRows,
    add_to_row,
    starting_at,
    tile_span,
)

_ROWS = 4  # that share a load
# A strip's width in lines. With AVX-512 it is 3, 4 or 5, and otherwise always 1.
_NARROW, _MEDIUM, _WIDEST = (3, 4, 5) if WIDE else (1, 1, 1)


@inlined
def is_dense(block: SparseMatrix, lines: int) -> bool:
    """Return whether `multiply_dense_block` can take this block, with a tile `lines` wide."""
    if block.rows % _ROWS != 0 or lines < _NARROW:
        return False
    all_columns = -1 if block.columns == BLOCK else (1 << block.columns) - 1
    row = 0
    while row < block.rows and load_word(block.masks + row * MASK_BYTES) == all_columns:
        row += 1
    return row == block.rows


@kernel
def multiply_dense_block(
    result: StridedRows,
    addend: StridedRows,
    scale: float,
    block: SparseMatrix,
    dense: StridedRows,
    lines: int,
    upcoming: PrefetchRange,
) -> None:
    """Set result = addend + scale · block @ dense, for a tile `lines` wide."""
    strips = (lines + _WIDEST - 1) // _WIDEST
    pieces = strips * block.rows // _ROWS
    # Spread the prefetches evenly over the pieces, so that they overlap with the arithmetic.
    prefetches_per_piece = (upcoming.lines + pieces - 1) // pieces
    prefetched = 0

    for strip in range(strips):
        first_line, width = tile_span(lines, strips, strip)
        result_strip = starting_at(result, 0, first_line)
        addend_strip = starting_at(addend, 0, first_line)
        dense_strip = starting_at(dense, 0, first_line)
        for row in range(0, block.rows, _ROWS):
            prefetch_until = min(prefetched + prefetches_per_piece, upcoming.lines)
            for line in range(prefetched, prefetch_until):
                prefetch(upcoming.address + line * LINE)
            prefetched = prefetch_until

            arguments = (result_strip, addend_strip, scale, block, dense_strip, row)
            if width == _NARROW:
                _multiply_four_rows(zero_tile(_NARROW), *arguments)
            elif width == _MEDIUM:
                _multiply_four_rows(zero_tile(_MEDIUM), *arguments)
            else:
                _multiply_four_rows(zero_tile(_WIDEST), *arguments)


@inlined
def _multiply_four_rows(
    like: Vec,
    result: StridedRows,
    addend: StridedRows,
    scale: float,
    block: SparseMatrix,
    dense: StridedRows,
    row: int,
) -> None:
    """Compute four rows of a strip that is as wide as `like`, starting at `row`."""
    stride = block.row_stride
    sum0 = sum1 = sum2 = sum3 = zeros_like(like)
    for column in range(block.columns):
        entries = block.address + row * stride + column * block.column_stride
        dense_row = load_tile(dense.address + column * dense.pitch, like)
        sum0 = fma_tile(load_float(entries), dense_row, sum0)
        sum1 = fma_tile(load_float(entries + stride), dense_row, sum1)
        sum2 = fma_tile(load_float(entries + 2 * stride), dense_row, sum2)
        sum3 = fma_tile(load_float(entries + 3 * stride), dense_row, sum3)
    add_to_row(result, addend, row, scale, sum0)
    add_to_row(result, addend, row + 1, scale, sum1)
    add_to_row(result, addend, row + 2, scale, sum2)
    add_to_row(result, addend, row + 3, scale, sum3)
