"""Values that write down the arithmetic done on them, and the functions built from primitives.

Whatever is composed here reaches Numba and Triton alike, so neither needs its own copy.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Operand = Any  # a SymbolicValue, or a plain number or bool where the trace found a constant


class Listing:
    """The lines written so far. A repeated expression gets the name that it had before."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}

    def emit(self, template: str, *operands: Operand, boolean: bool = False) -> "SymbolicValue":
        expression = template.format(*map(_spell, operands))
        return SymbolicValue(
            self, self.names.setdefault(expression, f"v{len(self.names)}"), boolean
        )

    def lines(self) -> list[str]:
        return [f"{name} = {expression}" for expression, name in self.names.items()]


def _spell(operand: Operand) -> str:
    if isinstance(operand, SymbolicValue):
        return operand.name
    if math.isnan(operand):
        return "(zero / zero)"
    if math.isinf(operand):
        return f"({math.copysign(1.0, operand)} / zero)"
    return repr(float(operand))


def as_number(operand: Operand) -> Operand:
    return where(operand, 1.0, 0.0) if getattr(operand, "boolean", False) else operand


def _binary(template: str, boolean: bool = False) -> Callable[["SymbolicValue", Operand], Any]:
    def method(self: "SymbolicValue", other: Operand) -> "SymbolicValue":
        if "*" in template and not isinstance(other, SymbolicValue) and other == 1:
            return as_number(self)
        return self.listing.emit(template, as_number(self), as_number(other), boolean=boolean)

    return method


class SymbolicValue:
    def __init__(self, listing: Listing, name: str, boolean: bool = False) -> None:
        self.listing, self.name, self.boolean = listing, name, boolean

    __add__ = __radd__ = _binary("{} + {}")
    __mul__ = __rmul__ = _binary("{} * {}")
    __sub__, __rsub__ = _binary("{} - {}"), _binary("{1} - {0}")
    __truediv__, __rtruediv__ = _binary("{} / {}"), _binary("{1} / {0}")
    __lt__, __le__ = _binary("{} < {}", True), _binary("{} <= {}", True)
    __gt__, __ge__ = _binary("{} > {}", True), _binary("{} >= {}", True)
    __eq__, __ne__ = _binary("{} == {}", True), _binary("{} != {}", True)

    def __neg__(self) -> "SymbolicValue":
        return self * -1.0


def _primitive(name: str, fold: Callable[[float], float]) -> Callable[[Operand], Operand]:
    def call(x: Operand) -> Operand:
        if isinstance(x, SymbolicValue):
            return x.listing.emit(name + "({})", as_number(x))
        return float(fold(x))

    return call


absolute, floor = _primitive("abs", np.abs), _primitive("floor", np.floor)
exp, log, sqrt = _primitive("exp", np.exp), _primitive("log", np.log), _primitive("sqrt", np.sqrt)
sin, cos, erf = _primitive("sin", np.sin), _primitive("cos", np.cos), _primitive("erf", math.erf)


def truth(x: Operand) -> Operand:
    return x if getattr(x, "boolean", False) else x != 0


def where(test: Operand, yes: Operand, no: Operand) -> Operand:
    if not isinstance(test, SymbolicValue):
        return yes if test else no
    return test.listing.emit("where({}, {}, {})", truth(test), as_number(yes), as_number(no))


def both(a: Operand, b: Operand) -> Operand:
    return truth(where(a, b, 0.0))


def either(a: Operand, b: Operand) -> Operand:
    return truth(where(a, 1.0, b))


def _extreme(beats: Callable[[Operand, Operand], Operand]) -> Callable[..., Operand]:
    def pick(a: Operand, b: Operand) -> Operand:
        return where(b != b, b, where(beats(b, a), b, a))  # a NaN on either side is passed on

    return pick


maximum, minimum = _extreme(operator.gt), _extreme(operator.lt)


def clamp(x: Operand, min: Operand = None, max: Operand = None) -> Operand:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def sign(x: Operand) -> Operand:
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def nearest(x: Operand) -> Operand:
    """Halves go to the even neighbour."""
    below = floor(x)
    rest, odd = x - below, below - floor(below * 0.5) * 2.0
    return below + where(rest > 0.5, 1.0, where(rest == 0.5, odd, 0.0))


def sigmoid(x: Operand) -> Operand:
    return 1.0 / (1.0 + exp(-x))


def _polynomial(x: Operand, coefficients: list[float]) -> Operand:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def expm1(x: Operand) -> Operand:
    series = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 8)])
    return where(absolute(x) < 0.35, series, exp(x) - 1.0)


def log1p(x: Operand) -> Operand:
    rounded = 1.0 + x
    # The quotient undoes the rounding of 1 + x.
    corrected = log(rounded) * where(x > 1e7, 1.0, x / (rounded - 1.0))
    return where(rounded == 1.0, x, corrected)


def tanh(x: Operand) -> Operand:
    shrunk = expm1(-2.0 * absolute(x))
    ratio = shrunk / (shrunk + 2.0)
    return where(x < 0, ratio, -ratio)


def asinh(x: Operand) -> Operand:
    size = absolute(x)
    near = log1p(size + size * size / (1.0 + sqrt(1.0 + size * size)))
    # Far out, the square would overflow.
    result = where(size > 1e4, log(size) + math.log(2), near)
    return where(x < 0, -result, result)


def acosh(x: Operand) -> Operand:
    excess = x - 1.0
    near = log1p(excess + sqrt(excess * (excess + 2.0)))
    return where(x < 1, math.nan, where(x > 1e4, log(x) + math.log(2), near))


def atan(x: Operand) -> Operand:
    size = absolute(x)
    # Turning by π/4 or π/2 leaves at most tan(π/8), where the series is short.
    far, middle = size > 1 + math.sqrt(2), size > math.sqrt(2) - 1
    rest = where(far, -1.0, where(middle, size - 1.0, size)) / where(
        far, size, where(middle, size + 1.0, 1.0)
    )
    series = rest * _polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(9)])
    angle = where(far, math.pi / 2, where(middle, math.pi / 4, 0.0)) + series
    return where(x < 0, -angle, angle)


def power(base: Operand, exponent: Operand) -> Operand:
    if not isinstance(exponent, SymbolicValue):
        if exponent == 0.5:
            return sqrt(base)
        if float(exponent).is_integer() and abs(exponent) <= 16:
            product = math.prod([base] * int(abs(exponent)))
            return product if exponent >= 0 else 1.0 / product
    size = where(exponent == 0, 1.0, exp(exponent * log(absolute(base))))
    odd = floor(exponent * 0.5) * 2.0 != exponent
    return where(
        base < 0, where(floor(exponent) == exponent, where(odd, -size, size), math.nan), size
    )
