"""Notice user code that remembers earlier calls, which no single trace describes."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn


def keeps_python_state(module: nn.Module, call: Callable[[], object]) -> bool:
    """Whether `call` changes a number that the module's code can reach, such as a step count."""
    before = list(_numbers(module, set()))
    call()
    return before != list(_numbers(module, set()))


def _numbers(thing: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(thing, bool | int | float):
        yield repr(thing)
    elif id(thing) not in seen and not isinstance(thing, Tensor):
        seen.add(id(thing))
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
