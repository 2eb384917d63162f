"""The update of an activation's learned parameters, such as PReLU's slope, for many runs at once.

The backward kernel leaves partial gradients, one for each block of rows and each unit. A separate
kernel adds them up, because atomic adds would sum in a different order on every run.

`layout.py` explains `clock` and the padding of a width to a pitch. `update.py` explains the
optimizer's arguments: `learning_rates`, `schedule`, `RULE` and `MOMENTS`.
"""

import triton
import triton.language as tl

from fts_bench.kernels.cuda.dense.update import apply_update, load_coefficients

# The values of `learning_modes`: whether a parameter is learned, and how widely it is shared.
FIXED = tl.constexpr(0)
PER_LAYER = tl.constexpr(1)
PER_UNIT = tl.constexpr(2)


@triton.jit(do_not_specialize=["row_blocks", "max_row_blocks"])
def update_parameters(
    parameters: tl.tensor,  # updated: [run, parameter, pitch], with the learned ones first
    parameter_gradients: tl.tensor,  # [run, learned parameter, max_row_blocks, pitch]
    learning_modes: tl.tensor,  # [run, learned parameter]
    learning_rates: tl.tensor,
    schedule: tl.tensor,
    clock: tl.tensor,
    row_blocks: tl.tensor,  # how many blocks of rows a batch has
    max_row_blocks: tl.tensor,
    pitch: tl.tensor,
    PARAMETER_COUNT: tl.constexpr,
    RULE: tl.constexpr,
    MOMENTS: tl.constexpr,
    BLOCK_UNITS: tl.constexpr,
) -> None:
    """Update the activation's parameters in one layer. The grid is [run, learned parameter].

    A parameter that the whole layer shares is still stored once for each unit. Every copy gets
    the whole layer's gradient, so the copies stay equal.
    """
    run = tl.program_id(0)
    parameter = tl.program_id(1)
    index = run * tl.num_programs(1) + parameter
    partial_gradients = parameter_gradients + index.to(tl.int64) * max_row_blocks * pitch
    mode = tl.load(learning_modes + index)

    totals = tl.zeros((BLOCK_UNITS,), tl.float32)
    for start in range(0, pitch, BLOCK_UNITS):
        units = start + tl.arange(0, BLOCK_UNITS)
        totals += _sum_row_blocks(partial_gradients, row_blocks, pitch, units)
    coefficients = load_coefficients(run, learning_rates, schedule, clock)
    layer_gradient = tl.sum(totals)

    for start in range(0, pitch, BLOCK_UNITS):
        units = start + tl.arange(0, BLOCK_UNITS)
        is_per_unit = mode == PER_UNIT
        unit_gradients = _sum_row_blocks(partial_gradients, row_blocks, pitch, units)
        gradient = tl.where(is_per_unit, unit_gradients, layer_gradient)
        pointers = parameters + (run * PARAMETER_COUNT + parameter) * pitch + units
        mask = (units < pitch) & (mode != FIXED)
        moment_stride = tl.num_programs(0) * PARAMETER_COUNT * pitch
        apply_update(
            pointers, tl.load(pointers, mask, 0), gradient, mask, moment_stride, coefficients,
            WEIGHT_DECAY=False, RULE=RULE, MOMENTS=MOMENTS,
        )  # fmt: skip


@triton.jit
def _sum_row_blocks(
    partial_gradients: tl.tensor,  # [block of rows, pitch]
    row_blocks: tl.tensor,
    pitch: tl.tensor,
    units: tl.tensor,
) -> tl.tensor:
    """Return the gradient of each of `units` over the whole batch."""
    total = tl.zeros(units.shape, tl.float32)
    for block in range(row_blocks):
        total += tl.load(partial_gradients + block * pitch + units, units < pitch, 0)
    return total
