"""Put an activation's value for each unit on the axis that has the units.

Convolutions have them on axis 1 and linear layers on the last. A layer may expect either, and a
shape cannot tell when both are as long. With a row for each position, any layer is right.
"""

import copy
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from fts_bench.activations.state import seeded
from fts_bench.models.dataflow import unit_axis


class OnUnits(nn.Module):
    def __init__(self, layer: nn.Module, width: int, rank: int) -> None:
        """`rank` is the lowest of the inputs that the layer takes."""
        super().__init__()
        self.layer, self.width, self.rank = layer, width, rank
        # It may look at a position's neighbours, so it gets its own kind of input whole.
        self.own_ranks = {rank, *[4] * _takes(layer, (2, width, width + 1, width + 1))}
        self.axis: int | None = None  # where the shape leaves doubt

    def forward(self, x: Tensor) -> Tensor:
        axes = {axis for axis in (1, x.dim() - 1) if x.dim() > 1 and x.shape[axis] == self.width}
        axis = self.axis if len(axes) > 1 else next(iter(axes), None)
        if axis is None or (axis == 1 and x.dim() in self.own_ranks):
            return self.layer(x)
        moved = x.movedim(axis, -1)
        rows = moved.reshape(-1, self.width, *[1] * (self.rank - 2))
        value = self.layer(rows).reshape(moved.shape).movedim(-1, axis)
        # The network may count on the layout, as `view` does.
        return value if value.stride() == x.stride() else torch.empty_like(x).copy_(value)


def on_units(layer: nn.Module, width: int | None) -> nn.Module:
    """The layer itself, unless it has a value for each unit."""
    tensors = [*layer.parameters(), *layer.buffers()]
    if not width or width == 1 or any(map(nn.parameter.is_lazy, tensors)):
        return layer
    if any(width in tensor.shape for tensor in tensors):
        for rank in (2, 3, 4):
            if _takes(layer, (width + 1, width, *[1] * (rank - 2))):
                return OnUnits(layer, width, rank)
    return layer


def find_axes(network: nn.Module, one_pass: Callable[[], object]) -> None:
    """Tell each `OnUnits` what made its input. A network that fails here is refused later."""

    def note(module: OnUnits, given: tuple[Tensor, ...]) -> None:
        module.axis = unit_axis(given[0])

    layers = [module for module in network.modules() if isinstance(module, OnUnits)]
    # A lazy layer would draw its weights here, and so unlike those of the other rows.
    if not layers or any(map(nn.parameter.is_lazy, network.parameters())):
        return
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    with suppress(Exception), seeded(0), torch.enable_grad():
        one_pass()
    for hook in hooks:
        hook.remove()


def _takes(layer: nn.Module, shape: tuple[int, ...]) -> bool:
    """Tried on a copy without values, so that it costs nothing and changes nothing."""
    with suppress(Exception), seeded(0), torch.no_grad():
        return bool(
            copy.deepcopy(layer).to("meta")(torch.empty(shape, device="meta")).shape == shape
        )
    return False
