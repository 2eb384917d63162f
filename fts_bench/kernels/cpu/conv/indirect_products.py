"""A matrix product that finds its operands through tables of offsets, for direct convolutions.

A convolution is a matrix product with the unfolded image (im2col), in which each row is the window
of one output pixel. Tables of offsets describe that matrix, so that it never has to be copied out.
Each sum adds its terms in order, so the result does not depend on memory addresses.

Numba code here works on raw addresses, held as `int`. A *vector* is one SIMD register of floats, of
`LINE` bytes. A *tile* is a few vectors side by side, and a *panel* is the columns that it covers.
"""

from typing import NamedTuple

from fts_bench.kernels.cpu.conv.memory import (
    PrefetchSchedule,
    prefetch_portions,
    schedule_prefetch,
)
from fts_bench.kernels.cpu.dense.addresses import WORD_BYTES, ceil_div
from fts_bench.kernels.cpu.dense.micro_kernel import (
    TILE_ROWS,
    accumulate_sums,
    add_outer_product,
    indexed_rows,
    store_sums,
    zero_sums,
)
from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    WIDE,
    Vec,
    inlined,
    kernel,
    load_tile,
    load_word,
    zero_tile,
)

_MAX_BLOCK_DEPTH = 320  # terms of each sum at a time, so that those rows of `right` stay near L1


class MemoryRange(NamedTuple):
    """A contiguous range of memory."""

    address: int
    size: int  # in bytes


class IndirectProduct(NamedTuple):
    """The operands of `out = left @ right`.

    The first six fields are addresses. A table is an array of int64 offsets, in bytes.
    """

    out: int  # row i is contiguous, and starts at out + out_row_table[i]
    out_row_table: int
    left: int  # element [i, k] is at left + left_row_table[i] + left_column_table[k]
    left_row_table: int
    left_column_table: int
    right: int  # row k is contiguous, and starts at right + k * right_stride
    right_stride: int
    rows: int
    vectors: int  # the width of `out` and `right`, in SIMD vectors
    depth: int  # the number of terms in each sum
    accumulate: bool  # whether to add to `out`, whose rows may then overlap


@inlined
def _multiply_panel(
    tile_prototype: Vec,
    product: IndirectProduct,
    first_vector: int,
    first_k: int,
    end_k: int,
    upcoming: tuple[PrefetchSchedule, PrefetchSchedule],
) -> None:
    """Sums the terms from `first_k` to `end_k`, for the panel of `out` at `first_vector`.

    Only the type of `tile_prototype` is used: it fixes the panel's width when this is compiled.
    """
    width = len(tile_prototype)
    out = product.out + first_vector * LINE
    right = product.right + first_vector * LINE
    prefetch_step = first_vector * ceil_div(product.rows, TILE_ROWS)
    for row in range(0, product.rows, TILE_ROWS):
        if first_k == 0:
            prefetch_portions(upcoming[0], prefetch_step, width)
            prefetch_portions(upcoming[1], prefetch_step, width)
            prefetch_step += width

        remaining_rows = product.rows - row
        left_rows = indexed_rows(
            product.left, product.left_row_table + WORD_BYTES * row, remaining_rows
        )
        sums = zero_sums(left_rows, tile_prototype)
        for k in range(first_k, end_k):
            column_offset = load_word(product.left_column_table + WORD_BYTES * k)
            right_tile = load_tile(right + k * product.right_stride, tile_prototype)
            sums = add_outer_product(sums, left_rows, column_offset, right_tile)

        out_rows = indexed_rows(out, product.out_row_table + WORD_BYTES * row, remaining_rows)
        if product.accumulate or first_k > 0:
            accumulate_sums(out_rows, sums, remaining_rows)
        else:
            store_sums(out_rows, sums, width * LANES)


@kernel
def multiply_indirect(product: IndirectProduct, upcoming: tuple[MemoryRange, MemoryRange]) -> None:
    """Computes `out = left @ right`, or `out += left @ right`.

    Meanwhile it prefetches the two `upcoming` ranges of memory, which the caller will need next.
    """
    prefetch_steps = ceil_div(product.rows, TILE_ROWS) * product.vectors
    schedules = (
        schedule_prefetch(upcoming[0].address, upcoming[0].size, prefetch_steps),
        schedule_prefetch(upcoming[1].address, upcoming[1].size, prefetch_steps),
    )
    blocks = ceil_div(product.depth, _MAX_BLOCK_DEPTH)
    block_depth = ceil_div(product.depth, blocks)
    for first_k in range(0, product.depth, block_depth):
        end_k = min(first_k + block_depth, product.depth)
        vector = 0
        while vector < product.vectors:
            arguments = (product, vector, first_k, end_k, schedules)
            # A tile's width is part of its type, so each width needs its own call. Only AVX-512
            # (`WIDE`) has the registers for more than one vector. There, an odd width ends with a
            # panel of three, because a panel of one is slower.
            remaining_vectors = product.vectors - vector
            if WIDE and remaining_vectors == 3:
                _multiply_panel(zero_tile(3), *arguments)
                vector += 3
            elif WIDE and remaining_vectors >= 2:
                _multiply_panel(zero_tile(2), *arguments)
                vector += 2
            else:
                _multiply_panel(zero_tile(1), *arguments)
                vector += 1
