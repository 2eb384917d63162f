"""Finds the axis of a tensor that has a layer's units (its features or channels).

Convolutions have their units on axis 1, and linear layers on the last. An activation with a
parameter for each unit, such as PReLU, expects one or the other. `OnUnits` wraps it, and moves the
units to where it expects them. A shape cannot tell the two axes apart when they are equally long,
so `unit_axis` looks at the layer that made the tensor.
"""

import copy
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from fts_bench.user_code.isolation import seeded

# Names of autograd's nodes.
_UNITS_LAST = re.compile(r"(Addmm|Mm|Bmm|Baddbmm|Mv|Linear|Embedding|NativeLayerNorm)Backward")
_UNITS_FIRST = re.compile(r".*(Convolution|BatchNorm|GroupNorm).*")
_REORDERS = re.compile(r"(Permute|Transpose|T)Backward")


def unit_axis(x: Tensor) -> int:
    """Return 1 or -1, going by the layer that made `x`, or else by what is usual for its rank."""
    rank = x.dim()
    if rank <= 2:
        return -1
    order = list(range(rank))  # for each axis of `x`, where it lies at the node that we are at
    for node in earlier_nodes(x):
        if _REORDERS.match(node.name()):
            source = _source_axes(node, rank)
            order = [source[axis] for axis in order]
        elif _UNITS_LAST.match(node.name()):
            return 1 if order.index(rank - 1) == 1 else -1
        elif _UNITS_FIRST.match(node.name()):
            return -1 if order.index(1) == rank - 1 else 1
    return 1 if rank > 3 else -1


def earlier_nodes(x: Tensor) -> Iterator[Any]:
    """The nodes of autograd's graph that lead to `x`, the nearest first."""
    waiting = deque([x.grad_fn] if x.grad_fn else [])
    seen = set(waiting)
    while waiting:
        node = waiting.popleft()
        yield node
        for source, _ in node.next_functions:
            if source is not None and source not in seen:
                seen.add(source)
                waiting.append(source)


def _source_axes(node: Any, rank: int) -> list[int]:
    """For each axis of a permutation's result, the axis of its input."""

    def position(axis: int) -> int:
        # Autograd shows a negative axis as an unsigned number.
        return (axis - 2**64 if axis >= 2**63 else axis) % rank

    axes = list(range(rank))
    if len(getattr(node, "_saved_dims", ())) == rank:
        axes = [position(axis) for axis in node._saved_dims]
    elif hasattr(node, "_saved_dim0"):
        a, b = position(node._saved_dim0), position(node._saved_dim1)
        axes[a], axes[b] = axes[b], axes[a]
    return axes


class OnUnits(nn.Module):
    """Wraps an activation, and reshapes its input so that the units are on axis 1."""

    def __init__(self, layer: nn.Module, width: int, rank: int) -> None:
        """`rank` is the fewest dimensions that the layer accepts in an input."""
        super().__init__()
        self.layer, self.width, self.rank = layer, width, rank
        # Inputs of these ranks are passed unchanged, since the layer may use neighbouring pixels.
        self.own_ranks = {rank}
        if _takes(layer, (2, width, width + 1, width + 1)):
            self.own_ranks.add(4)
        self.axis: int | None = None  # for an input whose shape allows both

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


def on_units(layer: nn.Module, width: int | None, only_matrices: bool) -> nn.Module:
    """Return the layer, wrapped in `OnUnits` if it has a tensor with a value for each unit.

    `only_matrices` says that all its inputs will be [batch, unit].
    """
    tensors = [*layer.parameters(), *layer.buffers()]
    if not width or width == 1 or any(map(nn.parameter.is_lazy, tensors)):
        return layer
    if only_matrices and all(tensor.dim() <= 2 for tensor in tensors):
        return layer
    if any(width in tensor.shape for tensor in tensors):
        for rank in (2, 3, 4):
            if _takes(layer, (width + 1, width, *[1] * (rank - 2))):
                return OnUnits(layer, width, rank)
    return layer


def find_axes(network: nn.Module, one_pass: Callable[[], object]) -> None:
    """Run `one_pass`, and set the axis of each `OnUnits` from the input that it gets.

    Errors are ignored here, because the checks before training report them.
    """

    def note(module: OnUnits, args: tuple[Tensor, ...]) -> None:
        module.axis = unit_axis(args[0])

    layers = [module for module in network.modules() if isinstance(module, OnUnits)]
    if not layers:
        return
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    with suppress(Exception), seeded(0), torch.enable_grad():
        one_pass()
    for hook in hooks:
        hook.remove()


def _takes(layer: nn.Module, shape: tuple[int, ...]) -> bool:
    """Whether the layer accepts an input of this shape and keeps the shape.

    It is tried on a copy without values, which costs nothing and changes nothing.
    """
    with suppress(Exception), seeded(0), torch.no_grad():
        result = copy.deepcopy(layer).to("meta")(torch.empty(shape, device="meta"))
        return bool(result.shape == shape)
    return False
