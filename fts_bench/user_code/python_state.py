"""Walks the Python values that a user's code can reach: attributes, closures, globals and code.

A recording of PyTorch's operators cannot show these. A counter that changes an activation after
1,000 calls, or a constant in a branch that is not yet taken, is found only by looking at what the
code holds. `snapshot` describes those values, to detect edits and hidden state. `rewound` restores
them after a network is built.
"""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from functools import lru_cache, partial
from itertools import count, tee
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from fts_bench.activations.formula.module import Formula
from fts_bench.user_code.locations import Location
from fts_bench.util.digests import digest
from fts_bench.util.loading import is_library, is_library_file

_PLAIN = bool | int | float | complex | str | bytes | np.generic | None
# The walk does not look inside these. The last three hold a name, a line number or a serial number,
# none of which should change a snapshot.
_LEAVES = _PLAIN | Tensor | np.ndarray | CodeType | Enum | Formula | Location | RemovableHandle
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_SERIAL_NUMBERS = count()


def snapshot(root: object, describe_tensor: Callable[[Tensor], object]) -> tuple[object, ...]:
    """Return a description of all that `root` reaches, which changes if any of that does.

    The position of an iterator cannot be read, so two snapshots of one are never equal.
    """
    return tuple(
        describe_tensor(thing) if isinstance(thing, Tensor) else _describe(thing)
        for thing in reachable(root)
    )


def contents(tensor: Tensor) -> str:
    """Return a digest of the tensor's type, shape and values."""
    if torch.nn.parameter.is_lazy(tensor):
        return "lazy"
    flat = tensor.detach().to_dense().cpu().reshape(-1)
    raw = flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    return digest(f"{tensor.dtype} {tensor.shape}", raw.data)


def reachable(root: object) -> Iterator[Any]:
    """Yield every object that `root` holds or uses, in a fixed order.

    It does not look inside the functions and classes of installed libraries.
    """
    seen: dict[int, object] = {}  # it keeps them alive, or an id could be used again
    waiting = [root]
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, _LEAVES):
            yield thing
        elif id(thing) not in seen:
            seen[id(thing)] = thing
            yield thing
            waiting += _parts(thing)


def is_users_function(thing: object) -> bool:
    """Whether it is a Python function from outside the installed libraries."""
    return isinstance(thing, FunctionType) and not is_library_file(
        thing.__globals__.get("__file__")
    )


@contextmanager
def rewound(code: object) -> Iterator[None]:
    """Afterwards, put back the numbers, lists and iterators that the code reaches.

    A factory that counts its layers then starts each network from the first layer.
    """
    with ExitStack() as undo:
        for thing in list(reachable(code)):
            if isinstance(thing, list):
                undo.callback(thing.__setitem__, slice(None), list(thing))
            for value, assign in _variables(thing):
                if isinstance(value, int | float):
                    undo.callback(assign, value)
                elif isinstance(value, Iterator) and not hasattr(value, "read"):
                    in_use, spare = tee(value)
                    assign(in_use)
                    undo.callback(assign, spare)
        yield


def _parts(thing: Any) -> list[Any]:
    """Return the objects that `thing` refers to directly."""
    if isinstance(thing, dict):
        return [*thing, *thing.values()]
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(thing, key=repr)
    if isinstance(thing, FunctionType):
        return _parts_of_function(thing)
    if isinstance(thing, type):
        if not _is_users_class(thing):
            return []
        written = [value for name, value in vars(thing).items() if _is_written(name, value)]
        return [*thing.__bases__, *written]
    if isinstance(thing, MethodType):
        return [thing.__self__, thing.__func__]
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    if isinstance(thing, property):
        return [thing.fget, thing.fset]
    if isinstance(thing, torch.jit.ScriptFunction):
        return [thing.code]
    if isinstance(thing, ModuleType | BuiltinFunctionType | Iterator):
        return []
    if isinstance(thing, torch.nn.Module):
        return _parts_of_module(thing)
    try:
        # Pickle's protocol gives the state of anything else: slots, partials, deques and so on.
        reduced = thing.__reduce_ex__(4)
    except Exception:
        return [type(thing), getattr(thing, "__dict__", None)]
    if isinstance(reduced, str):
        return [reduced, getattr(thing, "__wrapped__", None)]  # as a function under `lru_cache`
    state = [list(item) if isinstance(item, Iterator) else item for item in reduced[1:]]
    return [type(thing), *state]


