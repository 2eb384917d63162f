"""Numba functions that Python calls on tensors' addresses."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from numba import types

from fts_bench.kernels.cpu.compilation import compiled_function

_TYPES = {int: types.int64, float: types.float32, None: types.none}


class native:
    """Compiles at its first use, so that a network pays only for the kernels that it needs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def compiled(self) -> Any:
        *arguments, result = (_TYPES[kind] for kind in self.function.__annotations__.values())
        return compiled_function(self.function, result(*arguments))

    def __call__(self, *arguments: float) -> Any:
        return self.compiled.ctypes(*arguments)
