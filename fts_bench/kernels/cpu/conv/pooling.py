"""Max pooling on a CPU, for windows that lie side by side without padding.

Images are channels last, with any number of channels. For each output, the forward pass notes
which pixel of the window it came from, and the backward pass sends the gradient there. As in
PyTorch, that is the first of several equal maxima, and a NaN beats any number.
"""

import math

from torch import Tensor

from fts_bench.kernels.cpu.conv.plans import Shape
from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LANES,
    load_part,
    prefetch,
    spread,
    store_part,
    where,
    zeros,
)


@native
def _forward(
    x: int,
    y: int,
    sources: int,
    images: int,
    channels: int,
    height: int,
    width: int,
    window_height: int,
    window_width: int,
) -> None:
    pixel_bytes = FLOAT_BYTES * channels
    output = 0  # the byte offset of the next pixel in `y` and in `sources`
    for image in range(images):
        for top in range(0, height - window_height + 1, window_height):
            for left in range(0, width - window_width + 1, window_width):
                window = x + ((image * height + top) * width + left) * pixel_bytes
                for channel in range(0, channels, LANES):
                    offset, lanes = FLOAT_BYTES * channel, channels - channel
                    maximum, source = spread(-math.inf), zeros()
                    for row in range(window_height):
                        for column in range(window_width):
                            address = window + (row * width + column) * pixel_bytes + offset
                            prefetch(address + AHEAD)
                            values = load_part(address, lanes)
                            # No lane is both larger and NaN, so `^` acts as "or".
                            wins = (values > maximum) ^ (values != values)
                            maximum = where(wins, values, maximum)
                            source = where(wins, row * window_width + column, source)
                    store_part(y + output + offset, maximum, lanes)
                    store_part(sources + output + offset, source, lanes)
                output += pixel_bytes


@native
def _backward(
    grad_x: int,
    grad_y: int,
    sources: int,
    images: int,
    channels: int,
    height: int,
    width: int,
    window_height: int,
    window_width: int,
) -> None:
    pixel_bytes = FLOAT_BYTES * channels
    output = 0  # the byte offset of the next pixel in `grad_y` and in `sources`
    for image in range(images):
        for top in range(0, height - window_height + 1, window_height):
            for left in range(0, width - window_width + 1, window_width):
                window = grad_x + ((image * height + top) * width + left) * pixel_bytes
                for channel in range(0, channels, LANES):
                    offset, lanes = FLOAT_BYTES * channel, channels - channel
                    gradient = load_part(grad_y + output + offset, lanes)
                    source = load_part(sources + output + offset, lanes)
                    for row in range(window_height):
                        for column in range(window_width):
                            address = window + (row * width + column) * pixel_bytes + offset
                            is_source = source == row * window_width + column
                            store_part(address, where(is_source, gradient, 0.0), lanes)
                output += pixel_bytes


def forward(x: Tensor, y: Tensor, sources: Tensor, window: Shape) -> None:
    """Writes each window's maximum to `y`, and its position in the window to `sources`."""
    _forward(x.data_ptr(), y.data_ptr(), sources.data_ptr(), *x.shape, *window)


def backward(grad_x: Tensor, grad_y: Tensor, sources: Tensor, window: Shape) -> None:
    """Fills in `grad_x`, from the `sources` that `forward` wrote."""
    height, width = grad_x.shape[2:]
    if height % window[0] or width % window[1]:  # the last rows or columns are in no window
        grad_x.zero_()
    _backward(grad_x.data_ptr(), grad_y.data_ptr(), sources.data_ptr(), *grad_x.shape, *window)
