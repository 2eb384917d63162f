"""How the dense kernels' tensors lie in memory, and how a kernel finds the current batch.

The kernels train a "stack": several runs of one network, batched along a leading axis. One axis of
every launch grid is the run, so a single launch serves them all.

- Weights are [run, input, output]. Values and gradients are [run, row, unit], where a row is one
  example of the batch. They have room for `max_rows` rows.
- A layer of `width` units is padded to a `pitch`, which is a multiple of 16. The padding stays 0.
- Each trained tensor is followed by one more of its shape for each of the optimizer's moments.
- What changes from step to step is read from `clock`, a tensor of three integers on the GPU. One
  recorded CUDA graph therefore serves every step, including a last, partial batch.
"""

import triton
import triton.language as tl

# The entries of `clock`. The host sets them before each stretch of steps.
BATCH_INDEX = tl.constexpr(0)  # the current batch, counted from the start of the stretch
FIRST_STEP = tl.constexpr(1)  # how many steps were trained before the stretch
EXAMPLE_COUNT = tl.constexpr(2)  # how many examples the whole stretch has


@triton.jit
def rows_in_batch(clock: tl.tensor, batch_size: tl.tensor) -> tl.tensor:
    """Return the size of the current batch, which is `batch_size` except in a last, partial one."""
    examples_left = tl.load(clock + EXAMPLE_COUNT) - tl.load(clock + BATCH_INDEX) * batch_size
    return tl.minimum(batch_size, examples_left)


@triton.jit
def tile_offsets(
    matrix: tl.tensor, height: tl.tensor, pitch: tl.tensor, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """Return the offsets of the tile [matrix, rows, columns] in a tensor [any, height, pitch]."""
    return (matrix.to(tl.int64) * height + rows[:, None]) * pitch + columns[None, :]
