"""The entry point of the sparse step: train or evaluate a fully connected network, batch by batch.

The whole loop is compiled, so that Python is entered once for many steps. It is compiled once for
all networks, activations and optimizers: the `layers` and `context` records describe those.
"""

import numpy as np

from fts_bench.kernels.cpu.compilation import cached_entry_point
from fts_bench.kernels.cpu.sparse.backward import backward
from fts_bench.kernels.cpu.sparse.forward import forward
from fts_bench.kernels.cpu.sparse.inputs import load_batch
from fts_bench.kernels.cpu.sparse.losses import cross_entropy, squared_error
from fts_bench.kernels.cpu.sparse.threads import take_piece


@cached_entry_point
def run_batches(
    rank: int,
    contexts: np.ndarray,
    layers: np.ndarray,
    inputs: np.ndarray,
    are_pixels: bool,
    labels: np.ndarray,
    order: np.ndarray,
    training: bool,
    first_step: int,
    coefficients: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score each batch of examples, and if `training`, take an optimizer step on it.

    Every thread that shares the run calls this at once, with the same arguments except `rank`.

        rank           this thread's number
        contexts       [thread] of `records.CONTEXT`
        layers         [layer] of `records.LAYER`, starting with the input
        inputs         [example, byte]: float32 values, or uint8 if `are_pixels`
        labels         [example] of int32. A regression's float targets are viewed as int32 too,
                       so that one compiled function serves both tasks
        order          the examples to use, which are cut into batches
        first_step     the number of steps taken so far, on which dropout depends
        coefficients   [batch, coefficient] for the optimizer, starting with the learning rate
        scores         [batch, 2]: receives the summed loss and the number of correct predictions
    """
    context = contexts[rank]
    batch_size = context.batch_size if training else context.max_rows
    for batch in range(len(scores)):
        examples = order[batch * batch_size : (batch + 1) * batch_size]
        load_batch(layers[0], context, inputs, are_pixels, examples)
        forward(layers, context, len(examples), training, first_step + batch)

        while take_piece(context, 1):  # one thread computes the loss while the others wait
            if context.is_regression:
                targets = np.int64(labels.ctypes.data)
                loss, correct = squared_error(layers[-1], context, targets, examples), 0
            else:
                loss, correct = cross_entropy(layers[-1], context, labels, examples)
            scores[batch, 0] = loss
            scores[batch, 1] = correct

        if training:
            table_address = np.int64(coefficients.ctypes.data)
            context.coefficients = table_address + batch * coefficients.strides[0]
            backward(layers, context, len(examples))
