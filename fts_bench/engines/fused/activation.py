"""A traced activation as an operation, on tensors of any layout."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from fts_bench.core.program import Program
from fts_bench.engines.fused.deferred import channels_last, in_default_layout, is_deferred
from fts_bench.engines.fused.operation import Gradients, Operation


class BoundActivation(ABC):
    """A program's kernels with one layer's parameters, which have one value or one for each unit.

    `axis` is the units', if any parameter tells them apart.
    """

    min_values: ClassVar[int] = 0  # on fewer, the layer's own code is quicker

    def __init__(self, program: Program, parameters: Sequence[Tensor], axis: int | None) -> None:
        self.program, self.parameters, self.axis = program, parameters, axis

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """`x` is contiguous, with any units along its last axis."""

    @abstractmethod
    def backward(self, x: Tensor, gradient: Tensor) -> Gradients:
        """The gradients of `x` and of each parameter."""

    def operation_on(self, x: Tensor) -> Operation:
        return Activate(x, self)

    def parameter_gradients(self, sums: Tensor) -> Gradients:
        """Each parameter's, from a row of partial sums for each that learns."""
        found: list[Tensor | None] = [None] * len(self.parameters)
        for row, place in enumerate(self.program.learned):
            parameter = self.parameters[place]
            found[place] = sums[row].view(-1, parameter.numel()).sum(0).view_as(parameter)
        return found


class Activate(Operation):
    """It keeps no slopes: to compute them again costs less than to store and fetch them."""

    def __init__(self, x: Tensor, activation: BoundActivation) -> None:
        self.inputs, self.activation = (x, *activation.parameters), activation
        self.is_private = is_deferred(x)
        self.x = channels_last(x) if self.is_private else x
        self.order = _memory_order(self.x, activation.axis)

    def _arranged(self, x: Tensor) -> Tensor:
        return (x.permute(self.order) if self.order else x).contiguous()

    def _restored(self, x: Tensor) -> Tensor:
        """Detached, since autograd would forbid the network to change a view in place."""
        back = sorted(range(len(self.order)), key=self.order.__getitem__)
        return x.permute(back).detach() if back else x

    def forward(self) -> Tensor:
        value = self._restored(self.activation.forward(self._arranged(self.x)))
        if self.is_private:
            return in_default_layout(value)
        # An elementwise function keeps its input's layout, and the network may count on that.
        if self.order and value.stride() != self.x.stride():
            return torch.empty_like(self.x).copy_(value)
        return value

    def backward(self, gradient: Tensor) -> Gradients:
        first, *rest = self.activation.backward(*map(self._arranged, (self.x, gradient)))
        assert first is not None
        return self._restored(first), *rest


def _memory_order(x: Tensor, last: int | None) -> list[int]:
    """The axes from the slowest in memory to the quickest, or none if they are in order."""
    if x.is_contiguous() and last in (None, x.dim() - 1):
        return []
    return sorted(range(x.dim()), key=lambda axis: (axis == last, -x.stride()[axis]))
