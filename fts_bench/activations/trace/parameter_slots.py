"""Which of a module's tensors stands behind each parameter of a program."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fts_bench.activations.formula.module import Formula
from fts_bench.activations.modules import trainable
from fts_bench.core.activation import Activation, Learning
from fts_bench.core.program import NotElementwise

MOST_PARAMETERS = 16
Shape = tuple[int, int]


@dataclass(frozen=True)
class SampleLayer:
    module: nn.Module
    shape: Shape  # of its input

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.module.tensors() if isinstance(self.module, Formula) else trainable(self.module)


@dataclass(frozen=True)
class ParameterSlot:
    name: str  # of the tensor
    learning: Learning
    index: int | None = None  # in a vector of coefficients, which gives a parameter for each

    def part_of(self, tensor: Tensor) -> Tensor:
        return tensor if self.index is None else tensor[self.index]

    def values(self, layer: SampleLayer) -> Tensor:
        """A view, so writing to it changes the layer."""
        return self.part_of(layer.tensors[self.name].detach())


def slots_of(activation: Activation, layers: Sequence[SampleLayer]) -> list[ParameterSlot]:
    """In the order in which the layer's trainable values lie when flattened."""
    names = list(layers[0].tensors)
    if isinstance(layers[0].module, Formula):
        return [ParameterSlot(*pair) for pair in zip(names, activation.learning, strict=True)]
    if any(list(layer.tensors) != names for layer in layers):
        raise NotElementwise("it differs from one layer or seed to the next")
    slots = [slot for name in names for slot in _slots_of_tensor(name, layers)]
    if len(slots) > MOST_PARAMETERS:
        raise NotElementwise(
            f"it has {len(slots)} trainable parameters, and the fast engines take {MOST_PARAMETERS}"
        )
    return slots


def _slots_of_tensor(name: str, layers: Sequence[SampleLayer]) -> list[ParameterSlot]:
    tensors = [layer.tensors[name] for layer in layers]
    if all(tensor.numel() == 1 for tensor in tensors):
        return [ParameterSlot(name, "layer")]
    if all(is_row(tensor, layer.width) for tensor, layer in zip(tensors, layers, strict=True)):
        return [ParameterSlot(name, "unit")]
    if all(tensor.shape == (len(tensors[0]),) for tensor in tensors):
        return [ParameterSlot(name, "layer", index) for index in range(len(tensors[0]))]
    raise NotElementwise(
        f"its parameter {name} has shape {list(tensors[0].shape)}, which is neither one value nor "
        "a row with one for each unit"
    )


def is_row(tensor: Tensor, width: int) -> bool:
    return tensor.numel() == width and tensor.shape[-1:] == (width,)


def per_unit(slots: Sequence[ParameterSlot]) -> bool:
    return any(slot.learning == "unit" for slot in slots)


def starts_of(
    slots: Sequence[ParameterSlot], layers: Sequence[SampleLayer]
) -> tuple[tuple[float, ...], bool]:
    """The first value of each parameter, and whether any other unit, layer or seed has another."""
    starts, vary = [], False
    for slot in slots:
        values = torch.cat([slot.values(layer).flatten() for layer in layers])
        if not values.isfinite().all():
            raise NotElementwise(f"its parameter {slot.name} does not start at a finite value")
        starts.append(values[0].item())
        vary |= bool((values != values[0]).any())
    return tuple(starts), vary
