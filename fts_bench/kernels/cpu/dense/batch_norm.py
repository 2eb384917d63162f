"""Kernels for act(norm(x) + norm(other)), over rows of whole cache lines of channels.

A norm is a table with four rows of channels: mean, 1 / deviation, scale and bias. They work in
pieces that stay in L1, and ask for the next piece while the activation computes this one.
"""

from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LINE,
    call,
    fma,
    inlined,
    kernel,
    load,
    prefetch,
    sqrt,
    store,
    zeros,
)

PIECE = 2048  # bytes
_SAMPLES = 16


@inlined
def _piece(pitch: int) -> int:
    return max(PIECE // pitch, 1) * pitch


@inlined
def _add(address: int, value: object) -> None:
    store(address, load(address) + value)


@kernel
def _measure(x: int, size: int, pitch: int, norm: int) -> None:
    """Leaves the mean and the variance. One pass is enough about a point that is near the mean."""
    rows, piece = size // pitch, _piece(pitch)
    for unit in range(0, pitch, LINE):
        total = zeros()
        for sample in range(_SAMPLES):
            total = total + load(x + sample * (rows - 1) // _SAMPLES * pitch + unit)
        store(norm + unit, total / _SAMPLES)
        store(norm + pitch + unit, zeros())
        store(norm + 2 * pitch + unit, zeros())
    for start in range(0, size, piece):
        for unit in range(0, pitch, LINE):
            pivot, total, squares = load(norm + unit), zeros(), zeros()
            for at in range(x + start + unit, x + min(start + piece, size), pitch):
                prefetch(at + AHEAD)
                gap = load(at) - pivot
                total, squares = total + gap, fma(gap, gap, squares)
            _add(norm + pitch + unit, squares)
            _add(norm + 2 * pitch + unit, total)
    for at in range(norm, norm + pitch, LINE):
        gap = load(at + 2 * pitch) / rows
        _add(at, gap)
        store(at + pitch, load(at + pitch) / rows - gap * gap)


@native
def prepare(
    x: int,
    size: int,
    pitch: int,
    norm: int,
    weight: int,
    bias: int,
    means: int,
    variances: int,
    training: int,
    momentum: float,
    eps: float,
) -> None:
    """Fill `norm`, and in training update the running `means` and `variances`, if any."""
    if training:
        _measure(x, size, pitch, norm)
    for unit in range(0, pitch, LINE):
        at = norm + unit
        mean = load(at if training else means + unit)
        variance = load(at + pitch if training else variances + unit)
        if training and means:
            unbiased = variance * (size / (size - pitch))
            store(means + unit, fma(load(means + unit), 1 - momentum, mean * momentum))
            store(variances + unit, fma(load(variances + unit), 1 - momentum, unbiased * momentum))
        inverse = 1.0 / sqrt(variance + eps)
        store(at, mean)
        store(at + pitch, inverse)
        store(at + 2 * pitch, inverse * load(weight + unit) if weight else inverse)
        store(at + 3 * pitch, load(bias + unit) if bias else zeros())


@kernel
def _normalise(x: int, norm: int, out: int, size: int, pitch: int, adding: bool) -> None:
    for unit in range(0, pitch, LINE):
        mean, scale = load(norm + unit), load(norm + 2 * pitch + unit)
        bias = load(norm + 3 * pitch + unit)
        for at in range(unit, size, pitch):
            prefetch(x + at + AHEAD)
            value = fma(load(x + at) - mean, scale, bias)
            store(out + at, value + load(out + at) if adding else value)


@native
def forward(
    x: int,
    norm: int,
    other: int,
    other_norm: int,
    size: int,
    pitch: int,
    out: int,
    activate: int,
    width: int,
    table: int,
) -> None:
    """`other` and `activate` may be 0."""
    piece = _piece(pitch)
    for start in range(0, size, piece):
        part, target = min(piece, size - start), out + start
        for term in range(2 if other else 1):
            source, its_norm = (other, other_norm) if term else (x, norm)
            _normalise(source + start, its_norm, target, part, pitch, term > 0)
        if activate:
            call(activate, (target, target, part // 4, width, table))


@kernel
def _correlate(x: int, norm: int, gradient: int, size: int, pitch: int, sums: int) -> None:
    for unit in range(0, pitch, LINE):
        mean, inverse = load(norm + unit), load(norm + pitch + unit)
        total, products = zeros(), zeros()
        for at in range(unit, size, pitch):
            slope = load(gradient + at)
            total, products = total + slope, fma(slope, load(x + at) - mean, products)
        _add(sums + unit, products * inverse)
        _add(sums + pitch + unit, total)


@native
def backward_sums(
    x: int,
    norm: int,
    other: int,
    other_norm: int,
    size: int,
    pitch: int,
    incoming: int,
    gradient: int,
    sums: int,
    slopes: int,
    width: int,
    table: int,
    activation_sums: int,
) -> None:
    """Leave the `gradient` before the activation; with no `slopes`, it has to be `incoming`.

    `sums` gains the gradients of the weight and the bias of each norm.
    """
    piece, terms = _piece(pitch), 2 if other else 1
    for start in range(0, size, piece):
        part, target = min(piece, size - start), gradient + start
        if slopes:
            for term in range(terms):
                source, its_norm = (other, other_norm) if term else (x, norm)
                _normalise(source + start, its_norm, target, part, pitch, term > 0)
            call(
                slopes, (target, incoming + start, target, part // 4, width, table, activation_sums)
            )
        for term in range(terms):
            source, its_norm = (other, other_norm) if term else (x, norm)
            _correlate(source + start, its_norm, target, part, pitch, sums + 2 * term * pitch)


@native
def backward_input(
    x: int, norm: int, size: int, pitch: int, gradient: int, sums: int, share: float, out: int
) -> None:
    """`share` is a row's weight in the statistics. It starts from the end, which is still in L2."""
    piece = _piece(pitch)
    for start in range((size - 1) // piece * piece, -1, -piece):
        for unit in range(0, pitch, LINE):
            mean, scale = load(norm + unit), load(norm + 2 * pitch + unit)
            tilt = load(sums + unit) * load(norm + pitch + unit) * -share
            level = load(sums + pitch + unit) * share
            for at in range(start + unit, min(start + piece, size), pitch):
                prefetch(x + at - AHEAD)
                prefetch(gradient + at - AHEAD)
                store(out + at, fma(load(x + at) - mean, tilt, load(gradient + at) - level) * scale)
