"""Compile CPU kernels with Numba, and cache their machine code on disk between processes."""

import pickle
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding
import numba
from numba.core import caching, ccallback, compiler, serialize, sigutils

from fts_bench.kernels.cpu.simd import entry_point
from fts_bench.util.cache import recall, remember
from fts_bench.util.digests import digest, source_digest

# Threads that ask for the same function must get the same object, which keeps its address valid.
_LOCK = threading.Lock()


def _free_llvm_pass_managers() -> None:
    """Stop llvmlite from leaking about 0.4 MB for each function that is compiled.

    That adds up to gigabytes in a search over formulas. In llvmlite 0.50 the pass managers inherit
    an empty `_dispose` from their first base class, which hides the real one in their second.
    """
    managers = getattr(llvmlite.binding, "newpassmanagers", None)
    dispose = getattr(getattr(managers, "NewPassManager", None), "_dispose", None)
    if managers is None or dispose is None:
        return
    for manager in (managers.ModulePassManager, managers.FunctionPassManager):
        if manager._dispose is llvmlite.binding.ffi.ObjectRef._dispose:
            manager._dispose = dispose


_free_llvm_pass_managers()


def compiled_function(function: Callable[..., Any], signature: Any) -> Any:
    """Return `function` compiled as a C function with the given Numba signature.

    Kernels call the result by its `.address`, and Python calls it as `.ctypes(...)`.
    """
    with _LOCK:
        return _compile_once(function, signature)


@cache
def _compile_once(function: Callable[..., Any], signature: Any) -> Any:
    compiled: Any = ccallback.CFunc(
        function, sigutils.normalize_signature(signature), {}, {"error_model": "numpy"}
    )
    compiled._cache = _KernelCache(function)
    compiled.compile()
    # Numba keeps a second copy of the code, to inline it elsewhere. This is called only by address.
    compiled._library._shared_module = None
    return compiled


def cached_entry_point(function: Callable[..., Any]) -> Any:
    """Decorate a kernel that Python calls with NumPy arrays. It compiles at its first call."""
    compiled = entry_point(function)
    compiled._cache = _KernelCache(function)
    return compiled


class _KernelCache(caching.NullCache):
    """Stores one function's machine code, under a key that covers every kernel's source.

    Numba's own cache would miss an edit to a function that this one calls from another file, and
    it fails on a damaged file or a full disk.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        # This also identifies generated code, whose module is named after a hash of its source.
        self.function_name = f"{function.__module__}.{function.__qualname__}"

    def _key(self, signature: Any, codegen: Any) -> str:
        argument_types, _ = sigutils.normalize_signature(signature)
        platform = sys.version, numba.__version__, codegen.magic_tuple()
        return digest(
            self.function_name, source_digest("kernels"), str(argument_types), str(platform)
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the stored result of compiling for this signature, or None."""
        target_context.refresh()
        saved = recall(self._key(sig, target_context.codegen()))
        if saved is None:
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(saved))

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Store `cres`, Numba's result of compiling for this signature."""
        remember(self._key(sig, cres.codegen), serialize.dumps(cres._reduce()))
