"""Symbolic values, which write source code when arithmetic is done on them.

    source = SourceBuilder()
    x = SymbolicValue(source, "x")
    exp(x * 2.0)
    source.lines()  # ["v0 = x * 2.0", "v1 = exp(v0)"]

This file has the operators and the few primitive functions that Numba and Triton kernels implement.
`composite_functions.py` builds all other functions from them. Every function here also accepts
plain numbers, and then computes its result at once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Operand = Any  # a SymbolicValue, or a plain number or bool


class SourceBuilder:
    """Collects lines of the form `v3 = v1 * v2`. A repeated expression reuses its variable."""

    def __init__(self) -> None:
        self._variable_by_expression: dict[str, str] = {}

    def emit(self, expression: str, boolean: bool = False) -> "SymbolicValue":
        """Assign the expression to a variable, and return that variable."""
        variables = self._variable_by_expression
        if expression not in variables:
            variables[expression] = f"v{len(variables)}"
        return SymbolicValue(self, variables[expression], boolean)

    def lines(self) -> list[str]:
        """Return the assignments so far, in order."""
        return [
            f"{variable} = {expression}"
            for expression, variable in self._variable_by_expression.items()
        ]


class SymbolicValue:
    """A variable in the source that is being written. Each operation on it adds a line."""

    def __init__(self, source: SourceBuilder, name: str, boolean: bool = False) -> None:
        self.source = source
        self.name = name
        self.boolean = boolean  # whether it is the result of a comparison

    def _binary(self, template: str, other: Operand, boolean: bool = False) -> "SymbolicValue":
        expression = template.format(self=_number_text(self), other=_number_text(other))
        return self.source.emit(expression, boolean)

    def __add__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{self} + {other}", other)

    def __sub__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{self} - {other}", other)

    def __rsub__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{other} - {self}", other)

    def __mul__(self, other: Operand) -> "SymbolicValue":
        # Traced gradients are full of products with 1.
        if not isinstance(other, SymbolicValue) and other == 1:
            return as_number(self)
        return self._binary("{self} * {other}", other)

    def __truediv__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{self} / {other}", other)

    def __rtruediv__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{other} / {self}", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "SymbolicValue":
        return self * -1.0

    def __lt__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{self} < {other}", other, boolean=True)

    def __le__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{self} <= {other}", other, boolean=True)

    def __gt__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{self} > {other}", other, boolean=True)

    def __ge__(self, other: Operand) -> "SymbolicValue":
        return self._binary("{self} >= {other}", other, boolean=True)

    def __eq__(self, other: Operand) -> Any:
        return self._binary("{self} == {other}", other, boolean=True)

    def __ne__(self, other: Operand) -> Any:
        return self._binary("{self} != {other}", other, boolean=True)


def _is_symbolic_boolean(operand: Operand) -> bool:
    return isinstance(operand, SymbolicValue) and operand.boolean


def as_number(operand: Operand) -> Operand:
    """Convert a comparison's result to 1.0 or 0.0, since kernels do no arithmetic on booleans."""
    return where(operand, 1.0, 0.0) if _is_symbolic_boolean(operand) else operand


def as_boolean(operand: Operand) -> Operand:
    """Convert a number to the condition that it is not zero."""
    return operand if _is_symbolic_boolean(operand) else operand != 0


def _number_text(operand: Operand) -> str:
    """Return the source text for an operand where a number is needed."""
    if isinstance(operand, SymbolicValue):
        return as_number(operand).name
    # Python has no literal for NaN or infinity. Kernels define `zero`, so divide by that.
    if math.isnan(operand):
        return "(zero / zero)"
    if math.isinf(operand):
        return f"({math.copysign(1.0, operand)} / zero)"
    return repr(float(operand))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
    """Choose between two values, as `torch.where` does."""
    if not isinstance(condition, SymbolicValue):
        return if_true if condition else if_false
    test = as_boolean(condition).name
    expression = f"where({test}, {_number_text(if_true)}, {_number_text(if_false)})"
    return condition.source.emit(expression)


def _primitive(name: str, on_constant: Callable[[float], float]) -> Callable[[Operand], Operand]:
    """Return a function that writes a call of `name`, or computes it for a plain number."""

    def call(x: Operand) -> Operand:
        if isinstance(x, SymbolicValue):
            return x.source.emit(f"{name}({_number_text(x)})")
        return float(on_constant(x))

    return call


absolute = _primitive("abs", np.abs)
cos = _primitive("cos", np.cos)
erf = _primitive("erf", math.erf)
exp = _primitive("exp", np.exp)
floor = _primitive("floor", np.floor)
log = _primitive("log", np.log)
sin = _primitive("sin", np.sin)
sqrt = _primitive("sqrt", np.sqrt)
