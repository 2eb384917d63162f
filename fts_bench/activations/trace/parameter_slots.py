"""Match an activation module's tensors to the parameters of its program.

A program (`core/program.py`) is the activation as elementwise source code. It has a flat list of
parameters, each with one value for the whole layer or one for each unit. A `ParameterSlot` says
where in the module one of them is kept:

    a tensor with one element                  one per-layer parameter
    a tensor with an element for each unit     one per-unit parameter
    a vector of n coefficients                 n per-layer parameters
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fts_bench.activations.formula.module import Formula
from fts_bench.activations.formula.syntax import MAX_PARAMETERS
from fts_bench.activations.modules import trainable
from fts_bench.core.activation import Activation, Learning
from fts_bench.core.program import NotElementwise

Shape = tuple[int, int]  # (batch, units)


@dataclass(frozen=True)
class SampleLayer:
    """An instance of the activation's module, and the shape of the input that it was made for."""

    module: nn.Module
    shape: Shape

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors that become the program's parameters, by name."""
        if isinstance(self.module, Formula):
            return self.module.tensors()  # fixed ones too, so that one program serves any value
        return trainable(self.module)


@dataclass(frozen=True)
class ParameterSlot:
    """Where one of a program's parameters is kept in the module."""

    name: str  # the tensor's name in the module
    learning: Learning
    index: int | None = None  # set if the tensor is a vector of coefficients

    def part_of(self, tensor: Tensor) -> Tensor:
        """Return this parameter's part of the named tensor, or of that tensor's gradient."""
        return tensor if self.index is None else tensor[self.index]

    def values(self, layer: SampleLayer) -> Tensor:
        """Return this parameter's values as a detached view. Writing to it changes the layer."""
        return self.part_of(layer.tensors[self.name].detach())


def slots_of(activation: Activation, layers: Sequence[SampleLayer]) -> list[ParameterSlot]:
    """Return a slot for each parameter, in the order of the module's tensors.

    Pass layers of several widths. With only one, a vector of coefficients that happens to be as
    long as the layer is wide would be taken for a per-unit parameter.
    """
    names = list(layers[0].tensors)
    if isinstance(layers[0].module, Formula):
        return [
            ParameterSlot(name, learning)
            for name, learning in zip(names, activation.learning, strict=True)
        ]

    if any(list(layer.tensors) != names for layer in layers):
        raise NotElementwise("it differs from one layer or seed to the next")
    slots = []
    for name in names:
        slots += _slots_of_tensor(name, layers)
    if len(slots) > MAX_PARAMETERS:
        raise NotElementwise(
            f"it has {len(slots)} trainable parameters, and the fast engines take {MAX_PARAMETERS}"
        )
    return slots


def _slots_of_tensor(name: str, layers: Sequence[SampleLayer]) -> list[ParameterSlot]:
    tensors = [layer.tensors[name] for layer in layers]
    if all(tensor.numel() == 1 for tensor in tensors):
        return [ParameterSlot(name, "layer")]
    if all(has_value_per_unit(layer.tensors[name], layer.width) for layer in layers):
        return [ParameterSlot(name, "unit")]
    length = len(tensors[0])
    if all(tensor.shape == (length,) for tensor in tensors):
        return [ParameterSlot(name, "layer", index) for index in range(length)]
    raise NotElementwise(
        f"its parameter {name} has shape {list(tensors[0].shape)}, which is neither one value nor "
        "a row with one for each unit"
    )


def has_value_per_unit(tensor: Tensor, width: int) -> bool:
    """Return whether the tensor's shape is [width], [1, width] or the like."""
    return tensor.numel() == width and tensor.shape[-1:] == (width,)


def per_unit(slots: Sequence[ParameterSlot]) -> bool:
    """Return whether any of the parameters has a value for each unit."""
    return any(slot.learning == "unit" for slot in slots)


def starts_of(
    slots: Sequence[ParameterSlot], layers: Sequence[SampleLayer]
) -> tuple[tuple[float, ...], bool]:
    """Return each parameter's first initial value, and whether any unit or layer starts apart."""
    starts = []
    initial_values_vary = False
    for slot in slots:
        values = torch.cat([slot.values(layer).flatten() for layer in layers])
        if not values.isfinite().all():
            raise NotElementwise(f"its parameter {slot.name} does not start at a finite value")
        starts.append(values[0].item())
        if (values != values[0]).any():
            initial_values_vary = True
    return tuple(starts), initial_values_vary
