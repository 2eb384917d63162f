"""Compile the step, the activations and the update rules, or load them from the cache."""

import pickle
import sys
import textwrap
import threading
from functools import cache
from typing import Any

import numba
from numba.core import caching, ccallback, compiler, serialize, sigutils

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.kernels.cpu import simd
from fts_bench.kernels.cpu.sparse import step
from fts_bench.kernels.update_rules import UpdateRule, rules_for
from fts_bench.util.cache import recall, remember
from fts_bench.util.digests import digest, source_digest
from fts_bench.util.generated import generated_module

_LOCK = threading.Lock()

# `ts` has a row for each parameter, and `t_slopes` a plane of rows for each that learns.
_ACTIVATION = """\
from fts_bench.kernels.cpu.simd import LINE, load, store, zeros
from fts_bench.kernels.cpu.vector_math import {primitives}

def function(values, slopes, t_slopes, plane, lines, ts, pitch):
    zero = zeros()
{before}
    for at in range(0, lines * LINE, LINE):
        x = load(values + at)
{body}
        store(values + at, value)
        store(slopes + at, slope)
{after}
"""
# A weight's moments lie side by side, a line of each.
_UPDATE = """\
from fts_bench.kernels.cpu.compilation import RULES
from fts_bench.kernels.cpu.simd import LINE, load, load_float, store

rule, MOMENTS = RULES["{name}"], {moments}

def function(weights, gradient, state, lines, coefficients, decays):
    rate, decay = load_float(coefficients), load_float(coefficients + 4) * decays
    a, b = load_float(coefficients + 8), load_float(coefficients + 12)
    c = load_float(coefficients + 16)
    for at in range(0, lines * LINE, LINE):
        w, moments = load(weights + at), state + MOMENTS * at
        m = load(moments) if MOMENTS > 0 else w
        v = load(moments + LINE) if MOMENTS > 1 else w
        w, m, v = rule(w, load(gradient + at), m, v, rate, decay, a, b, c)
        store(weights + at, w)
        if MOMENTS > 0:
            store(moments, m)
        if MOMENTS > 1:
            store(moments + LINE, v)
"""
RULES = rules_for(vars(simd), simd.inlined)


class _Cache(caching.NullCache):
    """Numba's own notices edits to one file only, and fails on a damaged file or a full disk."""

    def __init__(self, source: str) -> None:
        self.source = source

    def _key(self, signature: Any, codegen: Any) -> str:
        arguments, _ = sigutils.normalize_signature(signature)
        machine = sys.version, numba.__version__, codegen.magic_tuple()
        return digest(
            self.source,
            source_digest("kernels"),
            source_digest("engines"),
            str(arguments),
            str(machine),
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        saved = recall(self._key(sig, target_context.codegen()))
        return saved and compiler.CompileResult._rebuild(target_context, *pickle.loads(saved))

    def save_overload(self, sig: Any, cres: Any) -> None:
        remember(self._key(sig, cres.codegen), serialize.dumps(cres._reduce()))


advance = simd.entry_point(step.advance)
advance._cache = _Cache("advance")


def compiled_activation(program: Program) -> Any:
    loads: dict[bool, list[str]] = {False: [], True: []}  # by whether it varies along the row
    for place, (name, manner) in enumerate(zip(program.names, program.learning, strict=True)):
        each = manner == "unit"
        loads[each].append(f"{name} = load(ts + {place} * pitch{' + at' * each})")
    stores = [
        f"if t_slopes: store(t_slopes + {plane} * plane + at, {program.names[place]}_slope)"
        for plane, place in enumerate(program.learned)
    ]
    source = _ACTIVATION.format(
        primitives=", ".join(PRIMITIVES),
        before=textwrap.indent("\n".join(loads[False]), " " * 4),
        body=textwrap.indent("\n".join([*loads[True], program.body]), " " * 8),
        after=textwrap.indent("\n".join(stores), " " * 8),
    )
    return compiled_function(generated_module(source).function, simd.ACTIVATE)


def compiled_update(rule: UpdateRule) -> Any:
    source = _UPDATE.format(**rule._asdict())
    return compiled_function(generated_module(source).function, simd.UPDATE)


def compiled_function(function: Any, signature: Any) -> Any:
    """It has an `address`, and Python calls it as `ctypes`."""
    with _LOCK:
        return _compiled(function, signature)


@cache
def _compiled(function: Any, signature: Any) -> Any:
    compiled: Any = ccallback.CFunc(
        function, sigutils.normalize_signature(signature), {}, {"error_model": "numpy"}
    )
    # A generated module is named after its source.
    compiled._cache = _Cache(f"{function.__module__}.{function.__qualname__}")
    compiled.compile()
    return compiled
