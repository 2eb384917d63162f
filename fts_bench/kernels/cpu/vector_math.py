"""Branch-free fp32 functions on vectors. The C library's would take one number at a time."""

import math

import numpy as np

from fts_bench.kernels.cpu.simd import (
    Vec,
    abs,
    as_floats,
    as_ints,
    floor,
    fma,
    inlined,
    sqrt,
    to_floats,
    where,
    zeros,
)

__all__ = ["abs", "cos", "erf", "exp", "floor", "log", "sin", "sqrt", "where"]


def _pieces(constant: float) -> tuple[float, float]:
    """The nearest fp32 number, and what it leaves over."""
    high = float(np.float32(constant))
    return high, constant - high


_LN2, _LN2_REST = _pieces(math.log(2))
_PI, _PI_REST = _pieces(math.pi)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))

# Taylor series, highest power first.
_EXP = tuple(1 / math.factorial(n) for n in range(7, -1, -1))
_ATANH = tuple(2 / n for n in range(9, 0, -2))
_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(6, -1, -1))
_ERF = tuple(
    (-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(5, -1, -1)
)
# Abramowitz and Stegun, formula 7.1.26: within 1.5e-7 of erfc.
_ERFC = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


@inlined
def _polynomial(x: Vec, coefficients: tuple[float, ...]) -> Vec:
    total = fma(x, coefficients[0], coefficients[1])
    for index in range(2, len(coefficients)):
        total = fma(total, x, coefficients[index])
    return total


@inlined
def exp(x: Vec) -> Vec:
    # Results that would be subnormal become 0: many processors are very slow on those.
    bounded = where(x > 89.0, 89.0, where(x < -86.0, -86.0, x))
    shifted = fma(bounded, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    rest = fma(n, -_LN2_REST, fma(n, -_LN2, bounded))
    half_scale = as_floats((as_ints(shifted) + 126) << 23)  # 2ⁿ itself may not fit
    return where(x < -86.0, 0.0, _polynomial(rest, _EXP) * 2.0 * half_scale)


@inlined
def log(x: Vec) -> Vec:
    subnormal = x < 2.0**-126
    bits = as_ints(where(subnormal, x * 2.0**23, x))
    exponent = (bits - _ROOT_HALF_BITS) >> 23
    mantissa = as_floats(bits - (exponent << 23))  # between √½ and √2
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    n = to_floats(exponent) - where(subnormal, 23.0, 0.0)
    result = fma(n, _LN2, ratio * _polynomial(ratio * ratio, _ATANH))
    special = where(x == 0.0, -math.inf, where(x > 0.0, x, math.nan))
    return where((x > 0.0) & (x < math.inf), result, special)


@inlined
def _wave(x: Vec, phase: float) -> Vec:
    """sin(x + phase·π), accurate while |x| is under about a million."""
    shifted = fma(x, 1 / math.pi, phase) + _ROUNDER
    turns = (shifted - _ROUNDER) - phase
    rest = fma(turns, -_PI_REST, fma(turns, -_PI, x))
    rest = where(abs(rest) > 2.0, x * 0.0, rest)  # past that, stay bounded
    sine = rest * _polynomial(rest * rest, _SIN)
    return as_floats(as_ints(sine) ^ (as_ints(shifted) << 31))


@inlined
def sin(x: Vec) -> Vec:
    return _wave(x, 0.0)


@inlined
def cos(x: Vec) -> Vec:
    return _wave(x, 0.5)


@inlined
def erf(x: Vec) -> Vec:
    size = abs(x)
    tail = _polynomial(1.0 / fma(size, 0.3275911, 1.0), _ERFC) * exp(zeros() - x * x)
    outer = where(x < 0.0, tail - 1.0, 1.0 - tail)
    return where(size < 0.5, x * _polynomial(x * x, _ERF), outer)
