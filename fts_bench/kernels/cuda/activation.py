"""One Triton function that applies whichever activation a run has."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.util.generated import generated_module

# For a kind that is no program's, the value is x, and so is each parameter's slope. The self-check
# uses that.
NO_ACTIVATION = -1

_CALL = re.compile(rf"\b({'|'.join(PRIMITIVES)})\(")
# Triton takes a number beyond fp32's normal range for fp64, and then the branches' types differ.
_EXTREME = re.compile(r"\b\d[\d.]*e[+-](3[89]|[4-9]\d|\d{3})\b")
_MODULE = """\
import triton
import triton.language as tl

{functions}
@triton.jit
def activate(kind, x, ts, pitch, units):
    zero = tl.zeros_like(x)
    {results} = {identity}
{branches}
    return {results}
"""
_FUNCTION = """\
@triton.jit
def activation_{kind}(x, zero, ts, pitch, units):
{body}
    return {results}

"""
# All of a block's threads belong to one run, so they never part ways here.
_BRANCH = """\
    if kind == {kind}:
        {results} = activation_{kind}(x, zero, ts, pitch, units)
"""


def rows_of(program: Program) -> list[int]:
    """The places of its parameters as they lie in `ts`: those that learn come first."""
    return sorted(range(len(program.learning)), key=lambda place: place not in program.learned)


def dispatcher(programs: Sequence[Program], learners: int) -> tuple[Any, list[int]]:
    """The function, and the `kind` that selects each program.

    It gives the value, the slope, and a slope for each of `learners` parameters.
    """
    sources = [_function(program, learners) for program in programs]
    kinds = {source: kind for kind, source in enumerate(sorted(set(sources)))}
    results = ", ".join(["value", "slope", *(f"slope_{row}" for row in range(learners))])
    source = _MODULE.format(
        functions="".join(
            _FUNCTION.format(kind=kind, body=body, results=returned)
            for (body, returned), kind in kinds.items()
        ),
        results=results,
        identity=", ".join(["x", "zero + 1", *["x"] * learners]),
        branches="".join(_BRANCH.format(kind=kind, results=results) for kind in kinds.values()),
    )
    return generated_module(source).activate, [kinds[each] for each in sources]


def _function(program: Program, learners: int) -> tuple[str, str]:
    """Its body, and what it returns."""
    lines = []
    for row, place in enumerate(rows_of(program)):
        each = " + units[None, :], units[None, :] < pitch, 0" * (program.learning[place] == "unit")
        lines.append(f"{program.names[place]} = zero + tl.load(ts + {row} * pitch{each})")
    body = _EXTREME.sub(r"tl.full((), \g<0>, tl.float32)", _CALL.sub(r"tl.\1(", program.body))
    slopes = [f"{program.names[place]}_slope" for place in program.learned]
    results = ["value", "slope", *slopes, *["zero"] * (learners - len(slopes))]
    return textwrap.indent("\n".join([*lines, body]), "    "), ", ".join(results)
