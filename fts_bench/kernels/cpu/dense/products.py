"""Dense matrix products on a CPU, `out = addend + left @ right`, for any strides of the factors.

The left factor is read in place, one float at a time, so its layout does not matter. The right
factor is read as SIMD vectors, so it is first packed: copied, one L2-sized block at a time, into
contiguous panels that are as wide as the micro-kernel (micro_kernel.py).

Each sum runs in the order of its terms, so the result does not depend on the block sizes or on the
processor. Shapes are given as (rows, columns, depth): `left` is [rows, depth] and `right` is
[depth, columns].
"""

import threading
from array import array
from typing import NamedTuple

import torch
from torch import Tensor

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES, address_of, ceil_div
from fts_bench.kernels.cpu.dense.matrices import (
    StridedMatrix,
    matrix_at,
    submatrix,
    tensor_table,
)
from fts_bench.kernels.cpu.dense.micro_kernel import (
    MAX_TILE_VECTORS,
    TILE_ROWS,
    add_outer_product,
    load_sums,
    store_sums,
    strided_rows,
    zero_sums,
)
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LANES,
    LINE,
    WIDE,
    Vec,
    inlined,
    inlined_early,
    kernel,
    load_float,
    load_part,
    load_tile,
    prefetch,
    store,
    transpose,
    zero_tile,
    zeros,
)

ProductShape = tuple[int, int, int]  # rows, columns, depth
MatrixView = tuple[int, int, int]  # an address, and two strides in floats as PyTorch counts them
NO_ADDEND = StridedMatrix(0, 0, 0)  # its submatrices are at address 0 too

_PANEL_COLUMNS = MAX_TILE_VECTORS * LANES
_PANEL_ROW_BYTES = FLOAT_BYTES * _PANEL_COLUMNS
_BLOCK_FLOATS = 72 * 1024  # how much of the right factor is packed at a time
_MIN_BLOCK_DEPTH = 128  # each further block along the depth reads and writes `out` again
_MAX_UNPACKED_FLOATS = 4096  # a right factor this small stays in L1 without being packed

_thread_state = threading.local()


class _Upcoming(NamedTuple):
    """The memory that a tile prefetches: `address + k * step`, with each term k of its sums."""

    address: int
    step: int


@inlined
def _panel(buffer: int, depth: int, column: int) -> StridedMatrix:
    """Returns the packed panel that starts at `column`. The buffer is [panel, depth, columns]."""
    return StridedMatrix(buffer + FLOAT_BYTES * column * depth, _PANEL_ROW_BYTES, FLOAT_BYTES)


@inlined
def _pack_contiguous_rows(source: StridedMatrix, depth: int, columns: int, buffer: int) -> None:
    # Read in memory order, because the source may not be in any cache.
    rows_ahead = AHEAD // max(source.row_stride, LINE) + 1
    for row in range(depth):
        source_row = source.address + row * source.row_stride
        for first_column in range(0, columns, _PANEL_COLUMNS):
            target = submatrix(_panel(buffer, depth, first_column), row, 0).address
            for vector in range(MAX_TILE_VECTORS):
                column = first_column + vector * LANES
                address = source_row + FLOAT_BYTES * column
                prefetch(address + rows_ahead * source.row_stride)
                store(target + vector * LINE, load_part(address, columns - column))


@inlined
def _pack_one_vector_wide(source: StridedMatrix, depth: int, columns: int, target: int) -> None:
    """Packs up to `LANES` columns of a matrix whose rows are not contiguous."""
    rows_done = 0
    if source.row_stride == FLOAT_BYTES and columns == LANES:
        # The columns are contiguous, so whole 16 × 16 squares can be transposed in registers.
        rows_done = depth - depth % LANES
        for row in range(0, rows_done, LANES):
            square = source.address + FLOAT_BYTES * row
            transpose(
                square, source.column_stride, target + row * _PANEL_ROW_BYTES, _PANEL_ROW_BYTES
            )
    for row in range(rows_done, depth):
        store(target + row * _PANEL_ROW_BYTES, zeros())
    for column in range(columns):
        for row in range(rows_done, depth):
            value = load_float(submatrix(source, row, column).address)
            store(target + row * _PANEL_ROW_BYTES + FLOAT_BYTES * column, value)


