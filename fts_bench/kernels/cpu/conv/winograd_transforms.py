"""The linear transforms of Winograd's F(4 × 4, 3 × 3) convolution (Lavin and Gray, 2016).

In one dimension, four outputs of a 3-tap filter g on six inputs d are

    y = Aᵀ · ((G · g) * (Bᵀ · d))

where `*` is elementwise, so it takes 6 multiplications instead of 12. A 2-D transform is the 1-D
one applied down the columns, and then along the rows. The functions here apply Bᵀ and Aᵀ, and their
transposes for the backward pass, to SIMD vectors of 16 channels. G is applied as a plain matrix.
"""

import numpy as np

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES
from fts_bench.kernels.cpu.simd import (
    LINE,
    Vec,
    fma,
    fma_tile,
    inlined,
    kernel,
    load,
    load_float,
    load_tile,
    store_tile,
    zero_tile,
)

TILE_SIDE = 4  # outputs along one side of a tile
POINTS = 6  # values along one side of a transformed tile, and of the inputs that it covers
TILE_POINTS = POINTS * POINTS
_FILTER_TAPS = 3 * 3

# The transforms evaluate polynomials at the points 0, ±P, ±Q and infinity. These lose less to
# rounding than the usual ±1 and ±2. The formulas below rely on P² · Q² = 1.
_P, _Q = 0.5**0.5, 2**0.5
_P2, _Q2 = 0.5, 2.0  # their squares


def _filter_matrix() -> np.ndarray:
    """Returns G in two dimensions: the [36, 9] matrix that transforms a 3 × 3 filter."""
    points = [0, _P, -_P, _Q, -_Q]
    rows = []
    for point in points:
        denominator = np.prod([point - other for other in points if other != point])
        rows.append(point ** np.arange(3) / denominator)
    rows.append(np.array([0, 0, 1]))  # for the point at infinity
    return np.kron(rows, rows).astype(np.float32)


FILTER_MATRIX = _filter_matrix()


@inlined
def _at_both_signs(even: Vec, odd: Vec, point: float) -> tuple[Vec, Vec]:
    """Returns a polynomial's values at `point` and `-point`, from its even and odd parts."""
    return fma(odd, point, even), fma(odd, -point, even)


@inlined
def transform_input(base: int, offsets: tuple[int, ...]) -> tuple[Vec, ...]:
    """Returns Bᵀ · d, for the six inputs at `base + offsets[i]`."""
    d0, d1, d2 = load(base + offsets[0]), load(base + offsets[1]), load(base + offsets[2])
    d3, d4, d5 = load(base + offsets[3]), load(base + offsets[4]), load(base + offsets[5])
    m0 = fma(d2, -_P2 - _Q2, d0 + d4)
    m1, m2 = _at_both_signs(fma(d2, -_Q2, d4), fma(d1, -_Q2, d3), _P)
    m3, m4 = _at_both_signs(fma(d2, -_P2, d4), fma(d1, -_P2, d3), _Q)
    m5 = fma(d3, -_P2 - _Q2, d1 + d5)
    return m0, m1, m2, m3, m4, m5


@inlined
def transform_output_gradient(base: int, offsets: tuple[int, ...]) -> tuple[Vec, ...]:
    """Returns A · y, for the gradients of the four outputs at `base + offsets[i]`."""
    y0, y1 = load(base + offsets[0]), load(base + offsets[1])
    y2, y3 = load(base + offsets[2]), load(base + offsets[3])
    m1, m2 = _at_both_signs(fma(y2, _P2, y0), fma(y3, _P2, y1), _P)
    m3, m4 = _at_both_signs(fma(y2, _Q2, y0), fma(y3, _Q2, y1), _Q)
    return y0, m1, m2, m3, m4, y3


@inlined
def _load_even_and_odd(address: int, stride: int) -> tuple[Vec, ...]:
    """Loads six transformed values, and splits the pairs at ±P and ±Q into even and odd parts."""
    m0, m1, m2 = load(address), load(address + stride), load(address + 2 * stride)
    m3, m4, m5 = load(address + 3 * stride), load(address + 4 * stride), load(address + 5 * stride)
    return m0, m1 + m2, m3 + m4, (m1 - m2) * _P, (m3 - m4) * _Q, m5


@inlined
def recover_output(address: int, stride: int) -> tuple[Vec, ...]:
    """Returns the four outputs Aᵀ · m, for six values that lie `stride` bytes apart."""
    m0, even_p, even_q, odd_p, odd_q, m5 = _load_even_and_odd(address, stride)
    y0 = m0 + even_p + even_q
    y1 = odd_p + odd_q
    y2 = fma(even_p, _P2, even_q * _Q2)
    y3 = fma(odd_p, _P2, fma(odd_q, _Q2, m5))
    return y0, y1, y2, y3


@inlined
def recover_input_gradient(
    address: int, stride: int, overlap0: Vec, overlap1: Vec
) -> tuple[Vec, ...]:
    """Returns the gradients of six inputs, B · m, for six values that lie `stride` bytes apart.

    The first two inputs are also the last two of the previous tile, whose gradients for them are
    `overlap0` and `overlap1`. Those are added in.
    """
    m0, even_p, even_q, odd_p, odd_q, m5 = _load_even_and_odd(address, stride)
    d0 = m0 + overlap0
    d1 = fma(odd_p, -_Q2, fma(odd_q, -_P2, m5)) + overlap1
    d2 = fma(even_p, -_Q2, fma(even_q, -_P2, m0 * (-_P2 - _Q2)))
    d3 = fma(m5, -_P2 - _Q2, odd_p + odd_q)
    d4 = m0 + even_p + even_q
    return d0, d1, d2, d3, d4, m5


@kernel
def transform_filters(matrix: int, source: int, target: int, size: int, transpose: bool) -> None:
    """Computes `target = FILTER_MATRIX @ source`, or for gradients, `FILTER_MATRIX.T @ source`.

    `matrix` is the address of `FILTER_MATRIX`. A row of `source` or `target` is `size` bytes long,
    with one value for each filter.
    """
    rows, depth = TILE_POINTS, _FILTER_TAPS
    row_stride, column_stride = FLOAT_BYTES * _FILTER_TAPS, FLOAT_BYTES
    if transpose:
        rows, depth = depth, rows
        row_stride, column_stride = column_stride, row_stride
    for offset in range(0, size, 4 * LINE):
        for row in range(rows):
            sums = zero_tile(4)
            for k in range(depth):
                coefficient = load_float(matrix + row * row_stride + k * column_stride)
                sums = fma_tile(coefficient, load_tile(source + k * size + offset, sums), sums)
            store_tile(target + row * size + offset, sums)
