"""What user code can keep outside PyTorch, which no trace describes: counters and chance."""

import inspect
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from torch import Tensor, nn

from fts_bench.usercode import is_library

# Held by whatever uses state that the whole process shares: the global generators, PyTorch's
# settings, and its tracer.
GLOBAL_STATE = threading.RLock()


@contextmanager
def python_chance(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators, and put the caller's back afterwards."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def keeps_python_state(module: nn.Module, call: Callable[[], object]) -> bool:
    """Whether `call` draws on Python's or NumPy's chance, or changes a number such as a count."""

    def state() -> object:
        return list(_numbers([module, np.random.get_state()], {})), random.getstate()

    before = state()
    call()
    return before != state()


def _numbers(thing: Any, seen: dict[int, Any]) -> Iterator[object]:
    if isinstance(thing, bool | int | float | np.number | count):
        yield repr(thing)
    elif isinstance(thing, np.ndarray):
        yield hash(thing.tobytes())
    elif id(thing) not in seen and not isinstance(thing, Tensor):
        seen[id(thing)] = thing  # kept alive, or its id could be used again
        for part in _parts(thing):
            yield from _numbers(part, seen)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return list(thing.values())
    if isinstance(thing, list | tuple):
        return [len(thing), *thing]
    if isinstance(thing, random.Random | np.random.RandomState | np.random.Generator):
        generator = getattr(thing, "bit_generator", thing)
        return [generator.__reduce__()]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing):
        return [thing.__self__, thing.__func__]
    is_code = inspect.isfunction(thing) or inspect.isclass(thing) or inspect.ismodule(thing)
    if is_code and is_library(getattr(thing, "__module__", thing.__name__)):
        return []
    if inspect.isfunction(thing):
        reachable = inspect.getclosurevars(thing)
        return [reachable.nonlocals, reachable.globals, thing.__defaults__, vars(thing)]
    fields = getattr(thing, "__dict__", {})
    return [type(thing), *(value for name, value in fields.items() if not name.startswith("__"))]
