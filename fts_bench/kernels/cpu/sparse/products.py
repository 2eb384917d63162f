"""Sparse times dense: the matrix products of the forward and backward passes.

Each call computes one tile of the result, so that threads can take different tiles. A tile is a
strip of columns, a few lines wide, and a line is 16 floats. The call walks through the sparse
matrix in blocks of 64 columns, and `multiply_block` does the arithmetic for each.

`scratch` is the address of this thread's temporary memory. It starts with room for one block's
dense rows, and the rest is for partial sums.
"""

from fts_bench.kernels.cpu.simd import LANES, LINE, inlined, kernel, load, store, transpose
from fts_bench.kernels.cpu.sparse.block_product import multiply_block
from fts_bench.kernels.cpu.sparse.matrices import (
    BLOCK,
    LINES_PER_BLOCK,
    MAX_TILE_LINES,
    PrefetchRange,
    SparseMatrix,
    StridedRows,
    TiledMatrix,
    blocks_in,
    sparse_block,
    starting_at,
    tile_span,
    tile_view,
)

DENSE_BLOCK_BYTES = BLOCK * MAX_TILE_LINES * LINE  # 64 rows of the widest tile
# Weights larger than this have left the cache by the time they are updated, so prefetching pays.
_LARGE_WEIGHTS_BYTES = 4 << 20


@kernel
def multiply_tile(
    result: TiledMatrix,
    addend: TiledMatrix,
    scale: float,
    sparse: SparseMatrix,
    dense: TiledMatrix,
    tile: int,
    scratch: int,
) -> None:
    """Compute one tile of result[m, n] = addend[m, n] + scale · sparse[m, k] @ dense[k, n]."""
    rows, blocks = sparse.rows, blocks_in(sparse.columns)
    first_line, lines = tile_span(result.lines, result.tiles, tile)
    result_tile = tile_view(result, first_line, lines)
    dense_tile = tile_view(dense, first_line, lines)
    # Only weights are packed tile by tile, and only they are large enough to need prefetching.
    reads_weights = dense.packed_rows != 0
    writes_weights = result.packed_rows != 0
    writes_large_weights = writes_weights and rows * result.lines * LINE > _LARGE_WEIGHTS_BYTES
    partial_sums = result_tile if writes_weights else _partial_sums(scratch, lines)

    sums_so_far = tile_view(addend, first_line, lines)
    for block in range(blocks):
        sparse_part = sparse_block(sparse, block, 0, rows)
        dense_part = starting_at(dense_tile, block * BLOCK, 0)
        if reads_weights:
            # The next block follows this one in memory, even if it belongs to the next tile.
            next_block = starting_at(dense_part, sparse_part.columns, 0)
            upcoming = PrefetchRange(next_block.address, BLOCK * lines)
        elif writes_large_weights and block == 0:
            rows_ahead = BLOCK // 2
            upcoming = PrefetchRange(starting_at(result_tile, rows_ahead, 0).address, rows * lines)
        else:
            upcoming = PrefetchRange(0, 0)
        if not reads_weights and rows > BLOCK:
            # Contiguous rows stay in L1 better, which repays the copy if many rows read them.
            dense_part = contiguous_copy(dense_part, sparse_part.columns, lines, scratch)

        target = result_tile if block == blocks - 1 else partial_sums
        multiply_block(target, sums_so_far, scale, sparse_part, dense_part, lines, upcoming)
        sums_so_far = target


