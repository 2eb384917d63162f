"""The backward pass of one dense layer, fused with the optimizer's step, for many runs at once.

Given the gradient of the layer's outputs (before their activation), one kernel:

1. multiplies it by the transposed weights, which gives the gradient of the layer's inputs;
2. computes the weights' gradient and updates them, while they are still in registers;
3. multiplies the inputs' gradient by the previous layer's slopes (its activation's derivatives,
   saved by the forward pass), and updates that layer's biases.

Each block of threads owns the weights of some input units. If the batch fits in one block of rows,
every weight is read once and written once.

`layout.py` explains `clock` and the padding of a width to a pitch. `update.py` explains the
optimizer's arguments: `learning_rates`, `schedule`, `RULE` and `MOMENTS`.
"""

import triton
import triton.language as tl

from fts_bench.kernels.cuda.dense.layout import tile_offsets
from fts_bench.kernels.cuda.dense.update import apply_update, load_coefficients


@triton.jit(do_not_specialize=["last_block_start"])
def backward_layer(
    inputs: tl.tensor,  # [source, max_rows, input_pitch]
    sources: tl.tensor,  # [run]: which matrix of `inputs` each run reads; runs may share a batch
    weights: tl.tensor,  # updated: [run, input_pitch, pitch]
    gradient: tl.tensor,  # [run, max_rows, pitch]
    # The next five belong to the previous layer. They are None if this layer is the first.
    previous_slopes: tl.tensor,  # [run, max_rows, input_pitch]
    parameter_slopes: tl.tensor,  # [run, learned parameter, max_rows, input_pitch]
    previous_gradient: tl.tensor,  # written: [run, max_rows, input_pitch]
    previous_biases: tl.tensor,  # updated: [run, input_pitch]
    parameter_gradients: tl.tensor,  # written: [run, learned parameter, block of rows, input_pitch]
    learning_rates: tl.tensor,
    schedule: tl.tensor,
    clock: tl.tensor,
    last_block_start: tl.tensor,  # the first row of the batch's last block of rows
    max_rows: tl.tensor,
    input_pitch: tl.tensor,
    pitch: tl.tensor,
    SEVERAL_ROW_BLOCKS: tl.constexpr,  # whether the batch has more than BLOCK_ROWS rows
    LEARNED_COUNT: tl.constexpr,  # the most parameters that any run's activation learns
    RULE: tl.constexpr,
    MOMENTS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_UNITS: tl.constexpr,  # how many input units a block of threads owns
    BLOCK_SUM: tl.constexpr,  # how many output units it takes at a time
) -> None:
    """Update a layer's weights, and pass its gradient on to the previous layer.

    The grid is [block of input units, run].
    """
    input_units = tl.program_id(0) * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS)
    run = tl.program_id(1)
    source = tl.load(sources + run)
    coefficients = load_coefficients(run, learning_rates, schedule, clock)
    bias_gradient = tl.zeros((BLOCK_UNITS,), tl.float32)
    HAS_PREVIOUS: tl.constexpr = previous_slopes is not None

    # fmt: off
    # The inputs' gradient needs the old weights, so only the last block of rows updates them.
    if SEVERAL_ROW_BLOCKS and HAS_PREVIOUS:
        for first_row in range(0, last_block_start, BLOCK_ROWS):
            input_gradient = _sweep_weights(
                inputs, weights, gradient, run, source, coefficients, input_units, first_row,
                max_rows, input_pitch, pitch, RULE, MOMENTS, SEVERAL_ROW_BLOCKS, PRECISION,
                BLOCK_ROWS, BLOCK_UNITS, BLOCK_SUM, INPUT_GRADIENT=True, UPDATE=False,
            )
            bias_gradient += _backward_activation(
                input_gradient, previous_slopes, parameter_slopes, previous_gradient,
                parameter_gradients, run, first_row, input_units, max_rows, input_pitch,
                LEARNED_COUNT, BLOCK_ROWS,
            )
        tl.debug_barrier()  # wait until every thread has read the old weights

    input_gradient = _sweep_weights(
        inputs, weights, gradient, run, source, coefficients, input_units, last_block_start,
        max_rows, input_pitch, pitch, RULE, MOMENTS, SEVERAL_ROW_BLOCKS, PRECISION,
        BLOCK_ROWS, BLOCK_UNITS, BLOCK_SUM, INPUT_GRADIENT=HAS_PREVIOUS, UPDATE=True,
    )
    if HAS_PREVIOUS:
        bias_gradient += _backward_activation(
            input_gradient, previous_slopes, parameter_slopes, previous_gradient,
            parameter_gradients, run, last_block_start, input_units, max_rows, input_pitch,
            LEARNED_COUNT, BLOCK_ROWS,
        )
        pointers = previous_biases + run * input_pitch + input_units
        mask = input_units < input_pitch
        moment_stride = tl.num_programs(1) * input_pitch
        apply_update(
            pointers, tl.load(pointers, mask, 0), bias_gradient, mask, moment_stride, coefficients,
            WEIGHT_DECAY=False, RULE=RULE, MOMENTS=MOMENTS,
        )
    # fmt: on


