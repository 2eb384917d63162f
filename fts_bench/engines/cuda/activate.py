"""One Triton function that applies whichever activation a run has."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.util.generated import generated_module

# What `activate` does for a kind that is no program's. The self-check uses it.
NO_ACTIVATION = -1
IDENTITY = Program("value, slope, t_slope = x, zero + 1, x", ("layer",))

_CALL = re.compile(rf"\b({'|'.join(PRIMITIVES)})\(")
# Triton takes a number beyond fp32's normal range for fp64, and then the branches' types differ.
_EXTREME = re.compile(r"\b\d[\d.]*e[+-](3[89]|[4-9]\d|\d{3})\b")
_MODULE = """\
import triton
import triton.language as tl

{functions}
@triton.jit
def activate(kind, x, parameter):
    zero = tl.zeros_like(x)
    t = zero + parameter
    {identity}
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
        _FUNCTION.format(kind=kind, body=textwrap.indent(_in_triton(body), "    "))
        for kind, body in enumerate(bodies)
    )
    source = _MODULE.format(
        identity=IDENTITY.body,
        functions="".join(functions),
        branches="".join(_BRANCH.format(kind=kind) for kind in range(len(bodies))),
    )
    return generated_module(source).activate, [bodies.index(p.body) for p in programs]


def _in_triton(body: str) -> str:
    return _EXTREME.sub(r"tl.full((), \g<0>, tl.float32)", _CALL.sub(r"tl.\1(", body))