@kernel
def _pack(source: StridedMatrix, depth: int, columns: int, buffer: int) -> None:
    """Copies `source[:depth, :columns]` into panels, and pads the last vector with zeros."""
    if source.column_stride == FLOAT_BYTES:
        _pack_contiguous_rows(source, depth, columns, buffer)
        return
    for column in range(0, columns, LANES):
        column_in_panel = column % _PANEL_COLUMNS
        panel = _panel(buffer, depth, column - column_in_panel)
        target = submatrix(panel, 0, column_in_panel).address
        width = min(LANES, columns - column)
        _pack_one_vector_wide(submatrix(source, 0, column), depth, width, target)


@inlined
def _upcoming_left(left: StridedMatrix, row: int, rows: int, depth: int) -> _Upcoming:
    """Returns the part of `left` that is needed after the tiles that start at `row`."""
    if left.row_stride != FLOAT_BYTES:
        return _Upcoming(submatrix(left, row + TILE_ROWS, 0).address, TILE_ROWS * FLOAT_BYTES)
    # A cache line holds `LANES` rows. After the last of them comes the next block along the depth.
    if row + LANES < rows:
        return _Upcoming(submatrix(left, row + LANES, 0).address, left.column_stride)
    return _Upcoming(submatrix(left, 0, depth).address, left.column_stride)


@inlined
def _multiply_tile(
    like: Vec,
    out: StridedMatrix,
    addend: StridedMatrix,
    left: StridedMatrix,
    panel: StridedMatrix,
    shape: ProductShape,
    upcoming: _Upcoming,
) -> None:
    """Computes up to `TILE_ROWS` rows of the product, as many vectors wide as `like`."""
    rows, columns, depth = shape
    left_rows = strided_rows(left.address, left.row_stride, rows)
    if addend.address:
        sums = load_sums(strided_rows(addend.address, addend.row_stride, rows), like, columns)
    else:
        sums = zero_sums(left_rows, like)
    for k in range(depth):
        prefetch(upcoming.address + k * upcoming.step)
        right_tile = load_tile(panel.address + k * panel.row_stride, like)
        sums = add_outer_product(sums, left_rows, k * left.column_stride, right_tile)
    store_sums(strided_rows(out.address, out.row_stride, rows), sums, columns)


@inlined_early
def _multiply_block(
    out: StridedMatrix,
    addend: StridedMatrix,
    left: StridedMatrix,
    right: StridedMatrix,
    shape: ProductShape,
    buffer: int,
    prefetch_right: bool,
) -> None:
    """Computes a product whose right factor fits the packing buffer.

    With `prefetch_right`, it also prefetches the next `depth` rows of `right`.
    """
    rows, columns, depth = shape
    has_whole_vectors = right.column_stride == FLOAT_BYTES and columns % LANES == 0
    packed = not has_whole_vectors or columns * depth > _MAX_UNPACKED_FLOATS
    if packed:
        _pack(right, depth, columns, buffer)
    columns_prefetched = 0 if prefetch_right else columns
    for row in range(0, rows, TILE_ROWS):
        for column in range(0, columns, _PANEL_COLUMNS):
            # The first tile of each row prefetches for `left`, which leaves the others free.
            if column == 0:
                upcoming = _upcoming_left(left, row, rows, depth)
            elif columns_prefetched < columns:
                next_block = submatrix(right, depth, columns_prefetched)
                upcoming = _Upcoming(next_block.address, right.row_stride)
                columns_prefetched += LANES
            else:
                upcoming = _Upcoming(buffer, 0)  # nothing is left to prefetch
            width = min(_PANEL_COLUMNS, columns - column)
            operands = (
                submatrix(out, row, column),
                submatrix(addend, row, column),
                submatrix(left, row, 0),
                _panel(buffer, depth, column) if packed else submatrix(right, 0, column),
                (min(TILE_ROWS, rows - row), width, depth),
                upcoming,
            )
            # A tile's width is part of its type, so each width needs its own call. Only AVX-512
            # (`WIDE`) has the registers for more than one vector.
            if WIDE and width > 2 * LANES:
                _multiply_tile(zero_tile(3), *operands)
            elif WIDE and width > LANES:
                _multiply_tile(zero_tile(2), *operands)
            else:
                _multiply_tile(zero_tile(1), *operands)


