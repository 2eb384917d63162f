"""The optimizer's part of the sparse step: update weights, biases and activation parameters.

Each function computes a gradient and applies it at once, so that no full gradient is ever stored.
`context.update` is the optimizer's compiled update rule. It is 0 for plain SGD, which only has to
add a multiple of the gradient. A line is a SIMD vector of 16 floats.
"""

import numpy as np

from fts_bench.kernels.cpu.simd import (
    LINE,
    Vec,
    call,
    fma,
    inlined,
    kernel,
    load,
    load_float,
    load_word,
    store,
    total,
    zeros,
)
from fts_bench.kernels.cpu.sparse.block_product import multiply_block
from fts_bench.kernels.cpu.sparse.matrices import (
    BLOCK,
    PrefetchRange,
    SparseMatrix,
    StridedRows,
    TiledMatrix,
    blocks_in,
    lines_in,
    sparse_block,
    starting_at,
    tile_span,
    tile_view,
)
from fts_bench.kernels.cpu.sparse.products import DENSE_BLOCK_BYTES, contiguous_copy
from fts_bench.kernels.cpu.sparse.records import ContextRecord, LayerRecord

_UNSCALED = np.float32(1)
_ROWS_PER_CHUNK = 4
_INT64_BYTES = 8


@inlined
def learning_rate(context: ContextRecord) -> float:
    """Return this step's learning rate."""
    return load_float(context.coefficients)


@kernel
def update_weight_tile(
    weights: TiledMatrix,
    sparse: SparseMatrix,
    dense: TiledMatrix,
    tile: int,
    context: ContextRecord,
) -> None:
    """Apply the update rule to one tile of weights[m, n], with gradient sparse[m, k] @ dense[k, n].

    A tile is a strip of columns. It is updated a chunk of rows at a time, so that the gradient
    never leaves the L1 cache. k is the batch, which is summed in blocks of 64 examples.
    """
    blocks = blocks_in(sparse.columns)
    first_line, lines = tile_span(weights.lines, weights.tiles, tile)
    weight_tile = tile_view(weights, first_line, lines)
    gradient = StridedRows(context.scratch, lines * LINE)
    zero_rows = StridedRows(context.zeros, 0)
    copy_address = context.scratch + DENSE_BLOCK_BYTES
    dense_tile = tile_view(dense, first_line, lines)
    dense_tile = contiguous_copy(dense_tile, sparse.columns, lines, copy_address)
    # Several blocks don't fit in L1 together, so each chunk reloads them. Longer chunks repay that.
    chunk_rows = _ROWS_PER_CHUNK if blocks == 1 else BLOCK
    moment_lines_per_chunk = chunk_rows * lines * context.moments_per_weight

    for first_row in range(0, sparse.rows, chunk_rows):
        rows = min(chunk_rows, sparse.rows - first_row)
        chunk = starting_at(weight_tile, first_row, 0)
        next_moments = _moments_address(context, starting_at(chunk, chunk_rows, 0).address)
        for block in range(blocks):
            if block == 0:
                addend, upcoming = zero_rows, PrefetchRange(next_moments, moment_lines_per_chunk)
            else:
                addend, upcoming = gradient, PrefetchRange(0, 0)
            sparse_part = sparse_block(sparse, block, first_row, rows)
            dense_part = starting_at(dense_tile, block * BLOCK, 0)
            multiply_block(gradient, addend, _UNSCALED, sparse_part, dense_part, lines, upcoming)
        _apply_rule(context, chunk.address, gradient.address, rows * lines, decays=True)


@kernel
def update_bias(layer: LayerRecord, context: ContextRecord, rows: int) -> None:
    """Update the bias. `layer.gradient` must be the gradient before the activation."""
    for line in range(lines_in(layer.width)):
        gradient = zeros()
        for row in range(rows):
            gradient = gradient + load(layer.gradient + row * layer.pitch + line * LINE)
        _update_line(context, layer.bias + line * LINE, gradient)


@kernel
def update_activation_parameter(
    layer: LayerRecord, context: ContextRecord, rows: int, learned: int
) -> None:
    """Update the activation's learned parameter number `learned`, such as PReLU's slope.

    `layer.gradient` must be the gradient after the activation.
    """
    table_entry = context.learned_table + learned * 2 * _INT64_BYTES
    index, is_per_unit = load_word(table_entry), load_word(table_entry + _INT64_BYTES)
    parameter = layer.parameters + index * layer.pitch
    slopes = layer.parameter_slopes + learned * context.max_rows * layer.pitch
    lines = lines_in(layer.width)

    if is_per_unit:
        for line in range(lines):
            gradient = zeros()
            for row in range(rows):
                offset = row * layer.pitch + line * LINE
                gradient = fma(load(layer.gradient + offset), load(slopes + offset), gradient)
            _update_line(context, parameter + line * LINE, gradient)
    else:
        gradient = zeros()
        for row in range(rows):
            for line in range(lines):
                offset = row * layer.pitch + line * LINE
                gradient = fma(load(layer.gradient + offset), load(slopes + offset), gradient)
        # The layer's one value is repeated across a line, and so is its total gradient.
        _update_line(context, parameter, total(gradient))


@inlined
def _update_line(context: ContextRecord, address: int, gradient: Vec) -> None:
    """Update one line of biases or activation parameters. Weight decay doesn't apply to them."""
    if context.update:
        store(context.scratch, gradient)
        _apply_rule(context, address, context.scratch, lines=1, decays=False)
    else:
        store(address, fma(-learning_rate(context), gradient, load(address)))


@inlined
def _apply_rule(
    context: ContextRecord, weights: int, gradient: int, lines: int, decays: bool
) -> None:
    moments = _moments_address(context, weights)
    call(context.update, (weights, gradient, moments, lines, context.coefficients, decays))


@inlined
def _moments_address(context: ContextRecord, weights: int) -> int:
    """Return where the optimizer keeps its state for the weights at this address."""
    return context.moments + (weights - context.trained) * context.moments_per_weight
