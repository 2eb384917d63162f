"""Launch an activation's CPU kernels, from `kernels/cpu/dense/activation.py`, on tensors."""

from array import array
from collections.abc import Sequence

import torch
from torch import Tensor

from fts_bench.core.program import Program
from fts_bench.engines.fused.activation import BoundActivation
from fts_bench.engines.fused.cpu.batch_norm import pending_batch_norm
from fts_bench.engines.fused.operation import Gradients, Operation
from fts_bench.kernels.cpu.dense.activation import activation_kernels
from fts_bench.kernels.cpu.native import launch

# The kernels read their input as rows of units. If all units are alike, any row length will do.
_DEFAULT_WIDTH = 1024


class CpuActivation(BoundActivation):
    """One layer's activation on a CPU: one pass forward, and one pass for all its gradients.

    The batch norm's kernels can also call these two, to apply the activation in their own pass.
    They use `value_address`, `slope_address`, `width`, `parameter_addresses` and `new_sums`.
    """

    min_values = 1000

    def __init__(
        self, program: Program, parameters: Sequence[Tensor], unit_axis: int | None
    ) -> None:
        super().__init__(program, parameters, unit_axis)
        self._forward_kernel, self._backward_kernel = activation_kernels(program)
        self.value_address = self._forward_kernel.address
        self.slope_address = self._backward_kernel.address
        if unit_axis is None:
            self.width = _DEFAULT_WIDTH
        else:
            self.width = max(parameter.numel() for parameter in parameters)

    def parameter_addresses(self) -> array:
        """Return them afresh, because the network may have given a parameter new memory."""
        return array("q", [parameter.data_ptr() for parameter in self.parameters])

    def new_sums(self) -> Tensor:
        """Return zeros, as [learned parameter, width], to which the backward kernel adds."""
        return torch.zeros(len(self.program.learned), self.width, dtype=torch.float32)

    def operation_on(self, x: Tensor) -> Operation:
        # If `x` is a batch norm that has not been computed yet, do both in one pass.
        batch_norm = pending_batch_norm(x)
        if batch_norm and self.unit_axis in (None, 1):  # any units must be its channels
            return batch_norm.followed_by(self)
        return super().operation_on(x)

    def forward(self, x: Tensor) -> Tensor:
        output = torch.empty_like(x)
        parameters = self.parameter_addresses()
        launch(
            self._forward_kernel, x.data_ptr(), output.data_ptr(), x.numel(), self.width, parameters
        )
        return output

    def backward(self, x: Tensor, gradient: Tensor) -> Gradients:
        x_gradient = torch.empty_like(x)
        sums = self.new_sums() if self.program.learned else None
        launch(
            self._backward_kernel,
            x.data_ptr(),
            gradient.data_ptr(),
            x_gradient.data_ptr(),
            x.numel(),
            self.width,
            self.parameter_addresses(),
            0 if sums is None else sums.data_ptr(),
        )
        if sums is None:
            return x_gradient, *(None for _ in self.parameters)
        return x_gradient, *self.parameter_gradients(sums)