@kernel
def multiply(
    out: StridedMatrix,
    addend: StridedMatrix,
    left: StridedMatrix,
    right: StridedMatrix,
    shape: ProductShape,
    buffer: int,
) -> None:
    """Computes `out = addend + left @ right`, inside another kernel.

    `addend` may be `out` itself, or `NO_ADDEND`. The rows of both must be contiguous. `buffer` is
    the address that `scratch()` returns.
    """
    rows, columns, depth = shape
    padded_columns = ceil_div(columns, _PANEL_COLUMNS) * _PANEL_COLUMNS
    # A deep right factor, as in a weight's gradient, is not in L2. Then half of the room there goes
    # to its next block, which is prefetched meanwhile.
    is_streamed = right.column_stride == FLOAT_BYTES and depth > rows
    block_floats = _BLOCK_FLOATS
    max_block_depth = max(_BLOCK_FLOATS // padded_columns, _MIN_BLOCK_DEPTH)
    if is_streamed:
        block_floats //= 2
        max_block_depth //= 2
    block_depth = ceil_div(depth, ceil_div(depth, max_block_depth))  # blocks of equal depth
    block_columns = block_floats // (block_depth * _PANEL_COLUMNS) * _PANEL_COLUMNS
    for column in range(0, columns, block_columns):
        out_block = submatrix(out, 0, column)
        for k in range(0, depth, block_depth):
            _multiply_block(
                out_block,
                submatrix(addend, 0, column) if k == 0 else out_block,
                submatrix(left, 0, k),
                submatrix(right, k, column),
                (rows, min(block_columns, columns - column), min(block_depth, depth - k)),
                buffer,
                is_streamed and k + block_depth < depth,
            )


@native
def _multiply_batch(
    table: int,
    bias: int,
    outer_count: int,
    inner_count: int,
    rows: int,
    columns: int,
    depth: int,
    buffer: int,
) -> None:
    """`table` is the `tensor_table` of (out, left, right). `bias` is a row to add, or 0."""
    addend = StridedMatrix(bias, 0, FLOAT_BYTES) if bias else NO_ADDEND
    for outer in range(outer_count):
        for inner in range(inner_count):
            out = matrix_at(table, 0, outer, inner)
            left = matrix_at(table, 1, outer, inner)
            right = matrix_at(table, 2, outer, inner)
            multiply(out, addend, left, right, (rows, columns, depth), buffer)


def scratch() -> int:
    """Returns the address of this thread's scratch buffer, which any kernel may overwrite."""
    if not hasattr(_thread_state, "buffer"):
        _thread_state.buffer = torch.empty(_BLOCK_FLOATS, dtype=torch.float32, device="cpu")
        _thread_state.address = _thread_state.buffer.data_ptr()
    return _thread_state.address


def batched_product(left: Tensor, right: Tensor) -> Tensor:
    """Returns `left @ right`, for tensors that have the same one or two batch axes."""
    *batch, rows, depth = left.shape
    columns = right.shape[-1]
    outer_count, inner_count = batch if len(batch) == 2 else (1, *batch)
    out = left.new_empty((*batch, rows, columns))
    table = tensor_table(out, left, right)
    _multiply_batch(table, 0, outer_count, inner_count, rows, columns, depth, scratch())
    return out


def product_into(
    out: Tensor,
    left: MatrixView,
    right: MatrixView,
    shape: ProductShape,
    bias: Tensor | None = None,
) -> None:
    """Writes `left @ right + bias` to `out`. Both `out` and `bias` must be contiguous."""
    out_view = (out.data_ptr(), shape[1], 1)
    table = array("q")  # as `tensor_table` makes it, with no batch axes
    for address, row_stride, column_stride in (out_view, left, right):
        table.extend((address, 0, 0, row_stride, column_stride))
    _multiply_batch(table, address_of(bias), 1, 1, *shape, scratch())
