"""Find the elementwise, nonlinear functions in a forward pass, by trying each step on probes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from fts_bench.user_code.analysis.dataflow import ModuleCall, Step, Value

_PROBE_RANGE = 8.0  # a bound that lies further out is a safeguard, not an activation
_LEAST_PROBED_VALUES = 128
_close = partial(torch.allclose, rtol=1e-4, atol=1e-4)


class Behaviour(Enum):
    MIXES = auto()  # an element of the result depends on other elements, or on chance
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
        samples = (self.at(x) for x in (-_PROBE_RANGE, -1, 1, _PROBE_RANGE))
        return all((values.float().abs() < 2 * _PROBE_RANGE**3).all() for values in samples)

    def at(self, x: float) -> Tensor:
        """The function's result where every element of its input is `x`."""
        known = {self.entry: torch.full_like(self.entry.tensor, x)}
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


def behaviour_of(step: Step) -> Behaviour:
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
    """Try it on two inputs, on a patchwork of both, and on their mean."""
    a = {id(x): _probe_like(x) for x in step.input_tensors}
    b = {id(x): _probe_like(x) for x in step.input_tensors}
    from_a = torch.rand(step.outputs[0].tensor.shape) < 0.5
    at_a, at_b = step.repeat(lambda x: a[id(x)]), step.repeat(lambda x: b[id(x)])
    at_patchwork = step.repeat(lambda x: torch.where(from_a, a[id(x)], b[id(x)]))
    if not _close(at_patchwork, torch.where(from_a, at_a, at_b), equal_nan=True):
        return Behaviour.MIXES
    if not all(x.dtype == torch.float32 for x in (at_a, *a.values())):
        is_cast = step.operators == {"_to_copy"} and at_a.is_floating_point()
        return Behaviour.LINEAR if is_cast else Behaviour.NONLINEAR
    at_mean = step.repeat(lambda x: (a[id(x)] + b[id(x)]) / 2)
    rounding = 1e-4 * (1 + at_a.abs() + at_b.abs())
    if at_a.isnan().any():
        return Behaviour.PARTIAL
    # An infinite result, as of a masked score, gives NaN here and so counts as linear.
    if ((at_mean - (at_a + at_b) / 2).abs() > rounding).any():
        return Behaviour.NONLINEAR
    return Behaviour.LINEAR


def _probe_like(x: Tensor) -> Tensor:
    values = torch.empty(x.shape).uniform_(-_PROBE_RANGE, _PROBE_RANGE)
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
        producer = value.producer
        if producer and producer.scope is user.scope:
            return self._roots.get(producer, value)
        return value

    def nonlinearities(self) -> list[Nonlinearity]:
        """In the order of the pass."""
        ends = [step for step in self._roots if self._leaves_its_chain(step)]
        found: dict[Value, Nonlinearity] = {}
        for end in ends:  # which grows
            parts = list(self._parts_up_to(end))
            members = {step for part in parts for step in part}
            # What the network also reads elsewhere ends one function, and starts the next.
            for place in reversed(range(len(parts) - 1)):
                last = parts[place][-1]
                if not members.issuperset(last.outputs[0].users):
                    parts = parts[place + 1 :]
                    if last not in ends:
                        ends.append(last)
                    break
            if steps := self._without_outer_layers(parts):
                is_partial = any(self.behaviours[step] is Behaviour.PARTIAL for step in steps)
                found.setdefault(steps[-1].outputs[0], Nonlinearity(steps, is_partial))
        return sorted(found.values(), key=lambda each: each.result.number)

    def _leaves_its_chain(self, step: Step) -> bool:
        users = step.outputs[0].users
        return not users or any(self._roots.get(user) is not self._roots[step] for user in users)

    def _parts_up_to(self, end: Step) -> Iterator[list[Step]]:
        """The chain's steps that lead to `end`, cut wherever only one value passes on."""
        root, members, waiting = self._roots[end], {end}, [end]
        while waiting:
            for value in waiting.pop().inputs.values():
                if value is not root and value.producer and value.producer not in members:
                    members.add(value.producer)
                    waiting.append(value.producer)
        steps = sorted(members, key=lambda step: step.outputs[0].number)
        start = 0
        for place, step in enumerate(steps, 1):
            read_later = [value for later in steps[place:] for value in later.inputs.values()]
            if all(value.number >= step.outputs[0].number for value in read_later):
                yield steps[start:place]
                start = place

    def _without_outer_layers(self, parts: list[list[Step]]) -> list[Step]:
        """Leave out the linear parts at both ends that belong to the network around it.

        A bias, a mask or a learned scale does. So does any beside a module, which is whole by
        itself. A plain number in a chain of calls, as in `F.elu(x) + 1`, does not.
        """
        nonlinear = [
            place
            for place, part in enumerate(parts)
            if any(self.behaviours[step] is not Behaviour.LINEAR for step in part)
        ]
        if not nonlinear:
            return []
        first, last = nonlinear[0], nonlinear[-1]
        core = [step for part in parts[first : last + 1] for step in part]
        if not any(isinstance(step.function, nn.Module) for step in core):
            while first > 0 and _only_prepares(parts[first - 1]):
                first -= 1
            while last + 1 < len(parts) and all(map(_has_only_plain_numbers, parts[last + 1])):
                last += 1
        return [step for part in parts[first : last + 1] for step in part]


def _only_prepares(part: list[Step]) -> bool:
    """Not if its input has other uses: in `cat([relu(x), relu(-x)])` the sign is the network's."""
    users = {user for value in part[0].inputs.values() for user in value.users}
    return users.issubset(part) and all(map(_has_only_plain_numbers, part))


def _has_only_plain_numbers(step: Step) -> bool:
    return not step.parameters and all(constant.dim() == 0 for constant in step.constants)
