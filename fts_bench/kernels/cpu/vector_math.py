"""exp, log, sin, cos and erf on SIMD vectors of float32, for use inside Numba kernels.

The C library's versions take one number at a time. These have no branches: each reduces its
argument to a small range, evaluates a polynomial there, and picks special cases with `where`.
With `abs`, `floor`, `sqrt` and `where`, they are all that a compiled activation may call.
"""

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
)

__all__ = ["abs", "cos", "erf", "exp", "floor", "log", "sin", "sqrt", "where"]


def _split_constant(constant: float) -> tuple[float, float]:
    """Return the nearest float32 and the remainder, which together give twice the precision."""
    high = float(np.float32(constant))
    return high, constant - high


_LN2_HIGH, _LN2_LOW = _split_constant(math.log(2))
_PI_HIGH, _PI_LOW = _split_constant(math.pi)

# The format of a float32.
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_SIGN_BIT = 31
_SMALLEST_NORMAL = 2.0**-126
# Floats this large are spaced 1 apart. So adding it rounds a number to an integer, and leaves that
# integer in the sum's lowest bits. Subtracting it again gives the integer as a float.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))

_EXP_OVERFLOWS = 89.0
# Below this, exp returns 0 to avoid subnormal numbers, which are very slow on many processors.
_EXP_UNDERFLOWS = -86.0

# Taylor series, highest power first. Those of the odd functions are for f(x) / x, in powers of x².
_TWICE_EXP_SERIES = tuple(2 / math.factorial(n) for n in reversed(range(8)))
_TWICE_ATANH_SERIES = tuple(2 / (2 * n + 1) for n in reversed(range(5)))
_SIN_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(7)))
_ERF_SERIES = tuple(
    (-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in reversed(range(6))
)
# Abramowitz and Stegun, formula 7.1.26: for x ≥ 0, erfc(x) is within 1.5e-7 of
# polynomial(1 / (1 + p·x)) · exp(-x²).
_ERFC_P = 0.3275911
_ERFC_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


@inlined
def _polynomial(x: Vec, coefficients: tuple[float, ...]) -> Vec:
    """Evaluate a polynomial by Horner's rule. The highest power comes first."""
    result = fma(x, coefficients[0], coefficients[1])
    for index in range(2, len(coefficients)):
        result = fma(result, x, coefficients[index])
    return result


@inlined
def exp(x: Vec) -> Vec:
    """Return eˣ, as 2ⁿ · exp(remainder), where x = n · ln 2 + remainder."""
    underflows = x < _EXP_UNDERFLOWS
    clamped = where(x > _EXP_OVERFLOWS, _EXP_OVERFLOWS, where(underflows, _EXP_UNDERFLOWS, x))
    n_in_low_bits = fma(clamped, 1 / math.log(2), _ROUNDER)
    n = n_in_low_bits - _ROUNDER
    remainder = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, clamped))
    # Build 2ⁿ⁻¹ from its exponent bits. 2ⁿ itself could overflow where the result doesn't.
    half_power = as_floats((as_ints(n_in_low_bits) + (_EXPONENT_BIAS - 1)) << _MANTISSA_BITS)
    return where(underflows, 0.0, _polynomial(remainder, _TWICE_EXP_SERIES) * half_power)


@inlined
def log(x: Vec) -> Vec:
    """Return ln x, as n · ln 2 + ln m, where x = 2ⁿ · m and m is between √½ and √2."""
    # A subnormal number has no usable exponent bits, so scale it up first.
    is_subnormal = x < _SMALLEST_NORMAL
    bits = as_ints(where(is_subnormal, x * 2.0**_MANTISSA_BITS, x))
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    m = as_floats(bits - (exponent << _MANTISSA_BITS))
    n = to_floats(exponent) - where(is_subnormal, _MANTISSA_BITS, 0.0)

    ratio = (m - 1.0) / (m + 1.0)  # ln m = 2 · atanh(ratio)
    log_m = ratio * _polynomial(ratio * ratio, _TWICE_ATANH_SERIES)
    is_ordinary = (x > 0.0) & (x < math.inf)
    special_result = where(x == 0.0, -math.inf, where(x > 0.0, math.inf, math.nan))
    return where(is_ordinary, fma(n, _LN2_HIGH, log_m), special_result)


@inlined
def _shifted_sin(x: Vec, phase: float) -> Vec:
    """Return sin(x + phase · π), as (-1)ⁿ · sin(remainder), where the angle is n · π + remainder.

    It is accurate while |x| is under about a million.
    """
    n_in_low_bits = fma(x, 1 / math.pi, phase) + _ROUNDER
    half_turns = (n_in_low_bits - _ROUNDER) - phase
    remainder = fma(half_turns, -_PI_LOW, fma(half_turns, -_PI_HIGH, x))
    # For a huge x the reduction fails. Return 0 to stay bounded, or NaN if x is infinite.
    remainder = where(abs(remainder) > 2.0, x * 0.0, remainder)
    sine = remainder * _polynomial(remainder * remainder, _SIN_SERIES)
    sign_if_n_is_odd = as_ints(n_in_low_bits) << _SIGN_BIT
    return as_floats(as_ints(sine) ^ sign_if_n_is_odd)


@inlined
def sin(x: Vec) -> Vec:
    """Return the sine of x."""
    return _shifted_sin(x, 0.0)


@inlined
def cos(x: Vec) -> Vec:
    """Return the cosine of x."""
    return _shifted_sin(x, 0.5)


@inlined
def erf(x: Vec) -> Vec:
    """Return the error function: from its Taylor series near 0, and from erfc further out."""
    magnitude = abs(x)
    near_zero = x * _polynomial(x * x, _ERF_SERIES)
    t = 1.0 / fma(magnitude, _ERFC_P, 1.0)
    erfc = _polynomial(t, _ERFC_POLYNOMIAL) * exp(0.0 - x * x)
    far_from_zero = where(x < 0.0, erfc - 1.0, 1.0 - erfc)
    return where(magnitude < 0.5, near_zero, far_from_zero)
