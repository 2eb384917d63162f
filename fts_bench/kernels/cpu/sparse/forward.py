"""The forward pass of the sparse step: each layer's product, activation and dropout.

Arrays are [example, unit], and are processed in lines: SIMD vectors of 16 units. Every thread runs
this code, and `take_piece` gives each its part of the work.
"""

import numpy as np
from numba.extending import register_jitable

from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    Vec,
    call,
    inlined,
    kernel,
    lane_numbers,
    load,
    store,
    where,
)
from fts_bench.kernels.cpu.sparse.masks import store_and_mark
from fts_bench.kernels.cpu.sparse.matrices import lines_in
from fts_bench.kernels.cpu.sparse.products import multiply_tile, multiply_transposed_tile
from fts_bench.kernels.cpu.sparse.records import (
    ContextRecord,
    LayerRecord,
    dense_rows,
    repeated_row,
    sparse_values,
    weight_matrix,
)
from fts_bench.kernels.cpu.sparse.threads import bands_in, current_band, take_piece
from fts_bench.util.seeding import stir

# Dropout keeps a unit according to a hash of the seed, step, layer, example and unit. `stir` mixes
# in one of them at a time. Every engine uses it, so that all drop the same units.
register_jitable(forceinline=True)(stir)

_UNSCALED = np.float32(1)


@kernel
def forward(
    layers: np.ndarray, context: ContextRecord, rows: int, training: bool, step: int
) -> None:
    """Compute each layer's values from the `rows` examples in layer 0. The last has the logits."""
    step_key = stir(context.dropout_key, step)
    scratch = context.scratch
    for index in range(1, len(layers)):
        layer = layers[index]
        inputs = sparse_values(layers[index - 1], context, rows)
        weights = weight_matrix(layer)
        bias = repeated_row(layer, layer.bias)
        outputs = dense_rows(layer, layer.values)
        while take_piece(context, outputs.tiles):
            tile = context.piece
            if index == 1:  # weights are [inputs, outputs]
                multiply_tile(outputs, bias, _UNSCALED, inputs, weights, tile, scratch)
            else:  # weights are [outputs, inputs]
                multiply_transposed_tile(outputs, bias, _UNSCALED, inputs, weights, tile, scratch)

        is_hidden = index < len(layers) - 1
        if is_hidden and training:
            _activate_in_training(layer, context, rows, stir(step_key, index - 1))
        elif is_hidden:
            _activate_in_evaluation(layer, context, rows)


@kernel
def _activate_in_training(
    layer: LayerRecord, context: ContextRecord, rows: int, layer_key: int
) -> None:
    """Apply the activation and dropout in place, and keep the slopes for the backward pass."""
    outputs = sparse_values(layer, context, rows)
    lines, learned_count = lines_in(layer.width), context.learned_count
    cutoff, scale = context.dropout_cutoff, context.dropout_scale
    slopes_stride = context.max_rows * layer.pitch  # between learned parameters

    while take_piece(context, bands_in(rows)):
        first_row, stop_row = current_band(context, rows)
        for row in range(first_row, stop_row):
            values = layer.values + row * layer.pitch
            slopes = layer.slopes + row * layer.pitch
            parameter_slopes = layer.parameter_slopes + row * layer.pitch
            _call_activation(layer, context, values, slopes, parameter_slopes)

            row_key = stir(layer_key, row)
            for line in range(lines):
                offset = line * LINE
                units = lane_numbers() + line * LANES
                is_unit = units < outputs.columns  # the last line ends in padding
                dropout = where(stir(row_key, units) >= cutoff, scale, 0.0)
                store_and_mark(outputs, row, line, _scaled(values + offset, dropout, is_unit))
                store(slopes + offset, _scaled(slopes + offset, dropout, is_unit))
                for learned in range(learned_count):
                    address = parameter_slopes + learned * slopes_stride + offset
                    store(address, _scaled(address, dropout, is_unit))


@kernel
def _activate_in_evaluation(layer: LayerRecord, context: ContextRecord, rows: int) -> None:
    """Apply the activation in place, minus the constant value of its flat part.

    That turns the flat part into zeros to skip. The engine adjusts the next bias to make up for it.
    """
    outputs = sparse_values(layer, context, rows)
    lines, flat_value = lines_in(layer.width), context.flat_value

    while take_piece(context, bands_in(rows)):
        first_row, stop_row = current_band(context, rows)
        # The slopes aren't needed, so the whole band writes them to one row, which stays in cache.
        unused_slopes = layer.slopes + first_row * layer.pitch
        no_parameter_slopes = np.int64(0)
        for row in range(first_row, stop_row):
            values = layer.values + row * layer.pitch
            _call_activation(layer, context, values, unused_slopes, no_parameter_slopes)
            for line in range(lines):
                is_unit = lane_numbers() + line * LANES < outputs.columns
                shifted = load(values + line * LINE) - flat_value
                store_and_mark(outputs, row, line, where(is_unit, shifted, 0.0))


@inlined
def _call_activation(
    layer: LayerRecord, context: ContextRecord, values: int, slopes: int, parameter_slopes: int
) -> None:
    """Run the compiled activation on one example. `activation.py` describes its arguments."""
    lines, pitch = lines_in(layer.width), layer.pitch
    slopes_stride = context.max_rows * pitch
    arguments = (values, slopes, parameter_slopes, slopes_stride, lines, layer.parameters, pitch)
    call(context.activation, arguments)


@inlined
def _scaled(address: int, factor: Vec, is_unit: Vec) -> Vec:
    """Return the line at `address` times `factor`, with zeros in the padding."""
    return where(is_unit, load(address) * factor, 0.0)
