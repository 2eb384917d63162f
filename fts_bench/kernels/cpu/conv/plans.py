"""What the convolutions' kernels are told about a shape: chunks, tables, and room to work in."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fts_bench.kernels.cpu.conv import direct as conv_direct
from fts_bench.kernels.cpu.conv import winograd as conv_winograd
from fts_bench.kernels.cpu.conv.products import product
from fts_bench.kernels.cpu.simd import LANES, LINE

Shape = tuple[int, ...]
_LEAST_PIXELS, _LEAST_TILES = 192, 32  # in a chunk. Many more would not stay in L2.
_TRANSFORM = conv_winograd.weight_transform()


class Plan:
    """It keeps alive the words at `address`, and the tables that they point to."""

    address: int

    def __init__(self) -> None:
        self._kept: list[object] = []
        self.scratch_bytes = 0

    def offsets(self, *axes: tuple[int, int]) -> int:
        """A table, from each axis's length and step. The last is the quickest."""
        table = np.ravel(sum(np.ix_(*(step * np.arange(length) for length, step in axes))))
        self._kept.append(table)
        return table.ctypes.data

    def room(self, size: int) -> int:
        """In the scratch. An odd number of lines, so that parts fall in different sets of L1."""
        start = self.scratch_bytes
        self.scratch_bytes += -(-size // LINE) * LINE | LINE
        return start

    def holding(self, words: Sequence[int]) -> "Plan":
        self._words = (ctypes.c_int64 * len(words))(*words)
        self.address = ctypes.addressof(self._words)
        return self


@lru_cache(256)
def direct(x: Shape, weight: Shape, y: Shape, stride: Shape, padding: Shape) -> Plan:
    (images, inputs, height, width), (outputs, _, *size), pixels = x, weight, y[2] * y[3]
    pixel, span, chunk = 4 * inputs, size[1] * inputs, min(images, -(-_LEAST_PIXELS // pixels))
    plan, row = Plan(), (width + 2 * padding[1]) * pixel
    image = (height + 2 * padding[0]) * row
    plan.room(chunk * image)
    words = conv_direct.Plan(
        product=product.compiled.address,
        images=images,
        chunk=chunk,
        height=height,
        row=width * pixel,
        padded_row=row,
        padded_image=image,
        corner=padding[0] * row + padding[1] * pixel,
        pixels=pixels,
        outputs=outputs,
        kernel_rows=size[0],
        span=span,
        sums=plan.room(chunk * image + LINE),
        windows=plan.offsets((chunk, image), (y[2], stride[0] * row), (y[3], stride[1] * pixel)),
        taps=plan.offsets((size[0], row), (span, 4)),
        output_rows=plan.offsets((max(chunk * pixels, size[0] * span), 4 * outputs)),
        floats=plan.offsets((outputs, 4)),
    )
    return plan.holding(words)


@lru_cache(256)
def winograd(x: Shape, y: Shape, padding: int, backward: bool) -> Plan:
    down, across = (-(-side // 4) for side in y[2:])
    plan, least = Plan(), -(-_LEAST_TILES // across)
    # The strips that leave the least of their last block empty.
    chunk = min(range(least, 3 * least), key=lambda strips: -(strips * across) % LANES / strips)

    def side(shape: Shape, padding: int) -> conv_winograd.Side:
        pixel = 4 * shape[1]
        strip, plane = (4 * across + 2) * pixel, LANES * pixel | LINE
        band = chunk * strip | LINE
        sizes = shape[2], shape[3] * pixel, pixel, padding, down, strip, band, plane
        corners = plan.offsets((chunk, strip), (across, 4 * pixel))
        rooms = map(plan.room, (6 * band, 6 * plane, strip, strip))
        return conv_winograd.Side(*sizes, corners, *rooms)

    sides = [side(x, padding), side(y, 0), *([side(x, padding)] if backward else [])]
    size = 4 * conv_winograd.PLANES * x[1] * y[1]
    sums, weights = plan.room(size * backward), plan.room(size)
    words = conv_winograd.Plan(x[0] * down, chunk, across, _TRANSFORM.ctypes.data, sums, weights)
    return plan.holding(sum(sides, words))
