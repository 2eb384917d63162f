"""The cross-entropy loss of a batch and its gradient, for many runs at once.

`layout.py` explains `clock` and the padding of a width to a pitch. `update.py` explains the
optimizer's arguments: `learning_rates`, `schedule`, `RULE` and `MOMENTS`.
"""

import triton
import triton.language as tl

from fts_bench.kernels.cuda.dense.layout import BATCH_INDEX, rows_in_batch, tile_offsets
from fts_bench.kernels.cuda.dense.update import apply_update, load_coefficients


@triton.jit
def cross_entropy(
    logits: tl.tensor,  # [run, max_rows, pitch]
    sources: tl.tensor,  # [run]: which row of `batch_labels` each run reads
    batch_labels: tl.tensor,  # [source, max_rows]
    logit_gradient: tl.tensor,  # written: [run, max_rows, pitch]; None in evaluation
    biases: tl.tensor,  # the last layer's, updated in training: [run, pitch]
    learning_rates: tl.tensor,
    schedule: tl.tensor,
    scores: tl.tensor,  # written: [batch, run, (summed loss, number correct)]
    clock: tl.tensor,
    batch_size: tl.tensor,
    padded_rows: tl.tensor,  # the batch size, rounded up to the other kernels' blocks of rows
    max_rows: tl.tensor,
    classes: tl.tensor,
    pitch: tl.tensor,
    RULE: tl.constexpr,
    MOMENTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_UNITS: tl.constexpr,  # at least `pitch`, so that a block holds whole rows
) -> None:
    """Store each run's summed loss and number of correct answers. The grid is [run].

    In training, also store the gradient of the mean loss, and update the last layer's biases.
    """
    run = tl.program_id(0)
    units = tl.arange(0, BLOCK_UNITS)
    row_count = rows_in_batch(clock, batch_size)
    in_pitch = (units < pitch)[None, :]

    losses = tl.zeros((BLOCK_ROWS,), tl.float32)
    correct = tl.zeros((BLOCK_ROWS,), tl.int32)
    bias_gradient = tl.zeros((BLOCK_UNITS,), tl.float32)
    for start in range(0, padded_rows, BLOCK_ROWS):
        rows = start + tl.arange(0, BLOCK_ROWS)
        offsets = tile_offsets(run, max_rows, pitch, rows, units)
        in_batch = rows < row_count
        logit_tile = tl.load(logits + offsets, (units < classes)[None, :], float("-inf"))
        labels = tl.load(batch_labels + tl.load(sources + run) * max_rows + rows)
        one_hot = units[None, :] == labels[:, None]

        shifted = logit_tile - tl.max(logit_tile, 1)[:, None]  # so that exp cannot overflow
        exponentials = tl.exp(shifted)
        total = tl.sum(exponentials, 1)
        row_losses = tl.log(total) - tl.sum(tl.where(one_hot, shifted, 0.0), 1)
        losses += tl.where(in_batch, row_losses, 0.0)
        correct += (in_batch & (tl.argmax(logit_tile, 1) == labels)).to(tl.int32)

        if logit_gradient is not None:
            softmax = exponentials / total[:, None]
            gradient = (softmax - one_hot.to(tl.float32)) / tl.maximum(row_count, 1)
            gradient = tl.where(in_batch[:, None], gradient, 0.0)
            tl.store(logit_gradient + offsets, gradient, in_pitch)
            bias_gradient += tl.sum(gradient, 0)

    run_scores = scores + 2 * (tl.load(clock + BATCH_INDEX).to(tl.int64) * tl.num_programs(0) + run)
    tl.store(run_scores, tl.sum(losses))
    tl.store(run_scores + 1, tl.sum(correct))

    if logit_gradient is not None:
        coefficients = load_coefficients(run, learning_rates, schedule, clock)
        pointers = biases + run * pitch + units
        bias = tl.load(pointers, units < pitch, 0)
        moment_stride = tl.num_programs(0) * pitch
        apply_update(
            pointers, bias, bias_gradient, units < pitch, moment_stride, coefficients,
            WEIGHT_DECAY=False, RULE=RULE, MOMENTS=MOMENTS,
        )  # fmt: skip