def _parts_of_module(module: torch.nn.Module) -> list[Any]:
    if "_orig_mod" in module._modules:  # the wrapper of torch.compile, which holds addresses
        return [module._orig_mod]
    parts: list[Any] = [type(module)]
    for name, value in vars(module).items():
        # PyTorch files hooks under serial numbers, which differ from build to build.
        holds_hooks = name.startswith("_") and "hooks" in name and isinstance(value, dict)
        parts += value.values() if holds_hooks else (name, value)
    return parts


def _is_written(name: str, value: object) -> bool:
    """Whether a class has this attribute from its author, and not from Python's bookkeeping."""
    return isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))


def _parts_of_function(function: FunctionType) -> list[Any]:
    if not is_users_function(function):
        return [getattr(function, "__wrapped__", None)]  # a decorator may hold the user's function
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)]
    names = _names_used(function.__code__)
    for value, _ in _variables(function):
        parts.append(value)
        parts += _attributes_used(value, names, visited=set())
    return parts


def _attributes_used(value: Any, names: tuple[str, ...], visited: set[int]) -> list[Any]:
    """Return what these names reach in a user's module, also through `package.module.name`."""
    if not isinstance(value, ModuleType) or not _is_users_module(value) or id(value) in visited:
        return []
    visited.add(id(value))
    attributes = []
    for name in names:
        if name in vars(value):
            attribute = vars(value)[name]
            attributes += [attribute, *_attributes_used(attribute, names, visited)]
    return attributes


def _variables(thing: Any) -> Iterator[tuple[Any, Callable[[Any], None]]]:
    """The values that a function, class, dictionary or object holds, each with its setter."""
    if isinstance(thing, dict):
        for key, value in list(thing.items()):
            yield value, partial(thing.__setitem__, key)
    elif is_users_function(thing):
        for name in _names_used(thing.__code__):
            if name in thing.__globals__:
                yield thing.__globals__[name], partial(thing.__globals__.__setitem__, name)
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                yield cell.cell_contents, partial(setattr, cell, "cell_contents")
    elif isinstance(thing, type):
        if _is_users_class(thing) and not issubclass(thing, Enum):
            for name, value in list(vars(thing).items()):
                if not name.startswith("__"):
                    yield value, partial(setattr, thing, name)
    elif not isinstance(thing, _LEAVES | ModuleType | FunctionType):
        yield from _variables(getattr(thing, "__dict__", None))


def _is_users_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return not (is_library_file(file) if file else is_library(module.__name__))


@lru_cache(4096)
def _is_users_class(cls: type) -> bool:
    # A user's file may have the name of a standard module, so its methods are asked too.
    methods = [member for member in vars(cls).values() if isinstance(member, FunctionType)]
    from_users_file = any(
        "__file__" in method.__globals__ and is_users_function(method) for method in methods
    )
    return from_users_file or not is_library(cls.__module__)


@lru_cache(4096)
def _names_used(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code, or any function inside it, may look up."""
    inner = [_names_used(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    names = set(code.co_names).union(*inner)
    return tuple(sorted(name for name in names if not name.startswith("__")))


def _describe(thing: Any) -> object:
    """Return a description of one object, leaving out the objects that it refers to."""
    if isinstance(thing, _PLAIN | Enum):
        return repr(thing)
    if isinstance(thing, np.ndarray):
        values = repr(thing.tolist()) if thing.dtype.hasobject else thing.tobytes()
        return digest(f"{thing.dtype} {thing.shape}", values)
    if isinstance(thing, CodeType):
        return _bytecode_digest(thing)
    if isinstance(thing, Iterator):
        return f"iterator {next(_SERIAL_NUMBERS)}"
    if isinstance(thing, dict | list | tuple | set | frozenset):
        return len(thing)
    if inspect.isroutine(thing) or isinstance(thing, type):
        return getattr(thing, "__name__", "")
    return type(thing).__name__


@lru_cache(4096)
def _bytecode_digest(code: CodeType) -> str:
    """Return a digest of its instructions and constants, which ignores comments and layout."""
    instructions: list[dis.Instruction] = []
    index_of_offset = {}
    for instruction in dis.get_instructions(code):
        index_of_offset[instruction.offset] = len(instructions)
        if instruction.opname not in ("NOP", "EXTENDED_ARG"):  # a NOP only marks a line
            instructions.append(instruction)
    lines = []
    for instruction in instructions:
        operand = instruction.argval
        if instruction.opcode in _JUMPS:
            operand = index_of_offset[operand]
        elif isinstance(operand, CodeType):
            operand = _bytecode_digest(operand)
        elif isinstance(operand, frozenset):
            operand = sorted(map(repr, operand))
        lines.append(f"{instruction.opname} {operand!r}")
    return digest(*lines)
