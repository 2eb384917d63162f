"""Write and transpose the bit masks that mark a sparse matrix's nonzero entries.

Each row has one 64-bit mask for each block of 64 columns. A line is 16 adjacent values of a row.
"""

from fts_bench.kernels.cpu.simd import LINE, Vec, inlined, kernel, load_word, mask_bits, store
from fts_bench.kernels.cpu.sparse.matrices import (
    BLOCK,
    LINES_PER_BLOCK,
    MASK_BYTES,
    SparseMatrix,
    blocks_in,
    mask_address,
)

_MASK_BYTES_PER_LINE = MASK_BYTES // LINES_PER_BLOCK


@inlined
def store_and_mark(matrix: SparseMatrix, row: int, line: int, vector: Vec) -> None:
    """Store one line of a row-major matrix, with its 16 bits of mask. A NaN counts as nonzero."""
    store(matrix.address + row * matrix.row_stride + line * LINE, vector)
    block, line_in_block = line // LINES_PER_BLOCK, line % LINES_PER_BLOCK
    bits_address = mask_address(matrix, block, row) + line_in_block * _MASK_BYTES_PER_LINE
    store(bits_address, mask_bits(vector != 0.0))


@inlined
def transposed_view(matrix: SparseMatrix, masks: int) -> SparseMatrix:
    """Return the transpose, which shares the values. `transpose_masks` must fill in `masks`."""
    return SparseMatrix(
        address=matrix.address,
        rows=matrix.columns,
        columns=matrix.rows,
        row_stride=matrix.column_stride,
        column_stride=matrix.row_stride,
        masks=masks,
        mask_rows=blocks_in(matrix.columns) * BLOCK,
    )


@kernel
def transpose_masks(source: SparseMatrix, target: SparseMatrix) -> None:
    """Fill in the masks of `target`, the transpose of `source`, in squares of 64 × 64 bits."""
    for row_block in range(blocks_in(source.rows)):
        for column_block in range(blocks_in(source.columns)):
            source_square = mask_address(source, column_block, row_block * BLOCK)
            target_square = mask_address(target, row_block, column_block * BLOCK)
            for row in range(BLOCK):
                # Masks past the last row may be left over from a larger batch.
                is_in_matrix = row_block * BLOCK + row < source.rows
                mask = load_word(source_square + row * MASK_BYTES) if is_in_matrix else 0
                store(target_square + row * MASK_BYTES, mask)
            _transpose_bits(target_square)


@inlined
def _transpose_bits(square: int) -> None:
    """Transpose 64 masks of 64 bits in place.

    Swap the square's two off-diagonal quarters, of 32 × 32 bits. Then do the same inside all four
    quarters at once, and so on down to single bits.
    """
    size = BLOCK // 2  # of a quarter
    left_columns = 0xFFFFFFFF  # the bits that belong to a left-hand quarter
    while size > 0:
        for pair in range(BLOCK // 2):
            # Count through the rows of the upper quarters: take `size` rows, then skip `size`.
            skipped_rows = pair & ~(size - 1)
            upper = square + (pair + skipped_rows) * MASK_BYTES
            lower = upper + size * MASK_BYTES
            # Flipping the bits that differ swaps the upper right quarter with the lower left.
            differing = ((load_word(upper) >> size) ^ load_word(lower)) & left_columns
            store(upper, load_word(upper) ^ (differing << size))
            store(lower, load_word(lower) ^ differing)
        size >>= 1
        left_columns ^= left_columns << size
