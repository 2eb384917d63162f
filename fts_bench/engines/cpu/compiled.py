"""Compile the step and the activations, or load them from the cache."""

import pickle
import sys
import textwrap
import threading
from functools import cache
from typing import Any

import numba
from numba.core import caching, ccallback, compiler, serialize, sigutils

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.engines.cpu import simd, step
from fts_bench.util.cache import recall, remember
from fts_bench.util.digests import digest, source_digest
from fts_bench.util.generated import generated_module

_LOCK = threading.Lock()

_ACTIVATION = """\
from fts_bench.engines.cpu.simd import LINE, load, store, zeros
from fts_bench.engines.cpu.vector_math import {primitives}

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


class _Cache(caching.NullCache):
    """Numba's own notices edits to one file only, and fails on a damaged file or a full disk."""

    def __init__(self, source: str) -> None:
        self.source = source

    def _key(self, signature: Any, codegen: Any) -> str:
        arguments, _ = sigutils.normalize_signature(signature)
        machine = sys.version, numba.__version__, codegen.magic_tuple()
        return digest(self.source, source_digest("engines"), str(arguments), str(machine))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        saved = recall(self._key(sig, target_context.codegen()))
        return saved and compiler.CompileResult._rebuild(target_context, *pickle.loads(saved))

    def save_overload(self, sig: Any, cres: Any) -> None:
        remember(self._key(sig, cres.codegen), serialize.dumps(cres._reduce()))


advance = simd.entry_point(step.advance)
advance._cache = _Cache("advance")


def compiled_activation(program: Program) -> Any:
    source = _ACTIVATION.format(
        primitives=", ".join(PRIMITIVES),
        body=textwrap.indent(program.body, " " * 8),
        learnable=bool(program.learned),
    )
    with _LOCK:
        return _compiled(source)


@cache
def _compiled(source: str) -> Any:
    signature = sigutils.normalize_signature(simd.ACTIVATE)
    function: Any = ccallback.CFunc(
        generated_module(source).activate, signature, {}, {"error_model": "numpy"}
    )
    function._cache = _Cache(source)
    function.compile()
    return function
