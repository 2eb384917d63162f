"""Records one forward pass as a graph of the steps that turn a network's input into its output.

A *step* is one call of a PyTorch function, or of a whole module. A *value* is a tensor that depends
on the input, so parameters and other constants are not values. The graph is used to find a
network's activations, whatever their classes are called.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fts_bench.activations.trace.tensor_storage import memory_of
from fts_bench.user_code.analysis.units import unit_axis
from fts_bench.user_code.locations import Location
from fts_bench.user_code.recorder import Call, Recorder, tensors_in, unrecorded

# Patterns for the names of PyTorch's operators.
_MATRIX_PRODUCT = re.compile(
    r"(add|badd)?b?m[mv]|dot|.*(convolution|linear|rnn|attention|embedding|sparse_(add)?mm).*"
)
_STATISTIC = re.compile(
    r"(nan)?(mean|median|sum)|(var|std)(_mean)?|a?(max|min)|.*norm(_legit.*)?|.*avg_pool.d"
)
_COPIES_ONLY_SHAPE = re.compile(r"new_\w+|\w+_like")

# A module by its path, or a function with the place where it is called.
Callee = str | tuple[Location, Any]


class Site(NamedTuple):
    """Identifies a call in a way that is the same on every pass."""

    caller: str  # the path of the module whose `forward` makes it
    callee: Callee
    occurrence: int  # among such calls in one `forward`


@dataclass(eq=False)
class Value:
    """A node's result: a tensor, the step that made it, and the steps that read it."""

    tensor: Tensor
    producer: "Step | None"  # None for the network's input
    number: int  # values made later have higher ones
    users: list["Step"] = field(default_factory=list)
    read_through_alias: bool = False  # it was written in place, and read by an older name


@dataclass(eq=False)
class Step:
    """A node of the graph: one call, with what is needed to repeat it on other inputs."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: dict[int, Value]  # by the id of the tensor that was passed
    scope: "ModuleCall | None"  # the innermost module that was running
    site: Site | None  # None inside TorchScript
    outputs: list[Value] = field(default_factory=list)
    operators: set[str] = field(default_factory=set)
    parameters: list[Tensor] = field(default_factory=list)  # and what is computed from them alone
    is_random: bool = False
    # It ran under checkpointing or in a custom autograd Function, so it may run again later,
    # outside its module's `forward`.
    is_recomputed: bool = False
    unit_axis: int = -1  # the axis of its first input that has the units or channels

    @property
    def input_tensors(self) -> list[Tensor]:
        return [x for x in tensors_in((self.args, self.kwargs)) if id(x) in self.inputs]

    @property
    def constants(self) -> list[Tensor]:
        return [x for x in tensors_in((self.args, self.kwargs)) if id(x) not in self.inputs]

    @property
    def is_matrix_product(self) -> bool:
        return any(map(_MATRIX_PRODUCT.fullmatch, self.operators))

    @property
    def takes_statistics(self) -> bool:
        return any(map(_STATISTIC.fullmatch, self.operators))

    @property
    def applies_weights(self) -> bool:
        """Whether it is a layer of weights: a matrix product with parameters, or any use of a
        matrix.
        """
        if self.is_matrix_product:
            return bool(self.parameters)
        return any(_is_matrix(parameter) for parameter in self.parameters)

    def repeat(self, replacement: Callable[[Tensor], Tensor]) -> Any:
        """Call it again, with `replacement(tensor)` for each of its inputs."""

        def argument(tensor: Tensor) -> Tensor:
            return (replacement(tensor) if id(tensor) in self.inputs else tensor).clone()

        args, kwargs = tree_map_only(Tensor, argument, (self.args, self.kwargs))
        # A module's hooks are no part of its function, and stay if it is swapped.
        function = self.function.forward if isinstance(self.function, nn.Module) else self.function
        with torch.no_grad():
            return function(*args, **kwargs)


@dataclass(eq=False)
class ModuleCall:
    """One call of a module's `forward`, and the steps that it made."""

    path: str
    module: nn.Module
    parent: "ModuleCall | None"
    autograd_mode: object
    calls_made: Counter[Callee] = field(default_factory=Counter)
    steps: list[Step] = field(default_factory=list)  # its own and those of its submodules
    has_opaque: bool = False  # whether an opaque module was called during it
    as_step: Step | None = None  # the whole call, if it turned one value into one tensor