@triton.jit
def _sweep_weights(
    inputs: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    run: tl.tensor,
    source: tl.tensor,
    coefficients: tl.tensor,
    input_units: tl.tensor,
    first_row: tl.tensor,
    max_rows: tl.tensor,
    input_pitch: tl.tensor,
    pitch: tl.tensor,
    RULE: tl.constexpr,
    MOMENTS: tl.constexpr,
    SEVERAL_ROW_BLOCKS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_UNITS: tl.constexpr,
    BLOCK_SUM: tl.constexpr,
    INPUT_GRADIENT: tl.constexpr,
    UPDATE: tl.constexpr,
) -> tl.tensor:
    """Go once through the weights of `input_units`, for the block of rows at `first_row`.

    With INPUT_GRADIENT, return those inputs' gradient as [row, input unit], and otherwise zeros.
    With UPDATE, update the weights by their gradient over this block of rows and all before it.
    """
    block_rows = tl.arange(0, BLOCK_ROWS)
    input_mask = input_units < input_pitch
    first_block = inputs + tile_offsets(source, max_rows, input_pitch, block_rows, input_units)
    x = tl.load(first_block + tl.cast(first_row, tl.int64) * input_pitch, input_mask[None, :], 0)

    input_gradient = tl.zeros((BLOCK_ROWS, BLOCK_UNITS), tl.float32)
    # With `num_stages`, Triton prefetches every load in the loop, not only those that feed a dot.
    for start in tl.range(0, pitch, BLOCK_SUM, num_stages=3):
        units = start + tl.arange(0, BLOCK_SUM)
        in_pitch = (units < pitch)[None, :]
        weight_pointers = weights + tile_offsets(run, input_pitch, pitch, input_units, units)
        weight_mask = input_mask[:, None] & in_pitch
        w = tl.load(weight_pointers, weight_mask, 0)  # [input unit, unit]
        offsets = tile_offsets(run, max_rows, pitch, first_row + block_rows, units)
        g = tl.load(gradient + offsets, in_pitch, 0)  # [row, unit]

        if INPUT_GRADIENT:
            input_gradient = tl.dot(g, tl.trans(w), input_gradient, input_precision=PRECISION)
        if UPDATE:
            weight_gradient = tl.dot(tl.trans(x), g, input_precision=PRECISION)
            if SEVERAL_ROW_BLOCKS:
                for earlier_row in range(0, first_row, BLOCK_ROWS):
                    rows = earlier_row + block_rows
                    x_offsets = tile_offsets(source, max_rows, input_pitch, rows, input_units)
                    earlier_x = tl.load(inputs + x_offsets, input_mask[None, :], 0)
                    g_offsets = tile_offsets(run, max_rows, pitch, rows, units)
                    earlier_g = tl.load(gradient + g_offsets, in_pitch, 0)
                    weight_gradient = tl.dot(
                        tl.trans(earlier_x), earlier_g, weight_gradient, input_precision=PRECISION
                    )
            moment_stride = tl.num_programs(1).to(tl.int64) * input_pitch * pitch
            apply_update(
                weight_pointers, w, weight_gradient, weight_mask, moment_stride, coefficients,
                WEIGHT_DECAY=True, RULE=RULE, MOMENTS=MOMENTS,
            )  # fmt: skip
    return input_gradient


@triton.jit
def _backward_activation(
    output_gradient: tl.tensor,  # of the activation's outputs: a tile of [row, unit]
    slopes: tl.tensor,
    parameter_slopes: tl.tensor,
    gradient: tl.tensor,
    parameter_gradients: tl.tensor,
    run: tl.tensor,
    first_row: tl.tensor,
    units: tl.tensor,
    max_rows: tl.tensor,
    pitch: tl.tensor,
    LEARNED_COUNT: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
) -> tl.tensor:
    """Backpropagate one block of rows through a layer's activation.

    Stores the layer's `gradient`, and this block's share of `parameter_gradients`. Returns this
    block's share of the gradient of the layer's biases.
    """
    rows = first_row + tl.arange(0, BLOCK_ROWS)
    mask = units < pitch
    offsets = tile_offsets(run, max_rows, pitch, rows, units)
    gradient_tile = output_gradient * tl.load(slopes + offsets, mask[None, :], 0)
    tl.store(gradient + offsets, gradient_tile, mask[None, :])

    for parameter in tl.static_range(LEARNED_COUNT):
        matrix = run * LEARNED_COUNT + parameter
        pointers = parameter_slopes + tile_offsets(matrix, max_rows, pitch, rows, units)
        total = tl.sum(output_gradient * tl.load(pointers, mask[None, :], 0), 0)
        block = (matrix.to(tl.int64) * max_rows + first_row) // BLOCK_ROWS
        tl.store(parameter_gradients + block * pitch + units, total, mask)
    return tl.sum(gradient_tile, 0)
