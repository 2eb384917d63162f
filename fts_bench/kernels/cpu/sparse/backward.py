"""The backward pass of the sparse step, which updates each layer as soon as it has its gradient.

Values and gradients are [example, unit]. Every thread runs this code, and `take_piece` gives each
its part of the work. A tile is a strip of a matrix's columns, and a line is a vector of 16 floats.
"""

import numpy as np

from fts_bench.kernels.cpu.simd import LINE, kernel, load
from fts_bench.kernels.cpu.sparse.masks import store_and_mark, transpose_masks, transposed_view
from fts_bench.kernels.cpu.sparse.matrices import lines_in
from fts_bench.kernels.cpu.sparse.products import multiply_tile
from fts_bench.kernels.cpu.sparse.records import (
    ContextRecord,
    LayerRecord,
    dense_rows,
    repeated_row,
    sparse_gradient,
    sparse_values,
    weight_matrix,
)
from fts_bench.kernels.cpu.sparse.threads import bands_in, current_band, take_piece
from fts_bench.kernels.cpu.sparse.updates import (
    learning_rate,
    update_activation_parameter,
    update_bias,
    update_weight_tile,
)

_UNSCALED = np.float32(1)


@kernel
def backward(layers: np.ndarray, context: ContextRecord, rows: int) -> None:
    """Backpropagate the last layer's gradient for `rows` examples, and take an optimizer step."""
    minus_lr, scratch = -learning_rate(context), context.scratch
    for index in range(len(layers) - 1, 0, -1):
        layer, previous = layers[index], layers[index - 1]
        previous_is_hidden = index > 1
        weights = weight_matrix(layer)

        # The weights' gradient is sparse.T @ dense. Their layout decides which factor is which.
        if previous_is_hidden:  # weights are [outputs, inputs]
            sparse = sparse_gradient(layer, context, rows)
            dense = dense_rows(previous, previous.values)
        else:  # weights are [inputs, outputs]
            sparse = sparse_values(previous, context, rows)
            dense = dense_rows(layer, layer.gradient)
        sparse_t = transposed_view(sparse, context.transposed_masks)

        # Two small independent jobs, which two threads can do at once.
        while take_piece(context, 2):
            if context.piece == 0:
                update_bias(layer, context, rows)
            else:
                transpose_masks(sparse, sparse_t)

        # Update each tile of weights right after backpropagating through it, while it is in L2.
        input_gradient = dense_rows(previous, previous.gradient)
        zeros = repeated_row(previous, context.zeros)
        while take_piece(context, weights.tiles):
            tile = context.piece
            if previous_is_hidden:
                multiply_tile(input_gradient, zeros, _UNSCALED, sparse, weights, tile, scratch)
            if context.update:
                update_weight_tile(weights, sparse_t, dense, tile, context)
            else:  # plain SGD: the product adds straight into the weights
                multiply_tile(weights, weights, minus_lr, sparse_t, dense, tile, scratch)

        if previous_is_hidden:
            _backward_through_activation(previous, context, rows)


@kernel
def _backward_through_activation(layer: LayerRecord, context: ContextRecord, rows: int) -> None:
    """Update the activation's learned parameters, then multiply the gradient by its slopes.

    The slopes already include dropout.
    """
    while take_piece(context, context.learned_count):
        update_activation_parameter(layer, context, rows, context.piece)

    gradient = sparse_gradient(layer, context, rows)
    lines, slopes = lines_in(layer.width), layer.slopes
    while take_piece(context, bands_in(rows)):
        first_row, stop_row = current_band(context, rows)
        for row in range(first_row, stop_row):
            for line in range(lines):
                offset = row * gradient.row_stride + line * LINE
                product = load(gradient.address + offset) * load(slopes + offset)
                store_and_mark(gradient, row, line, product)
