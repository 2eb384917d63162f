"""Tells a network's hidden activations from its other nonlinearities, such as gates.

Only hidden activations are replaced by the activation under test. A nonlinearity's `Role` follows
from where its input comes from and where its result goes, in the graph of one forward pass. In that
graph a *step* is one call, and a *value* is a tensor that depends on the input (see `dataflow.py`).
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum

import torch
from torch import Tensor, nn

from fts_bench.user_code.analysis.dataflow import Dataflow, ModuleCall, Step, Value
from fts_bench.user_code.analysis.elementwise import (
    Behaviour,
    Chains,
    Nonlinearity,
    behaviour_of,
    is_activation_module,
)
from fts_bench.user_code.isolation import seeded

_PRODUCTS = {"mul", "div", "lerp", "addcmul", "addcdiv"}
_SOFTMAXES = {"_softmax", "_safe_softmax", "_log_softmax"}


class Role(Enum):
    """What a nonlinearity is for.

    Each value is a noun and a phrase that describe it to the user.
    """

    HIDDEN = "hidden activation", ""
    INPUT = "function", "before the first weights"
    OUTPUT = "output activation", ""
    MATHEMATICS = "call", "of exp, log or the like"
    POSITIVE = "function", "feeding exp, log or the like"
    GATE = "gate", ""
    NORMALISATION = "function", "inside normalisation or pooling"
    CONSTANT = "function", "out of the input's reach"
    ATTENTION = "function", "inside attention"

    def __init__(self, noun: str, place: str) -> None:
        self.noun, self.place = noun, place


@dataclass(frozen=True)
class Survey:
    """The nonlinearities on the way from a network's input to its output, in one pass."""

    flow: Dataflow
    tested: list[Step]  # the calls of the activation under test
    others: dict[Nonlinearity, Role]

    @property
    def hidden(self) -> list[Nonlinearity]:
        return [function for function, role in self.others.items() if role is Role.HIDDEN]


def survey(
    network: nn.Module,
    forward: Callable[[Tensor], Tensor],
    x: Tensor,
    tested_layers: Collection[nn.Module] = (),
) -> Survey:
    """Run `forward(x)`, and return each nonlinearity of the network with its role.

    `tested_layers` are the modules of the activation under test. The network's buffers may change.
    """

    def is_one_step(call: ModuleCall) -> bool:
        return call.module is not network and is_activation_module(call)

    with seeded(0):
        flow = Dataflow(network, forward, x, tested_layers)
        steps = flow.graph(is_one_step)
        tested_ids = set(map(id, tested_layers))
        tested = [step for step in steps if id(step.function) in tested_ids]
        found = Chains(steps, set(tested)).nonlinearities()
        found = [function for function in found if function.entry.tensor.is_floating_point()]
        roles = _roles(found, steps)
        for step in flow.steps_on_constants:
            if behaviour_of(step) is Behaviour.NONLINEAR:
                roles[Nonlinearity([step])] = Role.CONSTANT
        return Survey(flow, tested, roles)


def label_of(nonlinearity: Nonlinearity) -> str:
    """Return its name and place for a message: its module's path, or its line of code."""
    step = nonlinearity.steps[0]
    if step.site is None:
        return f"{name_of(nonlinearity)} in TorchScript"
    if isinstance(step.site.callee, str):
        return f"{name_of(nonlinearity)} in layer '{step.site.callee}'"
    location, _ = step.site.callee
    return f"{name_of(nonlinearity)} at {location}"


def name_of(nonlinearity: Nonlinearity) -> str:
    """Return a name: `ReLU` for a module, `relu` for a call, or `relu+square` for several."""
    return "+".join(dict.fromkeys(step.name for step in nonlinearity.steps))


