"""Compile the step and the activations, or load them from the cache."""

import textwrap
import threading
from typing import Any

from fts_bench.activations.program import PRIMITIVES, Program
from fts_bench.files import generated_module, source_digest

_LOCK = threading.Lock()

# Numba only notices edits to the file that holds a cached function. So each entry point lies in
# a generated file, whose text and name follow all the sources.
_STEP = """\
# {sources}
from fts_bench.engines.cpu import simd, step

@simd.entry_point
def advance(layers, settings, inputs, pixels, labels, order, training, first_step, scores):
    step.advance(layers, settings, inputs, pixels, labels, order, training, first_step, scores)
"""
_ACTIVATION = """\
# {sources}
from numba import cfunc
from fts_bench.engines.cpu.simd import ACTIVATE, LINE, load, store, zeros
from fts_bench.engines.cpu.vector_math import {primitives}

@cfunc(ACTIVATE, cache=True, error_model="numpy")
def activate(values, slopes, t_slopes, lines, parameter):
    zero = zeros()
    t = zero + parameter
    for at in range(0, lines * LINE, LINE):
        x = load(values + at)
{body}
        store(values + at, value)
        store(slopes + at, slope)
        if {learnable} and t_slopes:
            store(t_slopes + at, t_slope)
"""


def compiled_step() -> Any:
    with _LOCK:
        return generated_module(_STEP.format(sources=source_digest("engines"))).advance


def compiled_activation(program: Program) -> Any:
    source = _ACTIVATION.format(
        sources=source_digest("engines"),
        primitives=", ".join(PRIMITIVES),
        body=textwrap.indent(program.body, " " * 8),
        learnable=program.learnable,
    )
    with _LOCK:
        return generated_module(source).activate
