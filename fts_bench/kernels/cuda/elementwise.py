"""A kernel that applies an activation to a tensor, or backpropagates through it.

The fused engine launches it in place of an activation layer. `ACTIVATE` is a function from
`dispatcher.py`, which returns the activation's value and its derivatives.
"""

import triton
import triton.language as tl


@triton.jit
def apply_activation(
    inputs: tl.tensor,  # contiguous, and read as [row, width]; the last row may be partial
    output_gradient: tl.tensor,  # None in the forward pass
    results: tl.tensor,  # written: the activation's values, or the gradient of `inputs`
    parameter_gradients: tl.tensor,  # written: [learned parameter, block of rows, width]
    parameters: tl.tensor,  # [parameter, pitch]
    pitch: int,
    activation_id: int,
    element_count: int,
    width: int,
    ACTIVATE: tl.constexpr,
    LEARNED_COUNT: tl.constexpr,  # how many of the parameters need a gradient
    BLOCK_ROWS: tl.constexpr,
    BLOCK_UNITS: tl.constexpr,
) -> None:
    """Compute the activation's values or, given `output_gradient`, all of its gradients.

    The grid is [block of rows, block of units]. A parameter's gradient is summed only within each
    block of rows, and the caller adds up the blocks.
    """
    row_block = tl.program_id(0).to(tl.int64)
    rows = row_block * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    units = tl.program_id(1) * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS)
    offsets = rows[:, None] * width + units[None, :]
    mask = (units[None, :] < width) & (offsets < element_count)

    x = tl.load(inputs + offsets, mask, 0.0)
    activated = ACTIVATE(activation_id, x, parameters, pitch, units)  # (value, slope, ...)
    if output_gradient is None:
        tl.store(results + offsets, activated[0], mask)
    else:
        gradient = tl.load(output_gradient + offsets, mask, 0.0)
        tl.store(results + offsets, gradient * activated[1], mask)
        for parameter in tl.static_range(LEARNED_COUNT):
            total = tl.sum(tl.where(mask, gradient * activated[2 + parameter], 0.0), 0)
            start = (parameter * tl.num_programs(0) + row_block) * width
            tl.store(parameter_gradients + start + units, total, units < width)
