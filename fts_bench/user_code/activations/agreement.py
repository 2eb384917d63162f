"""Compare an activation layer with the program or kernel that would train in its place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fts_bench.activations.trace.parameter_slots import ParameterSlot, SampleLayer
from fts_bench.activations.trace.tensor_storage import memory_of
from fts_bench.core.program import PRIMITIVES, Program


@dataclass(frozen=True)
class Probe:
    x: Tensor
    incoming: Tensor  # the gradient of the layer's output
    unit_axis: int = -1


@dataclass(frozen=True)
class Results:
    value: Tensor
    x_gradient: Tensor
    parameter_gradients: list[Tensor]  # for each parameter that learns
    reuses_input: bool = False  # it wrote to its input, or returned a view of it


def by_autograd(
    forward: Callable[[Tensor], Tensor],
    layer: SampleLayer,
    slots: Sequence[ParameterSlot],
    probe: Probe,
) -> Results:
    """What the layer's own code gives."""
    learning = [slot for slot in slots if slot.learning != "fixed"]
    leaves = [probe.x.detach().requires_grad_(), *(layer.tensors[slot.name] for slot in learning)]
    given = leaves[0].clone()
    value = forward(given)
    if value.requires_grad:
        gradients = torch.autograd.grad(value, leaves, probe.incoming, materialize_grads=True)
    else:
        gradients = tuple(map(torch.zeros_like, leaves))
    by_slot = [slot.part_of(each) for slot, each in zip(learning, gradients[1:], strict=True)]
    reuses_input = given._version > 0 or memory_of(value) == memory_of(given)
    return Results(value.detach(), gradients[0], by_slot, reuses_input)


class ProgramRun:
    """A program, evaluated by PyTorch on a probe. It knows how far rounding may move a result."""

    def __init__(self, program: Program, parameters: Sequence[Tensor], probe: Probe) -> None:
        self.probe, x = probe, probe.x
        names = {name: getattr(torch, name) for name in PRIMITIVES}
        names |= {"x": x, "zero": torch.zeros_like(x)}
        for name, values in zip(program.names, parameters or [x.new_zeros(())], strict=True):
            shape = [1] * x.dim()
            shape[probe.unit_axis] = -1
            names[name] = values.detach().float().reshape(shape).expand_as(x)
        exec(program.body, names)  # our own lines: operators, primitives and numbers

        # Where a function saturates, its slope is all rounding, which x then multiplies.
        rounding = 1e-6 * probe.incoming.abs() * x.abs().clamp(min=1)
        gradients, self.allowed_errors = [], []
        for place in program.learned:
            terms = names[f"{program.names[place]}_slope"] * probe.incoming
            units = x.shape[probe.unit_axis] if program.learning[place] == "unit" else 1
            gradients.append(self._summed(terms, units))
            self.allowed_errors.append(self._summed(1e-3 * terms.abs() + rounding, units))
        self.results = Results(names["value"], names["slope"] * probe.incoming, gradients)

    def _summed(self, terms: Tensor, units: int) -> Tensor:
        return terms.movedim(self.probe.unit_axis, -1).reshape(-1, units).sum(0)

    def first_difference(self, plain: Results, fast: Results, tolerance: float) -> str | None:
        """Which result differs by more than rounding: "value", "slope" or "parameter"."""
        size, incoming = 1 + self.probe.x.abs(), self.probe.incoming
        pairs = {
            "value": (plain.value, fast.value),
            "slope": (plain.x_gradient / incoming, fast.x_gradient / incoming),
        }
        for name, (wanted, found) in pairs.items():
            if not _within(wanted, found, tolerance * (size + wanted.abs())):
                return name
        gradients = plain.parameter_gradients, fast.parameter_gradients, self.allowed_errors
        for wanted, found, allowed in zip(*gradients, strict=True):
            if not _within(wanted.flatten(), found.flatten(), allowed):
                return "parameter"
        return None


def _within(wanted: Tensor, found: Tensor, allowed: Tensor) -> bool:
    """Elements that are finite on neither side count as equal."""
    if wanted.shape != found.shape or not torch.equal(wanted.isfinite(), found.isfinite()):
        return False
    return not ((found - wanted).abs() > allowed)[wanted.isfinite()].any()
