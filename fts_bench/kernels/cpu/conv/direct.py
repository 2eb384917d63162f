"""Kernels for a convolution of any size and stride, channels last, a few images at a time."""

from typing import NamedTuple

from fts_bench.kernels.cpu.conv.products import clear, multiply, words
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    inlined,
    kernel,
    load,
    load_part,
    store,
    store_part,
)


class Plan(NamedTuple):
    """Lengths in memory are in bytes."""

    product: int = 0
    images: int = 0
    chunk: int = 0  # images at a time
    height: int = 0
    row: int = 0  # the length of one in the input
    padded_row: int = 0
    padded_image: int = 0
    corner: int = 0  # where a padded image's own pixels begin
    pixels: int = 0  # of an image in the output
    outputs: int = 0  # channels
    kernel_rows: int = 0
    span: int = 0  # values under a row of the kernel
    sums: int = 0  # where, after a padded chunk of the input, the scratch has one of its gradient
    # Tables of offsets:
    windows: int = 0  # in a padded chunk, for each pixel of the output
    taps: int = 0  # in a window, for each weight of a filter
    output_rows: int = 0  # of rows that have a value for each output channel
    floats: int = 0  # of adjacent values


_PLAN = Plan()


@inlined
def _copy(p: Plan, plain: int, padded: int, images: int, inward: bool) -> None:
    whole, rest = p.row // LINE * LINE, p.row % LINE // 4
    for image in range(images):
        for row in range(p.height):
            outside = plain + (image * p.height + row) * p.row
            inside = padded + image * p.padded_image + p.corner + row * p.padded_row
            source, target = (outside, inside) if inward else (inside, outside)
            for at in range(0, whole, LINE):
                store(target + at, load(source + at))
            if rest:
                store_part(target + whole, load_part(source + whole, rest), rest)


@kernel
def _padded(p: Plan, x: int, scratch: int, images: int) -> int:
    if p.corner:
        _copy(p, x, scratch, images, True)
    return scratch if p.corner else x


@native
def forward(plan: int, scratch: int, x: int, weights: int, bias: int, y: int) -> None:
    """`weights` are [tap, output]. `bias` may be 0."""
    p = words(plan, _PLAN)
    clear(scratch, p.sums)
    pitch, depth = 4 * p.outputs, p.kernel_rows * p.span
    for first in range(0, p.images, p.chunk):
        images = min(p.chunk, p.images - first)
        rows, size = images * p.pixels, images * p.height * p.row
        source, out = x + first * p.height * p.row, y + first * p.pixels * pitch
        for row in range(rows if bias else 0):
            for at in range(0, pitch, LINE):
                store(out + row * pitch + at, load(bias + at))
        c, a = (out, p.output_rows), (_padded(p, source, scratch, images), p.windows, p.taps)
        ahead = source + size, size, out + rows * pitch, rows * pitch
        multiply(p.product, c + a + (weights, pitch, rows, depth, pitch // LINE, bias) + ahead)


@native
def backward(plan: int, scratch: int, x: int, weights: int, dy: int, dx: int, dw: int) -> None:
    """Either gradient is skipped if its address is 0. `dw` is [tap, output].

    `weights` are [output, kernel row, span], with zeros up to whole lines.
    """
    p = words(plan, _PLAN)
    clear(scratch, p.sums)
    pitch, depth, lines = 4 * p.outputs, p.kernel_rows * p.span, (p.span + LANES - 1) // LANES
    for first in range(0, p.images, p.chunk):
        images = min(p.chunk, p.images - first)
        rows, size = images * p.pixels, images * p.height * p.row
        offset, incoming = first * p.height * p.row, dy + first * p.pixels * pitch
        if dw:
            c, a = (dw, p.output_rows), (_padded(p, x + offset, scratch, images), p.taps, p.windows)
            ahead = x + offset + size, size, incoming + rows * pitch, rows * pitch
            multiply(
                p.product, c + a + (incoming, pitch, depth, rows, pitch // LINE, first) + ahead
            )
        if dx:
            sums, share = scratch + p.sums, size // p.kernel_rows
            clear(sums, images * p.padded_image)
            for row in range(p.kernel_rows):
                c, a = (sums + row * p.padded_row, p.windows), (incoming, p.output_rows, p.floats)
                b = weights + row * lines * LINE, p.kernel_rows * lines * LINE
                ahead = dx + offset + row * share, share, 0, 0
                multiply(p.product, c + a + b + (rows, p.outputs, lines, 1) + ahead)
            _copy(p, dx + offset, sums, images, False)
