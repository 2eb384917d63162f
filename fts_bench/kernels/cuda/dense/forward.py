"""The forward pass of one dense layer, for many runs at once.

One kernel does the matrix product, the bias, the activation and dropout. In training it also saves
the activation's derivatives (its "slopes"), so the backward pass only has to multiply by them.
`layout.py` explains `clock` and the padding of a width to a pitch.
"""

from types import FunctionType

import triton
import triton.language as tl

from fts_bench.kernels.cuda.dense.layout import (
    BATCH_INDEX,
    FIRST_STEP,
    rows_in_batch,
    tile_offsets,
)
from fts_bench.util import seeding

# The hash behind every engine's dropout masks. Triton needs `tl` among a function's globals, so
# the function is rebuilt from the same code with new globals.
stir = triton.jit(
    FunctionType(seeding.stir.__code__, {"__name__": __name__, "tl": tl, "Any": tl.tensor})
)


@triton.jit(do_not_specialize=["layer_index", "dropout_cutoff"])
def forward_layer(
    inputs: tl.tensor,  # [source, max_rows, input_pitch]
    sources: tl.tensor,  # [run]: which matrix of `inputs` each run reads; runs may share a batch
    weights: tl.tensor,  # [run, input_pitch, pitch]
    biases: tl.tensor,  # [run, pitch]
    outputs: tl.tensor,  # written: [run, max_rows, pitch]
    slopes: tl.tensor,  # written: [run, max_rows, pitch]; None in evaluation
    parameter_slopes: tl.tensor,  # written: [run, learned parameter, max_rows, pitch]
    activation_ids: tl.tensor,  # [run]: which branch of ACTIVATE each run takes
    parameters: tl.tensor,  # the activation's: [run, parameter, pitch]
    dropout_keys: tl.tensor,  # [run]
    clock: tl.tensor,
    batch_size: tl.tensor,
    max_rows: tl.tensor,
    input_pitch: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    layer_index: tl.tensor,
    dropout_cutoff: tl.tensor,  # a unit is kept if its hash is at least this
    dropout_scale: tl.tensor,  # the factor on the units that are kept
    ACTIVATE: tl.constexpr,  # from `make_dispatcher`; None for the last layer
    PARAMETER_COUNT: tl.constexpr,  # the most parameters that any run's activation has
    LEARNED_COUNT: tl.constexpr,  # the most that any run's activation learns
    PRECISION: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_UNITS: tl.constexpr,
    BLOCK_SUM: tl.constexpr,  # how many inputs the product takes at a time
) -> None:
    """Compute dropout(activation(inputs @ weights + biases)), and in training its slopes.

    The grid is [block of units, block of rows, run].
    """
    units = tl.program_id(0) * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS)
    rows = tl.program_id(1) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    run = tl.program_id(2)
    source = tl.load(sources + run)
    in_pitch = (units < pitch)[None, :]

    x = tl.zeros((BLOCK_ROWS, BLOCK_UNITS), tl.float32)
    for start in range(0, input_pitch, BLOCK_SUM):
        input_units = start + tl.arange(0, BLOCK_SUM)
        input_pointers = inputs + tile_offsets(source, max_rows, input_pitch, rows, input_units)
        input_tile = tl.load(input_pointers, (input_units < input_pitch)[None, :], 0)
        weight_mask = (input_units < input_pitch)[:, None] & in_pitch
        weight_pointers = weights + tile_offsets(run, input_pitch, pitch, input_units, units)
        weight_tile = tl.load(weight_pointers, weight_mask, 0)
        x = tl.dot(input_tile, weight_tile, x, input_precision=PRECISION)
    x += tl.load(biases + run * pitch + units[None, :], in_pitch, 0)

    offsets = tile_offsets(run, max_rows, pitch, rows, units)
    # Everything else is padding, and is stored as 0 whatever the activation makes of it.
    has_data = (rows < rows_in_batch(clock, batch_size))[:, None] & (units < width)[None, :]
    if ACTIVATE is not None:
        run_parameters = parameters + run * PARAMETER_COUNT * pitch
        # The value, the slope by x, and then the slope by each learned parameter.
        activated = ACTIVATE(tl.load(activation_ids + run), x, run_parameters, pitch, units)
        x = activated[0]
        if slopes is not None:
            step = tl.load(clock + FIRST_STEP) + tl.load(clock + BATCH_INDEX)
            layer_key = stir(stir(tl.load(dropout_keys + run), step), layer_index)
            kept = stir(stir(layer_key, rows)[:, None], units[None, :]) >= dropout_cutoff
            dropout = tl.where(kept, dropout_scale, 0.0)
            x *= dropout

            # The slopes include the dropout factor, so the backward pass needs no mask.
            tl.store(slopes + offsets, tl.where(has_data, activated[1] * dropout, 0.0), in_pitch)
            for parameter in tl.static_range(LEARNED_COUNT):
                matrix = run * LEARNED_COUNT + parameter
                pointers = parameter_slopes + tile_offsets(matrix, max_rows, pitch, rows, units)
                slope = tl.where(has_data, activated[2 + parameter] * dropout, 0.0)
                tl.store(pointers, slope, in_pitch)
    tl.store(outputs + offsets, tl.where(has_data, x, 0.0), in_pitch)
