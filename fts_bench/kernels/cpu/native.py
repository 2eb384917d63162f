"""The `@native` decorator, for CPU kernels that Python calls with tensors' addresses."""

import threading
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from numba import types

from fts_bench.kernels.cpu.compilation import compiled_function

_NUMBA_TYPES = {int: types.int64, float: types.float32, None: types.none}


class _LaunchLog(threading.local):
    """The list to which this thread's launches are appended, if there is one."""

    calls: list[Callable[[], object]] | None = None


_log = _LaunchLog()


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

    def __call__(self, *arguments: float | array) -> Any:
        return launch(self.compiled, *arguments)


def launch(compiled: Any, *arguments: float | array) -> Any:
    """Call a compiled function, and return its result. An `array` is passed as its address."""
    numbers = [x.buffer_info()[0] if isinstance(x, array) else x for x in arguments]
    if _log.calls is not None:
        call: Any = partial(compiled.ctypes, *numbers)
        call.arguments = arguments  # keeps the arrays alive
        _log.calls.append(call)
    return compiled.ctypes(*numbers)


@contextmanager
def launches_logged_in(calls: list[Callable[[], object]]) -> Iterator[None]:
    """For each launch by this thread, append a function that repeats it to `calls`."""
    _log.calls = calls
    try:
        yield
    finally:
        _log.calls = None
