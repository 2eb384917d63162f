"""Finds the elementwise, nonlinear functions in a recorded forward pass.

A *step* is one recorded call, and a *value* is a tensor that depends on the input (see
`dataflow.py`). Each step is repeated on random inputs, called probes, to see how it behaves. Steps
that together compute one function, as in `x * sigmoid(x)`, are then joined into a *chain*.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from itertools import takewhile

import torch
from torch import Tensor, nn

from fts_bench.user_code.analysis.dataflow import ModuleCall, Step, Value

_PROBE_RANGE = 8.0  # so a clamp at larger values counts as linear: it is only a safeguard
_FAR = 64.0  # its exponential still fits in fp32, as log(1 + exp(x)) needs
_LEAST_PROBED_VALUES = 128
_SHIFTS, _SCALINGS = {"add", "sub", "rsub"}, {"mul", "div", "neg"}
_close = partial(torch.allclose, rtol=1e-4, atol=1e-4)


class Behaviour(Enum):
    """How a step's result depends on its input."""

    MIXES = auto()  # an element of the result depends on other elements, or is random
    LINEAR = auto()
    NONLINEAR = auto()
    PARTIAL = auto()  # nonlinear, and not finite everywhere, like a root or a logarithm


@dataclass(eq=False)
class Nonlinearity:
    """Steps that together compute one elementwise function of `entry`."""

    steps: list[Step]
    has_partial_step: bool = False

    @property
    def entry(self) -> Value:
        return next(iter(self.steps[0].inputs.values()))

    @property
    def result(self) -> Value:
        return self.steps[-1].outputs[0]

    @cached_property
    def is_moderate(self) -> bool:
        """Whether it is finite and grows no faster than a cube, unlike `log` or `exp`."""
        samples = (self.at(x) for x in (-_FAR, -1, 1, _FAR))
        return all((values.float().abs() < 2 * _FAR**3).all() for values in samples)

    def at(self, x: float) -> Tensor:
        """The function's result where every element of its input is `x`."""
        known = {self.entry: torch.full(self.entry.tensor.shape, float(x))}
        for step in self.steps:
            result = step.repeat(lambda tensor, step=step: known[step.inputs[id(tensor)]])  # type: ignore[misc]
            known[step.outputs[0]] = result
        return known[self.result]


def is_activation_module(call: ModuleCall) -> bool:
    """Whether the whole module is elementwise and nonlinear."""
    assert call.as_step
    modes = {module: module.training for module in call.module.modules()}
    try:
        # In evaluation, batch normalisation and dropout would pass for elementwise.
        for module in modes:
            module.training = True
        return behaviour_of(call.as_step) in (Behaviour.NONLINEAR, Behaviour.PARTIAL)
    finally:
        for module, mode in modes.items():
            module.training = mode


def acts_like_an_activation(module: nn.Module) -> bool:
    """For a module that no pass has called: whether it is elementwise and nonlinear on a matrix."""
    x = torch.zeros(16, 8)
    step = Step("", module, (x,), {}, {id(x): Value(x, None, 0)}, None, None)
    step.outputs = [Value(x, step, 1)]
    return behaviour_of(step) is Behaviour.NONLINEAR


def behaviour_of(step: Step) -> Behaviour:
    """Return how the step behaves, found by repeating it on random inputs."""
    inputs, result = step.input_tensors, step.outputs[0].tensor
    keeps_shape = len(step.outputs) == 1 and all(x.shape == result.shape for x in inputs)
    if not keeps_shape or not result.numel() or step.is_matrix_product or step.is_random:
        return Behaviour.MIXES
    rounds = math.ceil(_LEAST_PROBED_VALUES / result.numel())
    try:
        found = {_probe_once(step) for _ in range(rounds)}
    except Exception:  # it takes only special inputs, as an index does
        return Behaviour.MIXES
    in_order = Behaviour.MIXES, Behaviour.PARTIAL, Behaviour.NONLINEAR, Behaviour.LINEAR
    return next(behaviour for behaviour in in_order if behaviour in found)


def _probe_once(step: Step) -> Behaviour:
    """Repeat the step on two inputs, on a random patchwork of both, and on their mean.

    An elementwise step turns the patchwork into the same patchwork of results. A linear one turns
    the mean into the mean of results.
    """
    a = {id(x): _probe_like(x) for x in step.input_tensors}
    b = {id(x): _probe_like(x) for x in step.input_tensors}
    from_a = torch.rand(step.outputs[0].tensor.shape) < 0.5
    at_a, at_b = step.repeat(lambda x: a[id(x)]), step.repeat(lambda x: b[id(x)])
    at_patchwork = step.repeat(lambda x: torch.where(from_a, a[id(x)], b[id(x)]))
    if not _close(at_patchwork, torch.where(from_a, at_a, at_b), equal_nan=True):
        return Behaviour.MIXES
    if not all(x.is_floating_point() for x in (at_a, *a.values())):
        return Behaviour.NONLINEAR  # it makes or applies a mask, or rounds
    at_mean = step.repeat(lambda x: (a[id(x)] + b[id(x)]) / 2)
    rounding = max(1e-4, 2 * torch.finfo(at_a.dtype).eps) * (1 + at_a.abs() + at_b.abs())
    if at_a.isnan().any():
        return Behaviour.PARTIAL
    # An infinite result, as of a masked score, gives NaN here and so counts as linear.
    if ((at_mean - (at_a + at_b) / 2).abs() > rounding).any():
        return Behaviour.NONLINEAR
    return Behaviour.LINEAR