def _roles(found: list[Nonlinearity], steps: list[Step]) -> dict[Nonlinearity, Role]:
    after_weights: set[Step | None] = set()
    for step in steps:
        sources = (value.producer for value in step.inputs.values())
        if step.applies_weights or not after_weights.isdisjoint(sources):
            after_weights.add(step)
    # Functions of a statistic, like the root in a standard deviation or the log in log-sum-exp.
    roots = [
        function
        for function in found
        if function.has_partial_step and _statistic_behind(function.entry)
    ]
    rooted_statistics = {_statistic_behind(function.entry) for function in roots}
    steep_or_partial = {function.steps[0] for function in found if not function.is_moderate}

    def role_of(function: Nonlinearity) -> Role:
        result = function.result
        if function.entry.producer not in after_weights:
            return Role.INPUT
        if not _reaches_weights(result, lambda step, value: False):
            return Role.OUTPUT
        scope = function.steps[-1].scope
        feeds_only_such_statistics = all(
            user in rooted_statistics and user.scope is scope for user in result.users
        )
        if function in roots or feeds_only_such_statistics:
            return Role.NORMALISATION
        is_module = any(isinstance(step.function, nn.Module) for step in function.steps)
        if not function.is_moderate and not is_module:
            return Role.MATHEMATICS
        if _goes_into(result, steep_or_partial) and (function.at(-1) > 0).all():
            return Role.POSITIVE
        if not _reaches_weights(result, _is_gating_product) and _is_s_shaped(function):
            return Role.GATE
        if not _reaches_weights(result, _is_broadcast_factor):
            return Role.NORMALISATION
        if not _reaches_weights(result, _is_attention):
            return Role.ATTENTION
        return Role.HIDDEN

    return {function: role_of(function) for function in found}


def _statistic_behind(value: Value) -> Step | None:
    """The mean, sum or variance that gave this value, perhaps with an epsilon added."""
    step = value.producer
    if step and step.operators == {"add"} and len(step.inputs) == 1:
        return _statistic_behind(*step.inputs.values())
    if step and step.takes_statistics and value.tensor.numel() < step.input_tensors[0].numel():
        return step
    return None


def _reaches_weights(start: Value, blocks: Callable[[Step, Value], bool]) -> bool:
    """Whether some path leads to a layer of weights, without passing a step that `blocks` it."""
    seen, waiting = {start}, [start]
    while waiting:
        value = waiting.pop()
        for step in value.users:
            if step.applies_weights:
                return True
            if not blocks(step, value):
                waiting += [output for output in step.outputs if output not in seen]
                seen.update(step.outputs)
    return False


def _goes_into(value: Value, targets: set[Step]) -> bool:
    """Whether it reaches one of these steps, being only rearranged or scaled on the way."""
    for step in value.users:
        if step in targets:
            return True
        passes_on = len(step.inputs) == 1 and not (step.is_matrix_product or step.takes_statistics)
        if passes_on and any(_goes_into(output, targets) for output in step.outputs):
            return True
    return False


def _other_factors(step: Step, value: Value) -> list[Value]:
    """The values that the step multiplies or divides this one by. Constants do not count."""
    if step.operators.isdisjoint(_PRODUCTS):
        return []
    return [other for other in step.inputs.values() if other is not value]


def _is_gating_product(step: Step, value: Value) -> bool:
    """Whether the value multiplies another that is at least as large.

    A smaller factor, such as a normalisation's deviation, only rescales the value.
    """
    return any(_size(other) >= _size(value) for other in _other_factors(step, value))


def _is_broadcast_factor(step: Step, value: Value) -> bool:
    """Whether the value is one scale for many elements of another."""
    return any(_size(other) > _size(value) for other in _other_factors(step, value))


def _size(value: Value) -> int:
    """Its number of elements, without the repeats that `expand` makes."""
    tensor = value.tensor
    return math.prod(n for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def _is_attention(step: Step, value: Value) -> bool:
    """Whether the step is a softmax, or a matrix product of two values."""
    multiplies_values = step.is_matrix_product and len(step.inputs) > 1
    return multiplies_values or not step.operators.isdisjoint(_SOFTMAXES)


def _is_s_shaped(nonlinearity: Nonlinearity) -> bool:
    """Whether it levels off on both sides and is between those levels at 0, unlike ReLU6."""
    low, lower, middle, high, higher = (
        nonlinearity.at(x).float() for x in (-1e3, -1e4, 0, 1e3, 1e4)
    )
    levels_off = torch.allclose(low, lower, atol=0.01) and torch.allclose(high, higher, atol=0.01)
    between = (middle - low) * (high - middle) > 0
    is_mask = nonlinearity.result.tensor.dtype == torch.bool
    return is_mask or (levels_off and bool((between & high.isfinite() & low.isfinite()).all()))
