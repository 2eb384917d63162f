"""The `@native` decorator, for CPU kernels that Python calls with tensors' addresses."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from numba import types

from fts_bench.kernels.cpu.compilation import compiled_function

_NUMBA_TYPES = {int: types.int64, float: types.float32, None: types.none}


class native:
    """Compile a function with Numba, taking its signature from its annotations.

    Each argument is an `int` (int64, which includes addresses) or a `float` (float32). The result
    is one of those, or `None`:

        @native
        def double(address: int, lines: int) -> None: ...

        double(tensor.data_ptr(), tensor.numel() // LANES)

    It compiles at its first call, so that a network pays only for the kernels that it uses.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def compiled(self) -> Any:
        """The compiled function, which other kernels can call by its `.address`."""
        annotations = dict(self.function.__annotations__)
        result_type = _NUMBA_TYPES[annotations.pop("return")]
        argument_types = [_NUMBA_TYPES[annotation] for annotation in annotations.values()]
        return compiled_function(self.function, result_type(*argument_types))

    def __call__(self, *arguments: float) -> Any:
        return self.compiled.ctypes(*arguments)
