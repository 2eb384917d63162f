"""Kernels for 3 × 3 convolutions at stride 1, channels last, by Winograd's F(4 × 4, 3 × 3).

A tile of 4 × 4 outputs takes 36 multiplications where the definition takes 144 (Lavin and Gray,
2016). A strip is a row of tiles. A chunk of strips is transformed down its columns into six bands,
which stay in L2. Sixteen tiles of a band at a time are transformed along it into six planes, which
stay in L1, are multiplied by their weights, and go back. A plane is made of square blocks, each of
16 tiles by 16 channels, and its weights are blocks too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fts_bench.kernels.cpu import simd
from fts_bench.kernels.cpu.conv.products import (
    BLOCK,
    add_transposed_blocks,
    clear,
    fetch,
    multiply_blocks,
    words,
)
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    Vec,
    fma,
    inlined,
    kernel,
    load,
    load_float,
    load_word,
    store,
    zeros,
)

# The points are 0, ±A, ±B and infinity. These lose less to rounding than the usual ±1 and ±2.
_A, _B = 0.5**0.5, 2**0.5
_A2, _B2 = 0.5, 2.0
PLANES = 36


def weight_transform() -> np.ndarray:
    """From a filter's 9 weights to its 36."""
    points = [0, _A, -_A, _B, -_B]
    rows = [p ** np.arange(3) / np.prod([p - q for q in points if q != p]) for p in points]
    return np.kron(*[np.array([*rows, [0, 0, 1]])] * 2).astype(np.float32)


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
    """The transpose of `_to_outputs`."""
    y0, y1, y2, y3 = load(at + rows[0]), load(at + rows[1]), load(at + rows[2]), load(at + rows[3])
    m1, m2 = _mirrored(fma(y2, _A2, y0), fma(y3, _A2, y1), _A)
    m3, m4 = _mirrored(fma(y2, _B2, y0), fma(y3, _B2, y1), _B)
    return y0, m1, m2, m3, m4, y3


@inlined
def _parts(at: int, step: int) -> tuple[Vec, ...]:
    m1, m2, m3, m4 = load(at + step), load(at + 2 * step), load(at + 3 * step), load(at + 4 * step)
    return load(at), m1 + m2, m3 + m4, (m1 - m2) * _A, (m3 - m4) * _B, load(at + 5 * step)


@inlined
def _to_outputs(at: int, step: int) -> tuple[Vec, ...]:
    first, even_a, even_b, odd_a, odd_b, last = _parts(at, step)
    y3 = fma(odd_a, _A2, fma(odd_b, _B2, last))
    return first + even_a + even_b, odd_a + odd_b, fma(even_a, _A2, even_b * _B2), y3


@inlined
def _to_gradients(at: int, step: int, left0: Vec, left1: Vec) -> tuple[Vec, ...]:
    """The transpose of `_of_inputs`, plus what the tile before left where the two overlap."""
    first, even_a, even_b, odd_a, odd_b, last = _parts(at, step)
    d1 = fma(odd_a, -_B2, fma(odd_b, -_A2, last)) + left1
    d2 = fma(even_a, -_B2, fma(even_b, -_A2, first * (-_A2 - _B2)))
    d3 = fma(last, -_A2 - _B2, odd_a + odd_b)
    return first + left0, d1, d2, d3, first + even_a + even_b, last


@inlined
def _put(at: int, step: int, lines: tuple[Vec, ...]) -> None:
    for n in range(len(lines)):
        store(at + n * step, lines[n])


class Side(NamedTuple):
    """A convolution's input or output. Lengths in memory are in bytes."""

    height: int = 0
    row: int = 0  # the length of one
    pixel: int = 0
    padding: int = 0
    down: int = 0  # strips in an image
    strip: int = 0  # the length of one in a band
    band: int = 0  # the length of one
    plane: int = 0
    corners: int = 0  # a table of each tile's offset in a band
    # Offsets in the scratch:
    bands: int = 0
    planes: int = 0
    nothing: int = 0  # a row of zeros
    waste: int = 0  # a row for what falls outside the image


class Plan(NamedTuple):
    strips: int = 0
    chunk: int = 0  # strips at a time
    across: int = 0  # tiles in a strip
    transform: int = 0  # the address of `weight_transform()`
    # Offsets in the scratch, of [plane, line of outputs, input], or backward the other way round:
    sums: int = 0
    weights: int = 0  # the last part


