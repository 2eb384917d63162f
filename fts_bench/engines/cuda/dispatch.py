"""One Triton function that applies whichever activation a run has."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from fts_bench.activations.program import PRIMITIVES, Program
from fts_bench.files import generated_module

_CALL = re.compile(rf"\b({'|'.join(PRIMITIVES)})\(")
_MODULE = """\
import triton
import triton.language as tl

{functions}
@triton.jit
def activate(kind, x, parameter):
    zero = tl.zeros_like(x)
    t = zero + parameter
    value, slope, t_slope = zero, zero, zero
{branches}
    return value, slope, t_slope
"""
_FUNCTION = """\
@triton.jit
def activation_{kind}(x, t, zero):
{body}
    return value, slope, t_slope

"""
# All of a block's threads belong to one run, so they never part ways here.
_BRANCH = """\
    if kind == {kind}:
        value, slope, t_slope = activation_{kind}(x, t, zero)
"""


def dispatcher(programs: Sequence[Program]) -> tuple[Any, list[int]]:
    """The function, and the `kind` that selects each program."""
    bodies = sorted({program.body for program in programs})
    functions = (
        _FUNCTION.format(kind=kind, body=textwrap.indent(_CALL.sub(r"tl.\1(", body), "    "))
        for kind, body in enumerate(bodies)
    )
    source = _MODULE.format(
        functions="".join(functions),
        branches="".join(_BRANCH.format(kind=kind) for kind in range(len(bodies))),
    )
    return generated_module(source).activate, [bodies.index(p.body) for p in programs]
