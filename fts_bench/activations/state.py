"""Notice user code that remembers earlier calls, which no single trace describes."""

import inspect
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn


def keeps_python_state(module: nn.Module, call: Callable[[], object]) -> bool:
    """Whether `call` draws on Python's or NumPy's chance, or changes a number such as a count."""

    def state() -> object:
        return list(_numbers(module, {})), random.getstate(), pickle.dumps(np.random.get_state())

    before = state()
    call()
    return before != state()


def _numbers(thing: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(thing, bool | int | float):
        yield repr(thing)
    elif id(thing) not in seen and not isinstance(thing, Tensor):
        seen[id(thing)] = thing  # kept alive, or its id could be used again
        for part in _parts(thing):
            yield from _numbers(part, seen)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, nn.Module):
        return [*vars(thing).values(), type(thing).forward]
    if isinstance(thing, dict):
        return list(thing.values())
    if isinstance(thing, list | tuple):
        return [len(thing), *thing]
    if inspect.isfunction(thing) and not (thing.__module__ or "").startswith("torch."):
        reachable = inspect.getclosurevars(thing)
        return [reachable.nonlocals, reachable.globals, thing.__defaults__, vars(thing)]
    return []
