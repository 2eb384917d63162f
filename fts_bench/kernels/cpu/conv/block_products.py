"""Products of 16 × 16 blocks, which are the multiplications in a Winograd convolution.

A block is 256 contiguous floats, and each of its rows is one SIMD vector. Since every offset in a
block is a constant, all 16 rows of a product can be summed at once without a register for each
row's address.
"""

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES
from fts_bench.kernels.cpu.dense.micro_kernel import (
    accumulate_sums,
    add_outer_product,
    shifted_rows,
    store_sums,
    zero_sums,
)
from fts_bench.kernels.cpu.simd import LANES, LINE, WIDE, inlined, load, zero_tile

BLOCK_BYTES = LANES * LINE
# The byte offsets of a block's rows, and of its columns.
_ROWS = tuple(range(0, BLOCK_BYTES, LINE))
_COLUMNS = tuple(range(0, LINE, FLOAT_BYTES))


@inlined
def _multiply_rows(rows: tuple[int, ...], out: int, left: int, right: int, blocks: int) -> None:
    sums = zero_sums(rows, zero_tile(1))
    for block in range(blocks):
        for k in range(LANES):
            left_column = left + block * BLOCK_BYTES + k * FLOAT_BYTES
            right_row = load(right + block * BLOCK_BYTES + k * LINE)
            sums = add_outer_product(sums, rows, left_column, (right_row,))
    store_sums(shifted_rows(rows, out), sums, LANES)


@inlined
def multiply_blocks(out: int, left: int, right: int, blocks: int) -> None:
    """Sets the block `out` to the sum of `left[i] @ right[i]`, over two runs of adjacent blocks."""
    if WIDE:
        _multiply_rows(_ROWS, out, left, right, blocks)
    else:  # without AVX-512, the registers hold only six rows
        _multiply_rows(_ROWS[:6], out, left, right, blocks)
        _multiply_rows(_ROWS[6:11], out, left, right, blocks)
        _multiply_rows(_ROWS[11:], out, left, right, blocks)


@inlined
def _add_transposed_rows(
    rows: tuple[int, ...], columns: tuple[int, ...], out: int, left: int, right: int
) -> None:
    """These `rows` of `out` come from the `columns` of `left` that have the same indices."""
    sums = zero_sums(rows, zero_tile(1))
    for k in range(LANES):
        sums = add_outer_product(sums, columns, left + k * LINE, (load(right + k * LINE),))
    accumulate_sums(shifted_rows(rows, out), sums, len(rows))


@inlined
def add_transposed_product(out: int, left: int, right: int) -> None:
    """Computes `out += left.T @ right`, where each is one block."""
    if WIDE:
        _add_transposed_rows(_ROWS, _COLUMNS, out, left, right)
    else:
        _add_transposed_rows(_ROWS[:6], _COLUMNS[:6], out, left, right)
        _add_transposed_rows(_ROWS[6:11], _COLUMNS[6:11], out, left, right)
        _add_transposed_rows(_ROWS[11:], _COLUMNS[11:], out, left, right)
