"""Compares an activation's PyTorch module with the program or kernel that would replace it.

A *program* is the activation's value and derivatives, traced into straight-line source for the fast
engines to compile. Both sides get the same `Probe`, and their `Results` must match within rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fts_bench.activations.trace.parameter_slots import ParameterSlot, SampleLayer
from fts_bench.activations.trace.tensor_storage import memory_of
from fts_bench.core.program import PRIMITIVES, Program


@dataclass(frozen=True)
class Probe:
    """An input for one forward and backward pass. `unit_axis` has the layer's units."""

    x: Tensor
    incoming: Tensor  # the gradient of the layer's output
    unit_axis: int = -1


@dataclass(frozen=True)
class Results:
    """The output and the gradients of one pass."""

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
    """Return the results of the module's own code, `forward`, with gradients from autograd."""
    learning = [slot for slot in slots if slot.learning != "fixed"]
    leaves = [probe.x.detach().requires_grad_(), *(layer.tensors[slot.name] for slot in learning)]
    x = leaves[0].clone()
    value = forward(x)
    if value.requires_grad:
        gradients = torch.autograd.grad(value, leaves, probe.incoming, materialize_grads=True)
    else:
        gradients = tuple(map(torch.zeros_like, leaves))
    by_slot = [
        slot.part_of(gradient) for slot, gradient in zip(learning, gradients[1:], strict=True)
    ]
    reuses_input = x._version > 0 or memory_of(value) == memory_of(x)
    return Results(value.detach(), gradients[0], by_slot, reuses_input)


class ProgramRun:
    """A program evaluated by PyTorch on a probe, with bounds on the error of rounding."""

    def __init__(self, program: Program, parameters: Sequence[Tensor], probe: Probe) -> None:
        self.probe, x = probe, probe.x
        names = {name: getattr(torch, name) for name in PRIMITIVES}
        names |= {"x": x, "zero": torch.zeros_like(x)}
        for name, values in zip(program.names, parameters or [x.new_zeros(())], strict=True):
            shape = [1] * x.dim()
            shape[probe.unit_axis] = -1
            names[name] = values.detach().float().reshape(shape).expand_as(x)
        exec(program.body, names)  # our own lines: operators, primitives and numbers

        # Where a function saturates, its slope is only rounding error, which x then multiplies.
        rounding = 1e-6 * probe.incoming.abs() * x.abs().clamp(min=1)
        gradients, self.allowed_errors = [], []
        for index in program.learned:
            terms = names[f"{program.names[index]}_slope"] * probe.incoming
            units = x.shape[probe.unit_axis] if program.learning[index] == "unit" else 1
            gradients.append(self._summed(terms, units))
            self.allowed_errors.append(self._summed(1e-3 * terms.abs() + rounding, units))
        self.results = Results(names["value"], names["slope"] * probe.incoming, gradients)

    def _summed(self, terms: Tensor, units: int) -> Tensor:
        return terms.movedim(self.probe.unit_axis, -1).reshape(-1, units).sum(0)

    def first_difference(self, plain: Results, fast: Results, tolerance: float) -> str | None:
        """Return "value", "slope" or "parameter" if that result differs by more than rounding.

        `plain` is from the module, and `fast` from what would replace it. None means they agree.
        """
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
    """Whether no element differs by more than `allowed`. Two that are not finite count as equal."""
    if wanted.shape != found.shape or not torch.equal(wanted.isfinite(), found.isfinite()):
        return False
    return not ((found - wanted).abs() > allowed)[wanted.isfinite()].any()
