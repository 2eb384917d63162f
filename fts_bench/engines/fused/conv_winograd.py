"""Kernels for 3 × 3 convolutions at stride 1, channels last, by Winograd's F(4 × 4, 3 × 3).

A tile of 4 × 4 outputs takes 36 multiplications where the definition takes 144 (Lavin and Gray,
2016). A strip is a row of tiles. A chunk of strips is spread over 36 planes of [tile, channel],
each plane is multiplied by its weights, and the planes are gathered again, all within L2.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fts_bench.engines.cpu.simd import (
    LINE,
    Vec,
    fma,
    inlined,
    kernel,
    load,
    load_word,
    store,
    zeros,
)
from fts_bench.engines.fused.conv_product import multiply, words
from fts_bench.engines.fused.native import native

# The points are 0, ±A, ±B and infinity. These lose less to rounding than the usual ±1 and ±2.
_A, _B = 0.5**0.5, 2**0.5
_A2, _B2 = 0.5, 2.0
PLANES = 36


def weight_transform() -> np.ndarray:
    """From a filter's 9 weights to its 36."""
    points = [0, _A, -_A, _B, -_B]
    rows = [p ** np.arange(3) / np.prod([p - q for q in points if q != p]) for p in points]
    return np.kron(*[np.array([*rows, [0, 0, 1]])] * 2)


@inlined
def _mirrored(even: Vec, odd: Vec, point: float) -> tuple[Vec, Vec]:
    return fma(odd, point, even), fma(odd, -point, even)


@inlined
def _of_inputs(at: int, rows: tuple[int, ...]) -> tuple[Vec, ...]:
    d0, d1, d2 = load(at + rows[0]), load(at + rows[1]), load(at + rows[2])
    d3, d4, d5 = load(at + rows[3]), load(at + rows[4]), load(at + rows[5])
    m1, m2 = _mirrored(fma(d2, -_B2, d4), fma(d1, -_B2, d3), _A)
    m3, m4 = _mirrored(fma(d2, -_A2, d4), fma(d1, -_A2, d3), _B)
    return fma(d2, -_A2 - _B2, d0 + d4), m1, m2, m3, m4, fma(d3, -_A2 - _B2, d1 + d5)


@inlined
def _of_gradients(at: int, rows: tuple[int, ...]) -> tuple[Vec, ...]:
    """The transpose of `_outputs`."""
    y0, y1, y2, y3 = load(at + rows[0]), load(at + rows[1]), load(at + rows[2]), load(at + rows[3])
    m1, m2 = _mirrored(fma(y2, _A2, y0), fma(y3, _A2, y1), _A)
    m3, m4 = _mirrored(fma(y2, _B2, y0), fma(y3, _B2, y1), _B)
    return y0, m1, m2, m3, m4, y3


@inlined
def _outputs(at: int, step: int) -> tuple[Vec, ...]:
    m1, m2, m3, m4 = load(at + step), load(at + 2 * step), load(at + 3 * step), load(at + 4 * step)
    even_a, even_b, odd_a, odd_b = m1 + m2, m3 + m4, (m1 - m2) * _A, (m3 - m4) * _B
    last = fma(odd_a, _A2, fma(odd_b, _B2, load(at + 5 * step)))
    return load(at) + even_a + even_b, odd_a + odd_b, fma(even_a, _A2, even_b * _B2), last


@inlined
def _put(at: int, step: int, lines: tuple[Vec, ...]) -> None:
    for n in range(len(lines)):
        store(at + n * step, lines[n])


class Side(NamedTuple):
    """A convolution's input or output, with room for a chunk of its planes."""

    address: int = 0
    height: int = 0
    width: int = 0
    pixel: int = 0  # bytes
    padding: int = 0
    down: int = 0  # tiles
    across: int = 0
    planes: int = 0
    plane: int = 0  # bytes
    tiles: int = 0  # a table of their offsets in a plane
    corners: int = 0  # a table of the offsets, in a padded row, of each tile's first pixel's lines
    strip: int = 0  # room for seven padded rows


class Plan(NamedTuple):
    product: int = 0
    strips: int = 0
    chunk: int = 0  # strips at a time
    floats: int = 0  # a table of the offsets of adjacent values


_SIDE, _PLAN = Side(), Plan()


