"""The first kernel of a step: it copies the current batch out of the data set.

Runs with the same seed see the same batches, so there is one copy for each seed, not for each run.
`layout.py` explains `clock` and the padding of a width to a pitch.
"""

import triton
import triton.language as tl

from fts_bench.kernels.cuda.dense.layout import BATCH_INDEX, rows_in_batch, tile_offsets


@triton.jit
def gather_batch(
    inputs: tl.tensor,  # [example, width], as floats or as 8-bit pixels
    labels: tl.tensor,  # [example]
    orders: tl.tensor,  # [seed, order_pitch]: the examples, in the order that each seed takes them
    batch_inputs: tl.tensor,  # written: [seed, max_rows, pitch]
    batch_labels: tl.tensor,  # written: [seed, max_rows]
    clock: tl.tensor,
    batch_size: tl.tensor,
    order_pitch: tl.tensor,
    max_rows: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_UNITS: tl.constexpr,
) -> None:
    """Copy each seed's current batch, and scale pixels to [0, 1]. Rows past its end become 0.

    The grid is [block of units, block of rows, seed].
    """
    units = tl.program_id(0) * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS)
    rows = tl.program_id(1) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    seed = tl.program_id(2)

    in_batch = rows < rows_in_batch(clock, batch_size)
    batch_start = seed.to(tl.int64) * order_pitch + tl.load(clock + BATCH_INDEX) * batch_size
    examples = tl.load(orders + batch_start + rows, in_batch, 0).to(tl.int64)

    has_data = in_batch[:, None] & (units < width)[None, :]
    x = tl.load(inputs + examples[:, None] * width + units[None, :], has_data, 0)
    if x.dtype == tl.uint8:
        x = tl.div_rn(x.to(tl.float32), 255.0)
    offsets = tile_offsets(seed, max_rows, pitch, rows, units)
    tl.store(batch_inputs + offsets, x, (units < pitch)[None, :])

    if tl.program_id(0) == 0:  # the labels need copying only once for each block of rows
        tl.store(batch_labels + seed * max_rows + rows, tl.load(labels + examples, in_batch, 0))
