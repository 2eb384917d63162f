"""The innermost loop of the sparse step: one block of a sparse matrix times one dense tile.

A block has up to 64 columns. A tile is a strip of a dense matrix, a few lines wide, and a line is a
SIMD vector of 16 floats. Each row of the product is a weighted sum of the tile's 64 rows. A bit
mask lists the nonzero weights, so the zeros cost nothing. The sum stays in registers, and the 64
dense rows stay in the L1 cache.
"""

from fts_bench.kernels.cpu.simd import (
    LINE,
    Vec,
    fma_tile,
    kernel,
    load_float,
    load_tile,
    load_word,
    lowest_bit,
    prefetch_tile,
    zero_tile,
    zeros_like,
)
from fts_bench.kernels.cpu.sparse.dense_block import is_dense, multiply_dense_block
from fts_bench.kernels.cpu.sparse.matrices import (
    MASK_BYTES,
    MAX_TILE_LINES,
    PrefetchRange,
    SparseMatrix,
    StridedRows,
    add_to_row,
)

# Without AVX-512 no tile is 8 lines wide, and this avoids compiling code for that width.
_EIGHT_IF_POSSIBLE = min(8, MAX_TILE_LINES)


@kernel
def multiply_block(
    result: StridedRows,
    addend: StridedRows,
    scale: float,
    sparse: SparseMatrix,
    dense: StridedRows,
    lines: int,
    upcoming: PrefetchRange,
) -> None:
    """Set result = addend + scale · sparse @ dense, for one block and a tile `lines` wide."""
    if is_dense(sparse, lines):
        multiply_dense_block(result, addend, scale, sparse, dense, lines, upcoming)
        return

    arguments = (result, addend, scale, sparse, dense, upcoming)
    # To stay in registers, a tile needs a width that is known at compile time.
    if lines == 1:
        _multiply_fixed_width(zero_tile(1), *arguments)
    elif lines == 2:
        _multiply_fixed_width(zero_tile(2), *arguments)
    elif lines == 3:
        _multiply_fixed_width(zero_tile(3), *arguments)
    elif lines == 4:
        _multiply_fixed_width(zero_tile(4), *arguments)
    elif lines == 5:
        _multiply_fixed_width(zero_tile(5), *arguments)
    elif lines == 6:
        _multiply_fixed_width(zero_tile(6), *arguments)
    elif lines == 7:
        _multiply_fixed_width(zero_tile(7), *arguments)
    elif lines == 8:
        _multiply_fixed_width(zero_tile(_EIGHT_IF_POSSIBLE), *arguments)
    else:
        _multiply_fixed_width(zero_tile(MAX_TILE_LINES), *arguments)


@kernel
def _multiply_fixed_width(
    like: Vec,
    result: StridedRows,
    addend: StridedRows,
    scale: float,
    sparse: SparseMatrix,
    dense: StridedRows,
    upcoming: PrefetchRange,
) -> None:
    """Do the work of `multiply_block`. Numba compiles this once for each length of `like`."""
    in_place = result.address == addend.address
    # Spread the prefetches evenly over the rows, so that they overlap with the arithmetic.
    prefetched = upcoming.address
    prefetch_end = upcoming.address + upcoming.lines * LINE
    prefetch_lines_per_row = (upcoming.lines + sparse.rows - 1) // sparse.rows
    prefetch_bytes_per_row = prefetch_lines_per_row * LINE

    for row in range(sparse.rows):
        prefetch_until = min(upcoming.address + (row + 1) * prefetch_bytes_per_row, prefetch_end)
        while prefetched < prefetch_until:
            prefetched = prefetch_tile(prefetched, like)

        nonzeros = load_word(sparse.masks + row * MASK_BYTES)
        if nonzeros == 0 and in_place:
            continue
        sparse_row = sparse.address + row * sparse.row_stride
        row_sum = zeros_like(like)
        while nonzeros != 0:
            column = lowest_bit(nonzeros)
            nonzeros &= nonzeros - 1  # clears the lowest bit
            entry = load_float(sparse_row + column * sparse.column_stride)
            dense_row = load_tile(dense.address + column * dense.pitch, like)
            row_sum = fma_tile(entry, dense_row, row_sum)
        add_to_row(result, addend, row, scale, row_sum)
