"""The two NumPy records that describe a run to the sparse step's kernels: layer and context.

`Workspace` allocates the memory and fills in the addresses. The functions here let a kernel view
a layer's arrays as operands of a matrix product.
"""

from typing import Any

import numpy as np

from fts_bench.kernels.cpu.simd import inlined
from fts_bench.kernels.cpu.sparse.matrices import (
    FLOAT_BYTES,
    SparseMatrix,
    TiledMatrix,
    lines_in,
)
from fts_bench.kernels.cpu.sparse.threads import CACHE_PAIR_BYTES

_ADDRESS = np.int64

# Layer 0 is the input, and uses only its sizes, `values` and `value_masks`.
LAYER = np.dtype(
    [
        ("width", np.int64),  # units
        ("pitch", np.int64),  # bytes between the rows of any array that is [..., unit]
        ("tiles", np.int64),  # strips into which the products cut the units
        # The weights are [inputs, outputs] in layer 1, and [outputs, inputs] after it.
        ("weights", _ADDRESS),
        ("weight_rows", np.int64),  # padded to a multiple of 16
        ("weight_lines", np.int64),  # vectors of 16 floats in a row
        ("weight_tiles", np.int64),
        ("bias", _ADDRESS),  # [unit]
        ("parameters", _ADDRESS),  # [parameter, unit]: the activation's, fixed and learned
        ("values", _ADDRESS),  # [example, unit]: the layer's outputs
        ("value_masks", _ADDRESS),  # which values are nonzero
        ("slopes", _ADDRESS),  # [example, unit]: the activation's derivative by its input
        ("parameter_slopes", _ADDRESS),  # [learned parameter, example, unit]: by its parameters
        ("gradient", _ADDRESS),  # [example, unit]
        ("gradient_masks", _ADDRESS),  # which gradients are nonzero
    ]
)

# Each thread has its own context. Only `scratch` and the last group of fields differ between them.
CONTEXT = np.dtype(
    [
        ("batch_size", np.int64),  # in training
        ("max_rows", np.int64),  # examples that the arrays have room for; a batch in evaluation
        ("is_regression", np.int64),
        # The activation.
        ("activation", _ADDRESS),  # the compiled function
        ("learned_count", np.int64),  # how many of its parameters are learned
        ("learned_table", _ADDRESS),  # two int64 for each: its index, and whether it is per unit
        ("flat_value", np.float32),  # subtracted from its outputs in evaluation, to make zeros
        # Dropout.
        ("dropout_scale", np.float32),  # for the units that are kept
        ("dropout_key", np.int64),  # seeds the hash that chooses them
        ("dropout_cutoff", np.int64),  # a unit is kept if its hash is at least this
        # The optimizer.
        ("update", _ADDRESS),  # the compiled update rule, or 0 for plain SGD
        ("coefficients", _ADDRESS),  # this step's, as floats. The first is the learning rate
        ("trained", _ADDRESS),  # the start of all weights, biases and activation parameters
        ("moments", _ADDRESS),  # the optimizer's state for those, in the same order
        ("moments_per_weight", np.int64),
        # Temporary memory.
        ("scratch", _ADDRESS),
        ("zeros", _ADDRESS),  # a row of zeros, as wide as any layer
        ("transposed_masks", _ADDRESS),
        # Sharing the work: see threads.py.
        ("threads", np.int64),
        ("rank", np.int64),  # this thread's number
        ("counters", _ADDRESS),
        ("earlier_pieces", np.int64),  # in all the phases that this thread has left behind
        ("piece", np.int64),  # the one that this thread is working on
        ("padding", np.uint8, CACHE_PAIR_BYTES),  # so that no two contexts share a cache line
    ],
    align=True,
)

# For annotating kernels.
LayerRecord = Any
ContextRecord = Any


@inlined
def weight_matrix(layer: LayerRecord) -> TiledMatrix:
    """Return the layer's weights, which are packed tile by tile."""
    return TiledMatrix(layer.weights, 0, layer.weight_rows, layer.weight_lines, layer.weight_tiles)


@inlined
def dense_rows(layer: LayerRecord, address: int) -> TiledMatrix:
    """Return the [example, unit] array at `address`: the layer's values or its gradient."""
    return TiledMatrix(address, layer.pitch, 0, lines_in(layer.width), layer.tiles)


@inlined
def repeated_row(layer: LayerRecord, address: int) -> TiledMatrix:
    """Return the [unit] array at `address`, such as the bias, broadcast over the examples."""
    return TiledMatrix(address, 0, 0, lines_in(layer.width), layer.tiles)


@inlined
def sparse_values(layer: LayerRecord, context: ContextRecord, rows: int) -> SparseMatrix:
    """Return the layer's values for a batch of `rows` examples, with their masks."""
    masks, mask_rows = layer.value_masks, context.max_rows
    return SparseMatrix(layer.values, rows, layer.width, layer.pitch, FLOAT_BYTES, masks, mask_rows)


@inlined
def sparse_gradient(layer: LayerRecord, context: ContextRecord, rows: int) -> SparseMatrix:
    """Return the layer's gradient for a batch of `rows` examples, with its masks."""
    masks, mask_rows = layer.gradient_masks, context.max_rows
    return SparseMatrix(
        layer.gradient, rows, layer.width, layer.pitch, FLOAT_BYTES, masks, mask_rows
    )
