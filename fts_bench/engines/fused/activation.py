"""Run an activation's compiled kernels on a tensor of any shape and memory layout.

The kernels are compiled from the activation's "program", its traced straight-line source. They
need contiguous input, with the units (features or channels) along the last axis. This file
rearranges tensors for them, and `cpu/activation.py` and `gpu/activation.py` launch them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from fts_bench.core.program import Program
from fts_bench.engines.fused.deferred import channels_last, in_default_layout, is_deferred
from fts_bench.engines.fused.operation import Gradients, Operation


class BoundActivation(ABC):
    """A program's kernels on one kind of device, bound to the parameters of one layer.

    Each parameter has one value, or one for each unit. `unit_axis` is the axis of the input
    along which the units lie, or None if no parameter has a value for each unit.
    """

    min_values: ClassVar[int] = 0  # on a smaller input, the layer's own PyTorch code is faster

    def __init__(
        self, program: Program, parameters: Sequence[Tensor], unit_axis: int | None
    ) -> None:
        self.program = program
        self.parameters = parameters
        self.unit_axis = unit_axis

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Return the activation of `x`, which is contiguous and has its units on the last axis."""

    @abstractmethod
    def backward(self, x: Tensor, gradient: Tensor) -> Gradients:
        """Return the gradients of `x` and of each parameter, from that of the output."""

    def operation_on(self, x: Tensor) -> Operation:
        """Return the operation that applies the activation to `x`, in any layout."""
        return ApplyActivation(x, self)

    def parameter_gradients(self, partial_sums: Tensor) -> Gradients:
        """Add up a kernel's partial sums, [learned parameter, ...], into the parameters' gradients.

        A fixed parameter gets None.
        """
        gradients: list[Tensor | None] = [None] * len(self.parameters)
        for row, index in enumerate(self.program.learned):
            parameter = self.parameters[index]
            total = partial_sums[row].view(-1, parameter.numel()).sum(0)
            gradients[index] = total.view_as(parameter)
        return gradients


class ApplyActivation(Operation):
    """One call of an activation. It saves only the input: recomputing slopes beats loading them."""

    def __init__(self, x: Tensor, activation: BoundActivation) -> None:
        self.inputs = (x, *activation.parameters)
        self.activation = activation
        # A deferred tensor comes from one of our image kernels, and holds channels-last values.
        self.input_is_deferred = is_deferred(x)
        self.x = channels_last(x) if self.input_is_deferred else x
        self.permutation = _permutation_for_kernel(self.x, activation.unit_axis)

    def forward(self) -> Tensor:
        output = self._from_kernel(self.activation.forward(self._to_kernel(self.x)))
        if self.input_is_deferred:
            return in_default_layout(output)
        # PyTorch's elementwise functions keep their input's layout, and a network may rely on it.
        if self.permutation and output.stride() != self.x.stride():
            return torch.empty_like(self.x).copy_(output)
        return output

    def backward(self, gradient: Tensor) -> Gradients:
        x, gradient = self._to_kernel(self.x), self._to_kernel(gradient)
        x_gradient, *parameter_gradients = self.activation.backward(x, gradient)
        assert x_gradient is not None
        return self._from_kernel(x_gradient), *parameter_gradients

    def _to_kernel(self, tensor: Tensor) -> Tensor:
        if self.permutation:
            tensor = tensor.permute(self.permutation)
        return tensor.contiguous()

    def _from_kernel(self, tensor: Tensor) -> Tensor:
        if not self.permutation:
            return tensor
        inverse = [self.permutation.index(axis) for axis in range(tensor.dim())]
        # Detached, because autograd would not let the network modify a view in place.
        return tensor.permute(inverse).detach()


def axes_in_memory_order(x: Tensor) -> list[int]:
    """Return the axes of `x`, from the largest stride to the smallest."""
    if x.is_contiguous():
        return list(range(x.dim()))
    strides = x.stride()
    return sorted(range(x.dim()), key=lambda axis: -strides[axis])


def _permutation_for_kernel(x: Tensor, unit_axis: int | None) -> list[int] | None:
    """Return an order of axes with the units last, or None if `x` suits the kernel as it is.

    The other axes are taken in memory order, which usually avoids a copy.
    """
    if x.is_contiguous() and unit_axis in (None, x.dim() - 1):
        return None
    axes = axes_in_memory_order(x)
    if unit_axis is not None:
        axes.remove(unit_axis)
        axes.append(unit_axis)
    return axes