@kernel
def multiply_transposed_tile(
    result: TiledMatrix,
    addend: TiledMatrix,
    scale: float,
    sparse: SparseMatrix,
    weights: TiledMatrix,
    tile: int,
    scratch: int,
) -> None:
    """Compute one tile of result[m, n] = addend[m, n] + scale · sparse[m, k] @ weights[n, k].T.

    Each block of the weights is transposed into scratch memory just before it is used.
    """
    blocks = blocks_in(sparse.columns)
    first_line, lines = tile_span(result.lines, result.tiles, tile)
    result_tile = tile_view(result, first_line, lines)
    weight_rows = (first_line * LANES, (first_line + lines) * LANES)  # this tile's range of n
    transposed = StridedRows(scratch, lines * LINE)

    sums_so_far = tile_view(addend, first_line, lines)
    for block in range(blocks):
        _transpose_block(weights, weight_rows, block, transposed)
        upcoming = _weights_after(weights, weight_rows, block)
        sparse_part = sparse_block(sparse, block, 0, sparse.rows)
        target = result_tile if block == blocks - 1 else _partial_sums(scratch, lines)
        multiply_block(target, sums_so_far, scale, sparse_part, transposed, lines, upcoming)
        sums_so_far = target


@inlined
def contiguous_copy(source: StridedRows, rows: int, lines: int, address: int) -> StridedRows:
    """Copy rows to `address` with no gaps between them, and return the copy."""
    for row in range(rows):
        source_row = source.address + row * source.pitch
        for line in range(lines):
            store(address + (row * lines + line) * LINE, load(source_row + line * LINE))
    return StridedRows(address, lines * LINE)


@inlined
def _partial_sums(scratch: int, lines: int) -> StridedRows:
    """Return contiguous rows in which to keep a tile's sums from one block to the next.

    In the result itself the rows are far apart, and the processor's prefetcher would fill L1 with
    the unused memory between them.
    """
    return StridedRows(scratch + DENSE_BLOCK_BYTES, lines * LINE)


@inlined
def _block_span(matrix: TiledMatrix, block: int) -> tuple[int, int]:
    """Return a block's first line, and the line after its last."""
    return block * LINES_PER_BLOCK, min((block + 1) * LINES_PER_BLOCK, matrix.lines)


@inlined
def _tile_containing(matrix: TiledMatrix, line: int) -> tuple[int, int]:
    """Return the first line and the width of the tile that contains `line`."""
    tile = ((line + 1) * matrix.tiles - 1) // matrix.lines
    return tile_span(matrix.lines, matrix.tiles, tile)


@inlined
def _transpose_block(
    weights: TiledMatrix, row_range: tuple[int, int], block: int, target: StridedRows
) -> None:
    """Transpose one block of columns, in a range of rows, into `target`: 16 × 16 at a time."""
    first_row, stop_row = row_range
    first_line, stop_line = _block_span(weights, block)
    # No tile is narrower than a block unless it is the only one, so a block overlaps two at most.
    left_start, left_lines = _tile_containing(weights, first_line)
    right_start, right_lines = _tile_containing(weights, stop_line - 1)
    left_tile = tile_view(weights, left_start, left_lines)
    right_tile = tile_view(weights, right_start, right_lines)

    for target_line in range((stop_row - first_row) // LANES):
        row = first_row + target_line * LANES
        for line in range(first_line, stop_line):
            if line < right_start:
                source = starting_at(left_tile, row, line - left_start)
            else:
                source = starting_at(right_tile, row, line - right_start)
            square = starting_at(target, (line - first_line) * LANES, target_line)
            transpose(source.address, source.pitch, square.address, square.pitch)


@inlined
def _weights_after(weights: TiledMatrix, row_range: tuple[int, int], block: int) -> PrefetchRange:
    """Return the weights that `_transpose_block` will need next, after this block."""
    first_row, stop_row = row_range
    _, stop_line = _block_span(weights, block)
    if stop_line == weights.lines:
        # The result's next tile starts again at the first block, in the rows below these.
        next_row = stop_row
        tile_start, tile_lines = _tile_containing(weights, 0)
    else:
        next_row = first_row
        _, next_stop_line = _block_span(weights, block + 1)
        tile_start, tile_lines = _tile_containing(weights, next_stop_line - 1)
        if tile_start < stop_line:
            return PrefetchRange(0, 0)  # the same tile as now, which is already in the cache
    next_weights = starting_at(tile_view(weights, tile_start, tile_lines), next_row, 0)
    return PrefetchRange(next_weights.address, (stop_row - first_row) * tile_lines)