class Dataflow(Recorder):
    """Runs `forward(x)`, which calls `network`, and records it.

    Each call of an `opaque` module is one step, whatever it does. It need not be a submodule.
    """

    def __init__(
        self,
        network: nn.Module,
        forward: Callable[[Tensor], Tensor],
        x: Tensor,
        opaque: Iterable[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.module_calls: list[ModuleCall] = []  # outer ones come first
        # Steps on the output of a layer that does not depend on the input, as in the small
        # network that computes a transformer's position biases.
        self.steps_on_constants: list[Step] = []
        self._constant_products: set[int] = set()
        self._opaque = set(opaque)
        self._open: list[ModuleCall] = []  # the modules that are running, the innermost last
        self._values = {id(x): Value(x, None, 0)}
        self._last_number = 0
        self._last_write: dict[object, Value] = {}  # by memory
        self._from_parameters = set(map(id, network.parameters()))

        paths = dict.fromkeys(self._opaque, "?")
        for path, module in network.named_modules():
            paths[module] = path
        with ExitStack() as undo, torch.enable_grad():
            for module, path in paths.items():
                undo.callback(wrap_forward(module, partial(self._on_module, path, module)))
            with self:
                result = forward(x)
        self.output = self._value_of(result)

    def graph(self, whole: Callable[[ModuleCall], bool]) -> list[Step]:
        """Return the steps that lead to the output, in order, and fill in each value's `users`.

        The outermost module calls that `whole` picks become single steps, unless there is an
        opaque one inside them.
        """

        def is_one_step(call: ModuleCall) -> bool:
            return call.module in self._opaque or (not call.has_opaque and whole(call))

        taken: set[ModuleCall | None] = set()  # the calls that are steps, and those inside them
        for call in self.module_calls:
            if call.parent in taken:
                taken.add(call)
            elif call.as_step and is_one_step(call):
                taken.add(call)
                call.as_step.outputs[0].producer = call.as_step
        steps = list(_ancestors(self.output))
        steps.sort(key=lambda step: step.outputs[0].number)
        for step in steps:
            for value in dict.fromkeys(step.inputs.values()):
                value.users.append(step)
        return steps

    def finished(self, call: Call) -> Any:
        """Add a call that has returned to the graph, and return the result for its caller."""
        super().finished(call)
        site = None
        if call.location:
            site = self._next_site((call.location, call.function), call.inputs)
        changed = {memory_of(x) for operator in call.operators for x in operator.written}
        # One tensor for each memory: in `x[:2] = x[2:]`, the first is the one that is written.
        written = {memory_of(x): x for x in reversed(call.inputs) if memory_of(x) in changed}
        made = [x for x in tensors_in(call.result) if not any(x is y for y in call.inputs)]
        operators = {operator.name for operator in call.operators}
        if not (written or made) or _COPIES_ONLY_SHAPE.fullmatch(call.name):
            return call.result

        step = self._new_step(call.name, call.function, call.args, call.kwargs, site)
        step.operators, step.is_random = operators, call.drew_random_numbers
        if not step.inputs:
            if step.parameters:
                self._note_constants(step, made)
            return call.result
        for scope in self._open:
            scope.steps.append(step)
        for tensor in made:
            self._values[id(tensor)] = self._new_value(tensor, step)
        result = call.result
        for memory, tensor in written.items():
            value = self._last_write[memory] = self._new_value(tensor, step)
            if tensor is result and call.location and torch.is_grad_enabled():
                # Returning a view, and not the tensor itself, lets us see whether the code goes
                # on to read the result or relies on its input having been overwritten.
                result = value.tensor = tensor.view_as(tensor)
                self._values[id(result)] = value
        return result

    def _note_constants(self, step: Step, results: list[Tensor]) -> None:
        """Record a step that computes from parameters alone, without the network's input."""
        self._from_parameters.update(map(id, results))
        if step.is_matrix_product:
            self._constant_products.update(map(id, results))
        elif id(source := step.parameters[0]) in self._constant_products:
            step.inputs = {id(source): Value(source, None, 0)}
            step.outputs = [Value(result, step, 0) for result in results or [source]]
            self.steps_on_constants.append(step)

    def _on_module(
        self,
        path: str,
        module: nn.Module,
        forward: Callable[..., Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Run a module's `forward`, and record it as a `ModuleCall`."""
        with unrecorded():
            site = self._next_site(path, tensors_in((args, kwargs)))
            step = self._new_step(type(module).__name__, module, args, kwargs, site, reads=False)
        call = ModuleCall(path, module, self._open[-1] if self._open else None, _autograd_mode())
        if site or not self._open:
            self.module_calls.append(call)
        self._open.append(call)
        for scope in self._open:
            scope.has_opaque |= module in self._opaque
        step_began = self._last_number
        try:
            result = forward(*args, **kwargs)
        finally:
            self._open.pop()
        if len(step.inputs) == 1 and isinstance(result, Tensor):
            with unrecorded():
                value = self._value_of(result, reads=False)
                is_computed = value is not None and value.number > step_began
                # The identity gives its input back, and NumPy's arithmetic is not recorded.
                if not is_computed and module in self._opaque:
                    result = result.view_as(result)
                    value = self._values[id(result)] = self._new_value(result, step)
            if value and value.number > step_began:
                step.outputs, call.as_step = [value], step
                step.operators = {name for inner in call.steps for name in inner.operators}
        return result

    def _next_site(self, callee: Callee, inputs: list[Tensor]) -> Site | None:
        if not self._open or is_empty_call(inputs):
            return None
        scope = self._open[-1]
        scope.calls_made[callee] += 1
        return Site(scope.path, callee, scope.calls_made[callee] - 1)

    def _new_step(
        self,
        name: str,
        function: Any,
        args: Any,
        kwargs: Any,
        site: Site | None,
        reads: bool = True,
    ) -> Step:
        scope = self._open[-1] if self._open else None
        step = Step(name, function, args, kwargs, {}, scope, site)
        step.is_recomputed = scope is not None and scope.autograd_mode != _autograd_mode()
        for tensor in tensors_in((args, kwargs)):
            if value := self._value_of(tensor, reads):
                if not step.inputs:
                    step.unit_axis = unit_axis(tensor)
                step.inputs[id(tensor)] = value
            elif id(tensor) in self._from_parameters:
                step.parameters.append(tensor)
        return step

    def _new_value(self, tensor: Tensor, step: Step) -> Value:
        self._last_number += 1
        step.outputs.append(Value(tensor, step, self._last_number))
        return step.outputs[-1]

    def _value_of(self, tensor: Tensor, reads: bool = True) -> Value | None:
        """Return the value that a tensor now holds, allowing for in-place writes to its memory."""
        value, write = self._values.get(id(tensor)), self._last_write.get(memory_of(tensor))
        if write and (value is None or value.number < write.number):
            write.read_through_alias |= reads
            return write
        return value


def is_empty_call(inputs: list[Tensor]) -> bool:
    """Whether its input has no examples, as in a mixture's idle expert.

    Such calls get no `Site`.
    """
    return bool(inputs) and not nn.parameter.is_lazy(inputs[0]) and not inputs[0].numel()


def wrap_forward(module: nn.Module, around: Callable[..., Any]) -> Callable[[], object]:
    """Make `module.forward(...)` call `around(forward, ...)`. Returns a function that undoes it."""
    attributes, before = vars(module), vars(module).get("forward")
    attributes["forward"] = partial(around, module.forward)
    if before is None:
        return partial(attributes.pop, "forward")
    return partial(attributes.__setitem__, "forward", before)


def _is_matrix(tensor: Tensor) -> bool:
    """Whether at least two of its axes are longer than 1."""
    return sum(size > 1 for size in tensor.shape) > 1


def _ancestors(value: Value | None) -> Iterator[Step]:
    seen: set[Step] = set()
    waiting = [value] if value else []
    while waiting:
        step = waiting.pop().producer
        if step and step not in seen:
            seen.add(step)
            waiting += step.inputs.values()
            yield step


def _autograd_mode() -> object:
    checkpointing = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    return torch.is_grad_enabled(), checkpointing