@inlined
def _rows(side: Side, strip: int, outside: int) -> tuple[int, ...]:
    """The addresses of a strip's six rows, with `outside` for any beyond the image."""
    image, top, length = (
        strip // side.down,
        strip % side.down * 4 - side.padding,
        side.width * side.pixel,
    )
    at, height = side.address + (image * side.height + top) * length, side.height - top
    return (
        at if top >= 0 else outside,
        at + length if top >= -1 and height > 1 else outside,
        at + 2 * length if height > 2 else outside,
        at + 3 * length if height > 3 else outside,
        at + 4 * length if height > 4 else outside,
        at + 5 * length if height > 5 else outside,
    )


@kernel
def _spread(transform: Callable[..., Any], side: Side, first: int, strips: int) -> None:
    pixel, pitch = side.pixel, (4 * side.across + 2) * side.pixel
    lines = side.across * pixel // LINE
    columns = (0, pixel, 2 * pixel, 3 * pixel, 4 * pixel, 5 * pixel)
    for at in range(0, 7 * pitch, LINE):
        store(side.strip + at, zeros())
    for strip in range(strips):
        rows = _rows(side, first + strip, side.strip + 6 * pitch)
        for at in range(0, side.width * pixel, LINE):
            _put(side.strip + side.padding * pixel + at, pitch, transform(at, rows))
        for row in range(6):
            source = side.strip + row * pitch
            target = side.planes + 6 * row * side.plane + strip * side.across * pixel
            for line in range(lines):
                at = source + load_word(side.corners + 8 * line)
                _put(target + line * LINE, side.plane, transform(at, columns))


@kernel
def _gather(side: Side, first: int, strips: int, bias: int) -> None:
    pixel, pitch = side.pixel, (4 * side.across + 2) * side.pixel
    lines = side.across * pixel // LINE
    for strip in range(strips):
        for row in range(6):
            source = side.planes + 6 * row * side.plane + strip * side.across * pixel
            target = side.strip + row * pitch
            for line in range(lines):
                at = target + load_word(side.corners + 8 * line)
                _put(at, pixel, _outputs(source + line * LINE, side.plane))
        rows = _rows(side, first + strip, side.strip + 6 * pitch)
        for at in range(0, side.width * pixel, LINE):
            found, shift = _outputs(side.strip + at, pitch), load(bias + at)
            for n in range(4):
                store(rows[n] + at, found[n] + shift)


@inlined
def _share(side: Side, first: int, strips: int, plane: int) -> tuple[int, int]:
    """One 36th of these strips' memory, to be fetched while a plane is multiplied."""
    length = side.width * side.pixel
    start = side.address + (first // side.down * side.height + first % side.down * 4) * length
    size = (4 * strips + 1) * length // PLANES
    return start + plane * size, size


@native
def convolve(plan: int, source: int, target: int, weights: int, bias: int) -> None:
    """`weights` are [plane, input, output], and `bias` is repeated for a row of pixels."""
    p, x, y = words(plan, _PLAN), words(source, _SIDE), words(target, _SIDE)
    inputs = x.pixel // 4
    for first in range(0, p.strips, p.chunk):
        strips = min(p.chunk, p.strips - first)
        _spread(_of_inputs, x, first, strips)
        for n in range(PLANES):
            c, a = (y.planes + n * y.plane, y.tiles), (x.planes + n * x.plane, x.tiles, p.floats)
            b = weights + n * inputs * y.pixel, y.pixel
            ahead = _share(x, first + strips, strips, n) + _share(y, first, strips, n)
            multiply(p.product, c + a + b + (strips * x.across, inputs, y.pixel // LINE, 0) + ahead)
        _gather(y, first, strips, bias)


@native
def weight_gradient(plan: int, source: int, target: int, sums: int) -> None:
    """`sums` are [plane, output, input]."""
    p, x, dy = words(plan, _PLAN), words(source, _SIDE), words(target, _SIDE)
    outputs = dy.pixel // 4
    for first in range(0, p.strips, p.chunk):
        strips = min(p.chunk, p.strips - first)
        _spread(_of_inputs, x, first, strips)
        _spread(_of_gradients, dy, first, strips)
        for n in range(PLANES):
            c, b = (sums + n * outputs * x.pixel, x.tiles), (x.planes + n * x.plane, x.pixel)
            a = dy.planes + n * dy.plane, p.floats, dy.tiles
            sizes = outputs, strips * x.across, x.pixel // LINE
            ahead = _share(x, first + strips, strips, n) + _share(dy, first + strips, strips, n)
            multiply(p.product, c + a + b + sizes + (first,) + ahead)
