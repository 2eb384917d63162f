"""Copy a batch of examples from the data set into the sparse step's input layer."""

import numpy as np

from fts_bench.kernels.cpu.simd import (
    LANES,
    inlined,
    kernel,
    load,
    load_bytes,
    prefetch,
    store,
    zeros,
)
from fts_bench.kernels.cpu.sparse.masks import store_and_mark
from fts_bench.kernels.cpu.sparse.matrices import FLOAT_BYTES, lines_in
from fts_bench.kernels.cpu.sparse.records import ContextRecord, LayerRecord, sparse_values
from fts_bench.kernels.cpu.sparse.threads import bands_in, current_band, take_piece

# The examples come in random order, which the processor's own prefetcher cannot predict.
_PREFETCH_EXAMPLES_AHEAD = 4


@kernel
def load_batch(
    layer: LayerRecord,
    context: ContextRecord,
    inputs: np.ndarray,
    are_pixels: bool,
    examples: np.ndarray,
) -> None:
    """Copy inputs[examples] into the layer's values, and mark which are nonzero.

    `inputs` is the data set's raw bytes, as [example, byte]. They are float32 values, or uint8
    pixels that are scaled to [0, 1]. The copy goes by lines, which are vectors of 16 values.
    """
    rows = len(examples)
    values = sparse_values(layer, context, rows)
    lines, whole_lines = lines_in(layer.width), layer.width // LANES
    data, bytes_per_example = np.int64(inputs.ctypes.data), inputs.shape[1]
    bytes_per_line = LANES if are_pixels else LANES * FLOAT_BYTES

    while take_piece(context, bands_in(rows)):
        first_row, stop_row = current_band(context, rows)
        for row in range(first_row, stop_row):
            example = examples[row]
            later_example = examples[min(row + _PREFETCH_EXAMPLES_AHEAD, rows - 1)]
            for line in range(lines):
                offset = line * bytes_per_line
                prefetch(data + later_example * bytes_per_example + offset)
                if line < whole_lines:
                    source = data + example * bytes_per_example + offset
                else:
                    source = _padded_tail(inputs, example, offset, context.scratch)
                vector = load_bytes(source) / 255.0 if are_pixels else load(source)
                store_and_mark(values, row, line, vector)


@inlined
def _padded_tail(inputs: np.ndarray, example: int, offset: int, scratch: int) -> int:
    """Copy an example's last bytes to `scratch`, padded with zeros, and return that address.

    Loading a whole vector in place would read into the next example, or past the end of the data.
    """
    store(scratch, zeros())
    for byte in range(inputs.shape[1] - offset):
        store(scratch + byte, inputs[example, offset + byte])
    return scratch
