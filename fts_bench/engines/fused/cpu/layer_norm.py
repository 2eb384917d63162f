"""`layer_norm` for the fused engine on a CPU: its handler and autograd operation.

A handler takes the arguments of PyTorch's function. It returns an operation that runs our kernels,
or None to leave the call to PyTorch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.dense import layer_norm as kernels

MIN_VALUES = 20_000  # with fewer, PyTorch is done before Python has called a kernel


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Operation | None:
    """Handles layer normalisation over the last axis alone."""
    shape = torch.Size(normalized_shape)
    parameters = [parameter for parameter in (weight, bias) if parameter is not None]
    supported = (
        input.numel() >= MIN_VALUES
        and are_plain_fp32(input, *parameters)
        and input.shape[-1:] == shape
        and all(parameter.shape == shape and parameter.is_contiguous() for parameter in parameters)
    )
    return FusedLayerNorm(input, weight, bias, eps) if supported else None


class FusedLayerNorm(Operation):
    """Layer normalisation that keeps its input and each row's statistics for the backward pass."""

    def __init__(self, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> None:
        self.inputs = (x, weight, bias)
        self.eps = eps

    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.contiguous_x = x.contiguous()
        output, self.statistics = kernels.forward(self.contiguous_x, weight, bias, self.eps)
        return output

    def backward(self, gradient: Tensor) -> Gradients:
        _, weight, bias = self.inputs
        gradient = gradient.contiguous()
        return kernels.backward(self.contiguous_x, weight, bias, self.statistics, gradient)
