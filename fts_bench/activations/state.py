"""What user code can keep outside PyTorch, which no trace describes: counters and chance."""

import copy
import inspect
import random
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import EnumType
from functools import partial
from itertools import count, tee
from operator import length_hint
from types import CodeType, MemberDescriptorType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fts_bench.util.loading import is_library

# Held by whatever uses state that the whole process shares: the global generators, PyTorch's
# settings, and its tracer.
GLOBAL_STATE = threading.RLock()


def seed_python(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def python_chance(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global generators, and put the caller's back afterwards."""
    states = random.getstate(), np.random.get_state()
    seed_python(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """As `python_chance`, and for PyTorch's generator on the CPU too."""
    with torch.random.fork_rng(devices=[]), python_chance(seed):
        torch.default_generator.manual_seed(seed)
        yield


def python_chance_state() -> object:
    return random.getstate(), list(_numbers(np.random.get_state(), {}))


def chance_state() -> object:
    return python_chance_state(), torch.get_rng_state().numpy().tobytes()


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run scripted and compiled code as it is written.

    Both compilers change their operations once they have seen a few calls, which would hide the
    code from a trace and make a run depend on the runs before it.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.jit.optimized_execution(False))
        if "torch._dynamo" in sys.modules:  # or nothing is compiled, and the import takes a second
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def rewound(code: object) -> Iterator[None]:
    """Put back the counters, lists and iterators that the code reaches.

    A factory that counts its layers then starts each network from the first, whatever was made
    before.
    """
    undo: list[Callable[[], object]] = []
    seen: dict[int, Any] = {}
    list(_numbers(code, seen))
    for thing in seen.values():
        if isinstance(thing, list):
            undo.append(partial(thing.__setitem__, slice(None), list(thing)))
        for value, put in _variables(thing):
            if isinstance(value, int | float):
                undo.append(partial(put, value))
            elif isinstance(value, Iterator) and type(value).__module__ in (
                "builtins",
                "itertools",
            ):
                try:
                    with warnings.catch_warnings(action="ignore"):
                        spare = copy.deepcopy(value)
                except TypeError:  # a generator
                    value, spare = tee(value)
                    put(value)
                undo.append(partial(put, spare))
    try:
        yield
    finally:
        for step in undo:
            step()


def _variables(thing: Any) -> Iterator[tuple[Any, Callable[[Any], None]]]:
    """The values that the user's object or function holds, each with a way to set it."""
    if isinstance(thing, dict):
        yield from ((value, partial(thing.__setitem__, key)) for key, value in list(thing.items()))
    elif _is_library_code(thing):
        return
    elif inspect.isfunction(thing):
        for name in sorted(_names(thing.__code__) & thing.__globals__.keys()):
            yield thing.__globals__[name], partial(thing.__globals__.__setitem__, name)
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                yield cell.cell_contents, partial(setattr, cell, "cell_contents")
        yield from _variables(vars(thing))
    elif inspect.isclass(thing) and not isinstance(thing, EnumType):
        own = [item for item in vars(thing).items() if not item[0].startswith("__")]
        yield from ((value, partial(setattr, thing, name)) for name, value in own)
    elif isinstance(fields := getattr(thing, "__dict__", None), dict):
        yield from _variables(fields)


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _is_library_code(thing: Any) -> bool:
    is_code = inspect.isfunction(thing) or inspect.isclass(thing) or inspect.ismodule(thing)
    return is_code and is_library(getattr(thing, "__module__", thing.__name__))


def keeps_python_state(module: nn.Module, call: Callable[[], object]) -> bool:
    """Whether `call` draws on Python's or NumPy's chance, or changes a number such as a count."""

    def state() -> object:
        return list(_numbers([module, np.random.get_state()], {})), random.getstate()

    before = state()
    call()
    return before != state()


def held_numbers(module: nn.Module) -> Iterator[object]:
    """Every Python number that the module's code can reach."""
    return _numbers(module, {})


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
    if isinstance(thing, list | tuple | deque | set):
        return [len(thing), *thing]
    if isinstance(thing, Iterator) and type(thing).__module__ == "builtins":
        return [length_hint(thing)]
    if isinstance(thing, random.Random | np.random.RandomState | np.random.Generator):
        generator = getattr(thing, "bit_generator", thing)
        return [generator.__reduce__()]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if inspect.ismethod(thing):
        return [thing.__self__, thing.__func__]
    if _is_library_code(thing):
        return []
    if inspect.isfunction(thing):
        return [thing.__defaults__, *(value for value, _ in _variables(thing))]
    fields = getattr(thing, "__dict__", {})
    kinds = thing.__bases__ if inspect.isclass(thing) else [type(thing)]
    slots = [n for n, kind in vars(type(thing)).items() if isinstance(kind, MemberDescriptorType)]
    wanted = ("__init__", "__call__")
    return [
        *kinds,
        *(getattr(thing, name, None) for name in slots if not _is_library_code(type(thing))),
        *(value for name, value in fields.items() if name in wanted or not name.startswith("__")),
    ]
