"""Tell a network's hidden activations from its other nonlinearities, by where their results go."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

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
    HIDDEN = "hidden activation", ""
    INPUT = "function", "before the first weights"
    OUTPUT = "output activation", ""
    POSITIVE = "function", "for keeping a scale positive"
    GATE = "gate", ""
    NORMALISATION = "function", "inside normalisation or pooling"
    CONSTANT = "function", "out of the input's reach"
    ATTENTION = "function", "inside attention"

    def __init__(self, noun: str, place: str) -> None:
        """The words for it in a note."""
        self.noun, self.place = noun, place


@dataclass(frozen=True)
class Survey:
    """The nonlinearities on the way from a network's input to its output, in one pass."""

    flow: Dataflow
    tested: list[Step]  # the calls of the activation under test
    others: dict[Nonlinearity, Role]

    @property
    def hidden(self) -> list[Nonlinearity]:
        return [each for each, role in self.others.items() if role is Role.HIDDEN]


def survey(
    network: nn.Module,
    forward: Callable[[Tensor], Tensor],
    x: Tensor,
    tested_layers: Collection[nn.Module] = (),
) -> Survey:
    """Run `forward(x)` and sort what it computes. The network's buffers may change."""

    def is_one_step(call: ModuleCall) -> bool:
        return call.module is not network and is_activation_module(call)

    with seeded(0):
        flow = Dataflow(network, forward, x, tested_layers)
        steps = flow.graph(is_one_step)
        tested = [step for step in steps if any(step.function is each for each in tested_layers)]
        found = Chains(steps, set(tested)).nonlinearities()
        found = [each for each in found if each.entry.tensor.is_floating_point()]
        roles = _roles(found, steps)
        for step in flow.steps_on_constants:
            if behaviour_of(step) is Behaviour.NONLINEAR:
                roles[Nonlinearity([step])] = Role.CONSTANT
        return Survey(flow, tested, roles)


def label_of(nonlinearity: Nonlinearity) -> str:
    """How a message names it: by its module's path, or by its line of code."""
    step = nonlinearity.steps[0]
    if step.site is None:
        return f"{name_of(nonlinearity)} in TorchScript"
    if isinstance(step.site.callee, str):
        return f"{name_of(nonlinearity)} in layer '{step.site.callee}'"
    location, _ = step.site.callee
    return f"{name_of(nonlinearity)} at {Path(location.file).name} line {location.line}"


def name_of(nonlinearity: Nonlinearity) -> str:
    """As `ReLU` for a module, `relu` for a call, and `relu+square` for a chain."""
    return "+".join(dict.fromkeys(step.name for step in nonlinearity.steps))


def _roles(found: list[Nonlinearity], steps: list[Step]) -> dict[Nonlinearity, Role]:
    after_weights: set[Step | None] = set()
    for step in steps:
        sources = (value.producer for value in step.inputs.values())
        if step.applies_weights or not after_weights.isdisjoint(sources):
            after_weights.add(step)
    # As the root in a standard deviation, or the logarithm in log-sum-exp.
    roots = [each for each in found if each.has_partial_step and _statistic_behind(each.entry)]
    rooted_statistics = {_statistic_behind(each.entry) for each in roots}
    steep_or_partial = {each.steps[0] for each in found if not each.is_moderate}

    def role_of(each: Nonlinearity) -> Role:
        result = each.result
        if each.entry.producer not in after_weights:
            return Role.INPUT
        if not _reaches_weights(result, lambda step, value: False):
            return Role.OUTPUT
        scope = each.steps[-1].scope
        if each in roots or all(u in rooted_statistics and u.scope is scope for u in result.users):
            return Role.NORMALISATION
        if _goes_into(result, steep_or_partial) and (each.at(-1) > 0).all():
            return Role.POSITIVE
        is_only_a_factor = not _reaches_weights(result, _is_product)
        # An exponential factor is a decay, or a weight as in a softmax.
        if is_only_a_factor and (_is_s_shaped(each) or not each.is_moderate):
            return Role.GATE
        if is_only_a_factor and not _reaches_weights(result, _is_broadcast_factor):
            return Role.NORMALISATION
        if not _reaches_weights(result, _is_attention):
            return Role.ATTENTION
        return Role.HIDDEN

    return {each: role_of(each) for each in found}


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


def _is_product(step: Step, value: Value) -> bool:
    """With another value, as opposed to a constant."""
    return len(step.inputs) > 1 and not step.operators.isdisjoint(_PRODUCTS)


def _is_broadcast_factor(step: Step, value: Value) -> bool:
    """Whether the value is one scale for many elements of another."""
    tensor = value.tensor
    is_broadcast = tensor.numel() < step.outputs[0].tensor.numel() or 0 in tensor.stride()
    return is_broadcast and _is_product(step, value)


def _is_attention(step: Step, value: Value) -> bool:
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
