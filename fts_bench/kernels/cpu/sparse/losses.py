"""The sparse step's loss functions: cross-entropy for classes, and squared error for regression.

Each reads the last layer's values, and returns the batch's summed loss. It also leaves the gradient
of the *mean* loss in that layer, where the backward pass starts. A line is a vector of 16 units.
"""

import math

import numpy as np

from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    inlined,
    kernel,
    lane_numbers,
    load,
    load_float,
    store,
    where,
)
from fts_bench.kernels.cpu.sparse.masks import store_and_mark
from fts_bench.kernels.cpu.sparse.matrices import FLOAT_BYTES, lines_in
from fts_bench.kernels.cpu.sparse.records import ContextRecord, LayerRecord, sparse_gradient
from fts_bench.kernels.cpu.vector_math import exp


@kernel
def cross_entropy(
    layer: LayerRecord, context: ContextRecord, labels: np.ndarray, examples: np.ndarray
) -> tuple[float, int]:
    """Return the summed loss and the number of correct predictions, against labels[examples]."""
    rows, classes = len(examples), layer.width
    gradient = sparse_gradient(layer, context, rows)
    loss, correct = 0.0, 0
    for row in range(rows):
        label = labels[examples[row]]
        logits = layer.values + row * layer.pitch
        prediction, max_logit = _argmax(logits, classes)
        if prediction == label:
            correct += 1

        exponentials = layer.gradient + row * layer.pitch  # until the gradient replaces them
        for line in range(lines_in(classes)):
            is_class = lane_numbers() + line * LANES < classes  # the last line ends in padding
            shifted = load(logits + line * LINE) - max_logit
            store(exponentials + line * LINE, where(is_class, exp(shifted), 0.0))
        normalizer = _sum(exponentials, classes)
        loss += math.log(normalizer) + (max_logit - load_float(logits + label * FLOAT_BYTES))

        for line in range(lines_in(classes)):
            probabilities = load(exponentials + line * LINE) / normalizer
            one_hot = where(lane_numbers() + line * LANES == label, 1.0, 0.0)
            store_and_mark(gradient, row, line, (probabilities - one_hot) / rows)
    return loss, correct


@kernel
def squared_error(
    layer: LayerRecord, context: ContextRecord, targets: int, examples: np.ndarray
) -> float:
    """Return the summed loss of a single output. `targets` is the address of all float targets."""
    rows = len(examples)
    gradient = sparse_gradient(layer, context, rows)
    loss = 0.0
    for row in range(rows):
        prediction = load_float(layer.values + row * layer.pitch)
        error = prediction - load_float(targets + examples[row] * FLOAT_BYTES)
        loss += error * error  # squared in float32, so that it overflows as in the other engines
        store_and_mark(gradient, row, 0, where(lane_numbers() == 0, 2 * error / rows, 0.0))
    return loss


@inlined
def _argmax(address: int, count: int) -> tuple[int, float]:
    """Return the index and the value of the largest of `count` floats. The first wins a tie."""
    best_index, best_value = 0, load_float(address)
    for index in range(1, count):
        value = load_float(address + index * FLOAT_BYTES)
        if value > best_value:
            best_index, best_value = index, value
    return best_index, best_value


@inlined
def _sum(address: int, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += load_float(address + index * FLOAT_BYTES)
    return total