def _probe_like(x: Tensor) -> Tensor:
    values = torch.empty(x.shape).uniform_(-_PROBE_RANGE, _PROBE_RANGE)
    if x.is_floating_point():
        return values  # in fp32 even under autocast, whose rounding would look nonlinear
    return values > 0 if x.dtype == torch.bool else values.to(x.dtype)


class Chains:
    """Groups a pass's elementwise steps by the one value that they all start from.

    A chain stays inside one module's `forward`. The steps in `opaque` belong to none.
    """

    def __init__(self, steps: list[Step], opaque: set[Step]) -> None:
        self.behaviours: dict[Step, Behaviour] = {}
        self._roots: dict[Step, Value] = {}
        for step in steps:
            roots = {self._root_of(value, step) for value in step.inputs.values()}
            if len(roots) > 1 or step in opaque:
                continue
            behaviour = behaviour_of(step)
            if behaviour is not Behaviour.MIXES:
                self.behaviours[step], self._roots[step] = behaviour, roots.pop()

    def _root_of(self, value: Value, user: Step) -> Value:
        """Return the value from which the chain that `user` would join starts."""
        producer = value.producer
        if producer and producer.scope is user.scope:
            return self._roots.get(producer, value)
        return value

    def nonlinearities(self) -> list[Nonlinearity]:
        """Return the nonlinear functions that the chains compute, in the order of the pass."""
        ends = [step for step in self._roots if self._leaves_its_chain(step)]
        found: dict[Value, Nonlinearity] = {}
        for end in ends:  # the loop may append further ends
            parts = list(self._parts_up_to(end))
            members = {step for part in parts for step in part}
            # A value that is also read outside the chain ends one function and starts the next.
            for index in reversed(range(len(parts) - 1)):
                last = parts[index][-1]
                if not members.issuperset(last.outputs[0].users):
                    parts = parts[index + 1 :]
                    if last not in ends:
                        ends.append(last)
                    break
            if steps := self._without_outer_layers(parts):
                is_partial = any(self.behaviours[step] is Behaviour.PARTIAL for step in steps)
                found.setdefault(steps[-1].outputs[0], Nonlinearity(steps, is_partial))
        return sorted(found.values(), key=lambda nonlinearity: nonlinearity.result.number)

    def _leaves_its_chain(self, step: Step) -> bool:
        users = step.outputs[0].users
        return not users or any(self._roots.get(user) is not self._roots[step] for user in users)

    def _parts_up_to(self, end: Step) -> Iterator[list[Step]]:
        """Yield the chain's steps up to `end`, in pieces between which only one value passes."""
        root, members, waiting = self._roots[end], {end}, [end]
        while waiting:
            for value in waiting.pop().inputs.values():
                if value is not root and value.producer and value.producer not in members:
                    members.add(value.producer)
                    waiting.append(value.producer)
        steps = sorted(members, key=lambda step: step.outputs[0].number)
        start = 0
        for index, step in enumerate(steps, 1):
            read_later = [value for later in steps[index:] for value in later.inputs.values()]
            if all(value.number >= step.outputs[0].number for value in read_later):
                yield steps[start:index]
                start = index

    def _without_outer_layers(self, parts: list[list[Step]]) -> list[Step]:
        """Return the chain's steps, without linear ends that belong to the surrounding network.

        Biases, masks and scale factors belong to the network, and so does anything beside an
        activation module. A plain shift, as in `F.elu(x) + 1`, belongs to the activation, and so
        does the last factor of a formula, as in `x * relu6(x + 3) / 6`.
        """
        nonlinear = [
            index
            for index, part in enumerate(parts)
            if any(self.behaviours[step] is not Behaviour.LINEAR for step in part)
        ]
        if not nonlinear:
            return []
        first, last = nonlinear[0], nonlinear[-1]
        steps = [step for part in parts[first : last + 1] for step in part]
        if any(isinstance(step.function, nn.Module) for step in steps):
            return steps
        if first > 0 and _is_plain(parts[first - 1], _SHIFTS):
            steps = parts[first - 1] + steps
        tail = list(takewhile(lambda part: _is_plain(part, _SHIFTS | _SCALINGS), parts[last + 1 :]))
        if len(steps) > 1 or any(_is_plain(part, _SHIFTS) for part in tail):
            steps += [step for part in tail for step in part]
        return steps


def _is_plain(part: list[Step], operators: set[str]) -> bool:
    """Whether it only applies such operators, with plain numbers."""
    for step in part:
        has_tensors = step.parameters or any(constant.dim() for constant in step.constants)
        if has_tensors or step.operators.isdisjoint(operators):
            return False
    return True
