"""The operands of the sparse step's matrix products, as small tuples of addresses and sizes.

All values are float32. The products cut their operands up in three ways:

    line    16 adjacent values of a row: one SIMD vector, and one cache line
    tile    a vertical strip of a dense matrix, so few lines wide that one row fits in registers
    block   64 adjacent columns of a sparse matrix, so that one 64-bit mask marks a row's nonzeros
"""

from typing import NamedTuple

from numba.extending import register_jitable

from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    WIDE,
    Vec,
    fma_tile,
    inlined,
    load_tile,
    store_tile,
)

FLOAT_BYTES = 4
MASK_BYTES = 8
BLOCK = 64  # columns
LINES_PER_BLOCK = BLOCK // LANES
# The widest tile, in lines: one row of it must fit in registers, and 64 rows in the L1 cache.
MAX_TILE_LINES = 9 if WIDE else 7


class SparseMatrix(NamedTuple):
    """A matrix that is stored in full, with bit masks that say which entries are nonzero."""

    address: int
    rows: int
    columns: int
    row_stride: int  # bytes
    column_stride: int  # bytes
    masks: int  # address of 64-bit masks, as [block, row]. Bit n is for the block's column n
    mask_rows: int  # rows that `masks` has room for


class TiledMatrix(NamedTuple):
    """A dense matrix whose rows are `lines` wide, and are cut into `tiles` tiles.

    Activations and gradients are row-major, and their `packed_rows` is 0. Weights are "packed":
    all `packed_rows` rows of the first tile come first in memory, then those of the second.
    """

    address: int
    pitch: int  # bytes between rows, unless packed. With 0, one row stands for every row
    packed_rows: int
    lines: int
    tiles: int


class StridedRows(NamedTuple):
    """Evenly spaced dense rows, such as one tile of a `TiledMatrix`."""

    address: int
    pitch: int  # bytes between rows


class PrefetchRange(NamedTuple):
    """Memory that will be needed soon, to be fetched into the cache while a product runs."""

    address: int
    lines: int


# `register_jitable` lets both kernels and plain Python call a function.
@register_jitable(forceinline=True)
def lines_in(values: int) -> int:
    """Return how many lines hold this many values."""
    return (values + LANES - 1) // LANES


@register_jitable(forceinline=True)
def blocks_in(columns: int) -> int:
    """Return how many blocks hold this many columns."""
    return (columns + BLOCK - 1) // BLOCK


@register_jitable(forceinline=True)
def tile_span(lines: int, tiles: int, tile: int) -> tuple[int, int]:
    """Return a tile's first line and its width in lines, when `lines` are cut into `tiles`.

    The widths are as equal as possible, because a narrow tile takes about as long as a wide one.
    """
    first_line = lines * tile // tiles
    stop_line = lines * (tile + 1) // tiles
    return first_line, stop_line - first_line


@inlined
def tile_view(matrix: TiledMatrix, first_line: int, lines: int) -> StridedRows:
    """Return the rows of the tile that has this span."""
    if matrix.packed_rows:
        return StridedRows(matrix.address + first_line * LINE * matrix.packed_rows, lines * LINE)
    return StridedRows(matrix.address + first_line * LINE, matrix.pitch)


@inlined
def starting_at(view: StridedRows, row: int, line: int) -> StridedRows:
    """Return view[row:, line:]."""
    return StridedRows(view.address + row * view.pitch + line * LINE, view.pitch)


@inlined
def add_to_row(result: StridedRows, addend: StridedRows, row: int, scale: float, sums: Vec) -> None:
    """Set result[row] = addend[row] + scale · sums, for as many lines as `sums` has."""
    addend_row = load_tile(addend.address + row * addend.pitch, sums)
    store_tile(result.address + row * result.pitch, fma_tile(scale, sums, addend_row))


@inlined
def mask_address(sparse: SparseMatrix, block: int, row: int) -> int:
    """Return the address of the mask for one block of one row."""
    return sparse.masks + MASK_BYTES * (block * sparse.mask_rows + row)


@inlined
def sparse_block(sparse: SparseMatrix, block: int, first_row: int, rows: int) -> SparseMatrix:
    """Return `rows` rows of one block, as a sparse matrix of up to 64 columns."""
    first_column = block * BLOCK
    return SparseMatrix(
        address=sparse.address
        + first_row * sparse.row_stride
        + first_column * sparse.column_stride,
        rows=rows,
        columns=min(BLOCK, sparse.columns - first_column),
        row_stride=sparse.row_stride,
        column_stride=sparse.column_stride,
        masks=mask_address(sparse, block, first_row),
        mask_rows=sparse.mask_rows,
    )
