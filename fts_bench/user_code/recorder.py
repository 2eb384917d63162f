"""Record what code asks of PyTorch. Every check of a user's code reads such a recording.

A *call* is what the code wrote, such as `F.relu(x)`. An *operator* is what PyTorch carried out for
it, such as `aten.relu`. TorchScript and the backward pass run operators without any call.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fts_bench.activations.trace.operations import op_name
from fts_bench.activations.trace.tensor_storage import memory_of
from fts_bench.user_code.locations import Location, caller_location
from fts_bench.user_code.python_state import contents

READS_A_VALUE = "reads a value in Python"


@dataclass(eq=False)
class Operator:
    """One operator that PyTorch ran, with its arguments and result."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    drew_random_numbers: bool

    @property
    def name(self) -> str:
        """As `relu`, for the in-place `relu_` too."""
        return op_name(self.function)

    @property
    def written(self) -> list[Tensor]:
        """The arguments that it changed in place."""
        declared = self.function._schema.arguments
        names = [argument.name for argument in declared]
        passed = dict(zip(names, self.args, strict=False)) | self.kwargs
        written = []
        for argument in declared:
            if argument.alias_info and argument.alias_info.is_write:
                written += tensors_in(passed.get(argument.name))
        return written

    @property
    def gives_python_a_value(self) -> bool:
        """Whether it is what `item()` or an `if` on a tensor comes down to."""
        return torch.Tag.data_dependent_output in self.function.tags


@dataclass(eq=False)
class Call:
    """One call of a PyTorch function, and the operators that it ran."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    location: Location | None  # None for an operator that ran outside any call
    result: Any = None
    operators: list[Operator] = field(default_factory=list)

    @property
    def name(self) -> str:
        return op_name(self.function).strip("_")

    @property
    def inputs(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    @property
    def outputs(self) -> list[Tensor]:
        """The tensors that it returned, or changed in place."""
        written = [tensor for operator in self.operators for tensor in operator.written]
        return tensors_in(self.result) + written

    @property
    def drew_random_numbers(self) -> bool:
        return any(operator.drew_random_numbers for operator in self.operators)


class Recorder:
    """A context manager that records every call in `calls`.

    It keeps every tensor alive, so give the code a small batch.
    """

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._running: Call | None = None

    @property
    def operators(self) -> list[Operator]:
        return [operator for call in self.calls for operator in call.operators]

    def __enter__(self) -> Self:
        self._modes = ExitStack()
        self._modes.enter_context(_OperatorHook(self._on_operator))
        self._modes.enter_context(CallHook(self._on_call))
        return self

    def __exit__(self, *error: Any) -> None:
        self._modes.close()

    def finished(self, call: Call) -> Any:
        """Record a call that has returned, and return its result. A subclass may replace that."""
        self.calls.append(call)
        return call.result

    def _on_call(self, function: Any, args: Any, kwargs: Any) -> Any:
        call = Call(function, args, kwargs, caller_location())
        with self._inside(call):
            call.result = function(*args, **kwargs)
        with unrecorded():
            return self.finished(call)

    @contextmanager
    def _inside(self, call: Call) -> Iterator[None]:
        outer, self._running = self._running, call
        try:
            yield
        finally:
            self._running = outer

    def _on_operator(self, function: Any, args: Any, kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            may_be_random = torch.Tag.nondeterministic_seeded in function.tags
            before = torch.get_rng_state() if may_be_random else None
            result = function(*args, **kwargs)
            if function.namespace == "profiler":
                return result
            # Attention has that tag even without dropout, so the generator has to be asked.
            used_generator = before is not None and (
                bool(kwargs.get("generator")) or not torch.equal(before, torch.get_rng_state())
            )
            operator = Operator(function, args, kwargs, result, used_generator)
            if self._running:
                self._running.operators.append(operator)
            else:
                self.finished(Call(function, args, kwargs, None, result, [operator]))
        return result


def transcript(operators: list[Operator], inputs: list[Tensor]) -> list[str]:
    """Return a line of text for each operator, which does not depend on the values of `inputs`.

    The inputs and the operators' results are numbered as they appear. Any other tensor is a
    constant of the code, and is named by a hash of its contents.
    """
    numbers: dict[object, int] = {}

    def number(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            numbers.setdefault(memory_of(tensor), len(numbers))

    def spelled(thing: Any) -> str:
        if isinstance(thing, list | tuple):
            return f"({', '.join(map(spelled, thing))})"
        if isinstance(thing, torch.Generator):
            return contents(thing.get_state())
        if not isinstance(thing, Tensor):
            return str(thing)
        if memory_of(thing) not in numbers:
            return contents(thing)
        # The length of a vector is left out, since that of `x[mask]` follows the data.
        shape = list(thing.shape) if thing.dim() > 1 else ""
        return f"#{numbers[memory_of(thing)]} {thing.dtype} {shape}"

    number(inputs)
    lines = []
    for operator in operators:
        lines.append(spelled([operator.function, operator.args, list(operator.kwargs.items())]))
        if operator.gives_python_a_value:
            lines.append(READS_A_VALUE)
        number(tensors_in(operator.result))
    return lines


class CallHook(TorchFunctionMode):
    """While it is entered, each call of a PyTorch function goes to `hook` instead."""

    def __init__(self, hook: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self.hook = hook

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.hook(func, args, kwargs or {})


class _OperatorHook(TorchDispatchMode):
    def __init__(self, hook: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self.hook = hook

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.hook(func, args, kwargs or {})


@contextmanager
def unrecorded() -> Iterator[None]:
    """Suspend recording, so that a recorder can work with tensors itself."""
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        yield


def tensors_in(things: Any) -> list[Tensor]:
    """The tensors in any nest of lists, tuples and dictionaries."""
    if isinstance(things, Tensor):
        return [things]
    if isinstance(things, dict):
        return tensors_in(list(things.values()))
    if isinstance(things, list | tuple):
        return [tensor for item in things for tensor in tensors_in(item)]
    return []
