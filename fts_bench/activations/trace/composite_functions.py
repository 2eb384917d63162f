"""Mathematical functions for generated kernels, built from the primitives in `symbolic.py`.

Calling one on a symbolic value writes its source code. Numba and Triton compile the same source,
so neither needs its own version of these functions. They are accurate in float32.

Generated code has no branches: `where` computes both alternatives and picks one. The source text
is hashed into the keys of stored runs, so even reordering a computation here changes those keys.
"""

import math

from fts_bench.activations.trace.symbolic import (
    Operand,
    SymbolicValue,
    absolute,
    as_boolean,
    exp,
    floor,
    log,
    sqrt,
    where,
)

# Above this, x² ± 1 is x² in float32. For much larger x, the square would overflow.
_LARGE = 1e4
# A whole exponent up to this size becomes repeated multiplication.
_MAX_UNROLLED_POWER = 16


def logical_and(a: Operand, b: Operand) -> Operand:
    return as_boolean(where(a, b, 0.0))


def logical_or(a: Operand, b: Operand) -> Operand:
    return as_boolean(where(a, 1.0, b))


def is_nan(x: Operand) -> Operand:
    return x != x


def maximum(a: Operand, b: Operand) -> Operand:
    """Return the larger value, or NaN if either is NaN."""
    return where(is_nan(b), b, where(b > a, b, a))


def minimum(a: Operand, b: Operand) -> Operand:
    """Return the smaller value, or NaN if either is NaN."""
    return where(is_nan(b), b, where(b < a, b, a))


def clamp(x: Operand, min: Operand = None, max: Operand = None) -> Operand:
    if min is not None:
        x = maximum(x, min)
    if max is not None:
        x = minimum(x, max)
    return x


def sign(x: Operand) -> Operand:
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def round_half_to_even(x: Operand) -> Operand:
    below = floor(x)
    fraction = x - below
    below_mod_2 = below - floor(below * 0.5) * 2.0
    return below + where(fraction > 0.5, 1.0, where(fraction == 0.5, below_mod_2, 0.0))


def sigmoid(x: Operand) -> Operand:
    return 1.0 / (1.0 + exp(-x))


def _polynomial(x: Operand, coefficients: list[float]) -> Operand:
    """Evaluate c0 + c1*x + c2*x² + ... by Horner's method."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def expm1(x: Operand) -> Operand:
    """Return exp(x) - 1. Near 0, where the subtraction would lose digits, use the Taylor series."""
    series = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 8)])
    return where(absolute(x) < 0.35, series, exp(x) - 1.0)


def log1p(x: Operand) -> Operand:
    """Return log(1 + x), accurately for small x too."""
    rounded = 1.0 + x
    # The factor x / (rounded - 1) undoes the rounding of 1 + x. For large x it is 1, except at
    # infinity, where it would be NaN.
    corrected = log(rounded) * where(x > 1e7, 1.0, x / (rounded - 1.0))
    return where(rounded == 1.0, x, corrected)


def tanh(x: Operand) -> Operand:
    # tanh|x| = -m / (m + 2), for m = exp(-2|x|) - 1. This form cannot overflow.
    m = expm1(-2.0 * absolute(x))
    negative_tanh = m / (m + 2.0)
    return where(x < 0, negative_tanh, -negative_tanh)


def asinh(x: Operand) -> Operand:
    # log(a + sqrt(1 + a²)) for a = |x|, rearranged for log1p. For large a, that is log(2a).
    a = absolute(x)
    for_small = log1p(a + a * a / (1.0 + sqrt(1.0 + a * a)))
    magnitude = where(a > _LARGE, log(a) + math.log(2), for_small)
    return where(x < 0, -magnitude, magnitude)


def acosh(x: Operand) -> Operand:
    # log(x + sqrt(x² - 1)), rearranged for log1p. For large x, that is log(2x).
    excess = x - 1.0
    for_small = log1p(excess + sqrt(excess * (excess + 2.0)))
    return where(x < 1, math.nan, where(x > _LARGE, log(x) + math.log(2), for_small))


def atan(x: Operand) -> Operand:
    # Reduce a = |x| to at most tan(π/8), where the Taylor series converges quickly:
    #   above tan(3π/8):  atan(a) = π/2 + atan(-1 / a)
    #   above tan(π/8):   atan(a) = π/4 + atan((a - 1) / (a + 1))
    a = absolute(x)
    is_large = a > 1 + math.sqrt(2)
    is_medium = a > math.sqrt(2) - 1
    numerator = where(is_large, -1.0, where(is_medium, a - 1.0, a))
    denominator = where(is_large, a, where(is_medium, a + 1.0, 1.0))
    reduced = numerator / denominator

    coefficients = [(-1) ** n / (2 * n + 1) for n in range(9)]
    series = reduced * _polynomial(reduced * reduced, coefficients)
    angle = where(is_large, math.pi / 2, where(is_medium, math.pi / 4, 0.0)) + series
    return where(x < 0, -angle, angle)


def power(base: Operand, exponent: Operand) -> Operand:
    if not isinstance(exponent, SymbolicValue):
        if exponent == 0.5:
            return sqrt(base)
        if float(exponent).is_integer() and abs(exponent) <= _MAX_UNROLLED_POWER:
            product = math.prod([base] * int(abs(exponent)))
            return product if exponent >= 0 else 1.0 / product

    # Anything to the power 0 is 1, even 0, whose logarithm is infinite.
    magnitude = where(exponent == 0, 1.0, exp(exponent * log(absolute(base))))
    is_odd = floor(exponent * 0.5) * 2.0 != exponent
    is_negative = base < 0
    is_whole = floor(exponent) == exponent
    for_negative_base = where(is_whole, where(is_odd, -magnitude, magnitude), math.nan)
    return where(is_negative, for_negative_base, magnitude)
