"""Generates a Triton function that applies any one of several activations, chosen by a number.

Each activation arrives as a `Program`: straight-line source that computes its value and its
derivatives (called slopes). One kernel launch serves runs with different activations, so the
programs become the branches of a single function, the dispatcher, which kernels call as:

    value, slope, *parameter_slopes = activate(activation_id, x, parameters, pitch, units)

`x` is a tile of [row, unit], and `units` holds the indices of the tile's columns. `parameters`
points to the activation's parameters as [parameter, pitch], in the order of `parameter_order`.
"""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.util.generated import generated_module

# An id that selects no branch. The value is then x, the slope 1, and each parameter's slope x.
# The cuda engine's self-check uses it to test the matrix products on their own.
NO_ACTIVATION = -1

_PRIMITIVE_CALL = re.compile(rf"\b({'|'.join(PRIMITIVES)})\(")
# A number with an exponent of 38 or more, up or down, which may lie outside fp32's normal range.
_EXTREME_NUMBER = re.compile(r"\b\d[\d.]*e[+-](3[89]|[4-9]\d|\d{3})\b")

_MODULE = """\
import triton
import triton.language as tl

{functions}
@triton.jit
def activate(activation_id, x, parameters, pitch, units):
    zero = tl.zeros_like(x)
    {results} = {defaults}
{branches}
    return {results}
"""
_FUNCTION = """\
@triton.jit
def activation_{activation_id}(x, zero, parameters, pitch, units):
{body}

"""
# All threads of a block work on the same run, so they all take the same branch.
_BRANCH = """\
    if activation_id == {activation_id}:
        {results} = activation_{activation_id}(x, zero, parameters, pitch, units)
"""


def parameter_order(program: Program) -> list[int]:
    """Return the indices of a program's parameters in the order of storage: learned ones first."""
    fixed = [index for index in range(len(program.learning)) if index not in program.learned]
    return [*program.learned, *fixed]


def make_dispatcher(programs: Sequence[Program], learned_count: int) -> tuple[Any, list[int]]:
    """Return the dispatcher for these programs, and the id that selects each program.

    The dispatcher always returns `learned_count` parameter slopes. A program that learns fewer
    parameters fills the rest with zeros.
    """
    bodies = [_function_body(program, learned_count) for program in programs]
    # Sorted, so that the same activations in another order reuse the compiled kernels.
    ids = {body: activation_id for activation_id, body in enumerate(sorted(set(bodies)))}

    parameter_slopes = [f"slope_{row}" for row in range(learned_count)]
    results = ", ".join(["value", "slope", *parameter_slopes])
    defaults = ", ".join(["x", "zero + 1"] + ["x"] * learned_count)
    functions = branches = ""
    for body, activation_id in ids.items():
        functions += _FUNCTION.format(activation_id=activation_id, body=body)
        branches += _BRANCH.format(activation_id=activation_id, results=results)

    source = _MODULE.format(
        functions=functions, results=results, defaults=defaults, branches=branches
    )
    return generated_module(source).activate, [ids[body] for body in bodies]


def _function_body(program: Program, learned_count: int) -> str:
    """Return indented Triton source that loads the parameters, runs the program and returns."""
    lines = []
    for row, index in enumerate(parameter_order(program)):
        start = f"parameters + {row} * pitch"
        if program.learning[index] == "unit":
            load = f"tl.load({start} + units[None, :], units[None, :] < pitch, 0)"
        else:
            load = f"tl.load({start})"
        lines.append(f"{program.names[index]} = zero + {load}")

    lines.append(_in_triton(program.body))

    parameter_slopes = [f"{program.names[index]}_slope" for index in program.learned]
    padding = ["zero"] * (learned_count - len(parameter_slopes))
    lines.append("return " + ", ".join(["value", "slope", *parameter_slopes, *padding]))
    return textwrap.indent("\n".join(lines), "    ")


def _in_triton(source: str) -> str:
    """Translate a program's source into Triton's language, in which `exp(x)` is `tl.exp(x)`."""
    source = _PRIMITIVE_CALL.sub(r"tl.\1(", source)
    # Triton would make an extreme number fp64, and the branches would then differ in type.
    return _EXTREME_NUMBER.sub(r"tl.full((), \g<0>, tl.float32)", source)