_PLAN, _SIDE = Plan(), Side()
_PLAN_BYTES, _SIDE_BYTES = 8 * len(_PLAN), 8 * len(_SIDE)


@inlined
def _rows(side: Side, images: int, strip: int, outside: int) -> tuple[int, ...]:
    """The addresses of a strip's six rows, with `outside` for any beyond the image."""
    image, top = strip // side.down, strip % side.down * 4 - side.padding
    at, height = images + (image * side.height + top) * side.row, side.height - top
    return (
        at if top >= 0 else outside,
        at + side.row if height > 1 else outside,
        at + 2 * side.row if height > 2 else outside,
        at + 3 * side.row if height > 3 else outside,
        at + 4 * side.row if height > 4 else outside,
        at + 5 * side.row if height > 5 else outside,
    )


@inlined
def _start(side: Side, images: int, strip: int) -> int:
    return images + (strip // side.down * side.height + strip % side.down * 4) * side.row


@kernel
def _to_bands(
    transform: Callable[..., Any], side: Side, scratch: int, images: int, first: int, strips: int
) -> None:
    for strip in range(strips):
        rows = _rows(side, images, first + strip, scratch + side.nothing)
        target = scratch + side.bands + strip * side.strip + side.padding * side.pixel
        for at in range(0, side.row, LINE):
            _put(target + at, side.band, transform(at, rows))


@inlined
def _to_planes(
    transform: Callable[..., Any], side: Side, scratch: int, band: int, first: int, tiles: int
) -> None:
    pixel, planes = side.pixel, scratch + side.planes
    columns = 0, pixel, 2 * pixel, 3 * pixel, 4 * pixel, 5 * pixel
    if tiles < LANES:
        clear(planes, 6 * side.plane)
    for unit in range(0, pixel, LINE):
        source = scratch + side.bands + band * side.band + unit
        for tile in range(tiles):
            at = source + load_word(side.corners + 8 * (first + tile))
            _put(planes + unit * LANES + tile * LINE, side.plane, transform(at, columns))


@kernel
def _mix(
    matrix: int, rows: int, down: int, terms: int, along: int, source: int, target: int, size: int
) -> None:
    """A small matrix times rows of `size` bytes."""
    for start in range(0, size, 4 * LINE):
        for row in range(rows):
            total = simd.zero_tile(4)
            for term in range(terms):
                tile = simd.load_tile(source + term * size + start, total)
                total = simd.fma_tile(load_float(matrix + row * down + term * along), tile, total)
            simd.store_tile(target + row * size + start, total)


@native
def forward(plan: int, scratch: int, x: int, weights: int, bias: int, y: int) -> None:
    """`plan` has a `Plan` and the `Side` of each of x and y. `bias` fills a row of y, or is 0."""
    p, ins = words(plan, _PLAN), words(plan + _PLAN_BYTES, _SIDE)
    outs = words(plan + _PLAN_BYTES + _SIDE_BYTES, _SIDE)
    size, depth = ins.pixel * outs.pixel // 4, ins.pixel // LINE
    clear(scratch, p.weights)
    _mix(p.transform, PLANES, 4 * 9, 9, 4, weights, scratch + p.weights, size)
    for first in range(0, p.strips, p.chunk):
        strips = min(p.chunk, p.strips - first)
        tiles = strips * p.across
        _to_bands(_of_inputs, ins, scratch, x, first, strips)
        shares = PLANES * -(-tiles // LANES) * (outs.pixel // LINE)
        next_x, x_pace = _start(ins, x, first + strips), (4 * strips + 1) * ins.row // shares
        next_y, y_pace = _start(outs, y, first), 4 * strips * outs.row // shares
        for band in range(6):
            for tile in range(0, tiles, LANES):
                count, planes = min(LANES, tiles - tile), scratch + outs.planes
                _to_planes(_of_inputs, ins, scratch, band, tile, count)
                u = scratch + p.weights + 6 * band * size
                for n in range(6):
                    for unit in range(0, outs.pixel, LINE):
                        next_x, next_y = fetch(next_x, x_pace), fetch(next_y, y_pace)
                        v = scratch + ins.planes + n * ins.plane
                        multiply_blocks(planes + n * outs.plane + unit * LANES, v, u, depth)
                        u += depth * BLOCK
                for unit in range(0, outs.pixel, LINE):
                    target = scratch + outs.bands + band * outs.band + unit
                    for n in range(count):
                        found = _to_outputs(planes + unit * LANES + n * LINE, outs.plane)
                        _put(target + load_word(outs.corners + 8 * (tile + n)), outs.pixel, found)
        for strip in range(strips):
            rows = _rows(outs, y, first + strip, scratch + outs.waste)
            for at in range(0, outs.row, LINE):
                found = _to_outputs(scratch + outs.bands + strip * outs.strip + at, outs.band)
                shift = load(bias + at) if bias else zeros()
                for n in range(4):
                    store(rows[n] + at, found[n] + shift)


@kernel
def _from_bands(side: Side, scratch: int, dx: int, first: int, strips: int) -> None:
    for strip in range(strips):
        rows, nothing = _rows(side, dx, first + strip, scratch + side.waste), scratch + side.nothing
        above = rows[:2] if (first + strip) % side.down else (nothing, nothing)
        source = scratch + side.bands + strip * side.strip
        for at in range(0, side.row, LINE):
            start = source + side.padding * side.pixel + at
            found = _to_gradients(start, side.band, load(above[0] + at), load(above[1] + at))
            for n in range(6):
                store(rows[n] + at, found[n])
        for band in range(6):  # a strip's first tile has none before it
            clear(source + band * side.band, 2 * side.pixel)


@native
def backward(plan: int, scratch: int, x: int, weights: int, dy: int, dx: int, dw: int) -> None:
    """`plan` has a third `Side`, for dx. Both gradients come from one transform of dy."""
    p, ins = words(plan, _PLAN), words(plan + _PLAN_BYTES, _SIDE)
    outs = words(plan + _PLAN_BYTES + _SIDE_BYTES, _SIDE)
    back = words(plan + _PLAN_BYTES + 2 * _SIDE_BYTES, _SIDE)
    size, depth = ins.pixel * outs.pixel // 4, outs.pixel // LINE
    clear(scratch, p.weights)
    _mix(p.transform, PLANES, 4 * 9, 9, 4, weights, scratch + p.weights, size)
    for first in range(0, p.strips, p.chunk):
        strips = min(p.chunk, p.strips - first)
        tiles = strips * p.across
        _to_bands(_of_inputs, ins, scratch, x, first, strips)
        _to_bands(_of_gradients, outs, scratch, dy, first, strips)
        shares = PLANES * -(-tiles // LANES) * (ins.pixel // LINE)
        next_x, x_pace = _start(ins, x, first + strips), (4 * strips + 1) * ins.row // shares
        next_dy, y_pace = _start(outs, dy, first + strips), 4 * strips * outs.row // shares
        next_dx = _start(ins, dx, first)
        for band in range(6):
            for tile in range(0, tiles, LANES):
                count, offset = min(LANES, tiles - tile), 6 * band * size
                _to_planes(_of_inputs, ins, scratch, band, tile, count)
                _to_planes(_of_gradients, outs, scratch, band, tile, count)
                for n in range(6):
                    for unit in range(0, ins.pixel, LINE):
                        v = scratch + ins.planes + n * ins.plane + unit * LANES
                        m = scratch + outs.planes + n * outs.plane
                        next_x, next_dy = fetch(next_x, x_pace), fetch(next_dy, y_pace)
                        for at in range(0, depth * BLOCK, BLOCK):
                            add_transposed_blocks(scratch + p.sums + offset + at, m + at, v, 1)
                        next_dx = fetch(next_dx, x_pace)
                        multiply_blocks(v, m, scratch + p.weights + offset, depth)
                        offset += depth * BLOCK
                for unit in range(0, ins.pixel, LINE):
                    source = scratch + ins.planes + unit * LANES
                    target = scratch + back.bands + band * ins.band + unit
                    for n in range(count):
                        at = target + load_word(ins.corners + 8 * (tile + n))
                        left = load(at), load(at + ins.pixel)
                        _put(at, ins.pixel, _to_gradients(source + n * LINE, ins.plane, *left))
        _from_bands(back, scratch, dx, first, strips)
    _mix(p.transform, 9, 4, PLANES, 4 * 9, scratch + p.sums, dw, size)
