"""Linear layers and matrix products on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.engines.fused.operation import Gradients, Operation, ordinary
from fts_bench.engines.fused.products import product

# Multiplications. With fewer, PyTorch is done before Python has called a kernel.
LEAST_WORK = 400_000


class Linear(Operation):
    def __init__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.inputs = x, weight, bias

    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.rows = x if x.dim() == 2 else x.reshape(-1, x.shape[-1])
        out = product(self.rows, weight.t(), None if bias is None else bias.contiguous())
        # Detached, since autograd would forbid the network to change a view in place.
        return out if x.dim() == 2 else out.view(*x.shape[:-1], -1).detach()

    def backward(self, gradient: Tensor) -> Gradients:
        x, weight, bias = self.inputs
        rows = gradient if x.dim() == 2 else gradient.reshape(-1, len(weight))
        # The input's comes last, so that the layer below finds it in the cache.
        of_bias = rows.sum(0) if bias is not None and bias.requires_grad else None
        of_weight = product(rows.t(), self.rows) if weight.requires_grad else None
        return product(rows, weight).view(x.shape) if x.requires_grad else None, of_weight, of_bias

    def plain(self, *inputs: Any) -> Tensor:
        return functional.linear(*inputs)


class Stacked(Operation):
    def __init__(self, left: Tensor, right: Tensor) -> None:
        self.inputs = left, right

    def forward(self) -> Tensor:
        return product(*self.inputs)

    def backward(self, gradient: Tensor) -> Gradients:
        left, right = self.inputs
        return (
            product(gradient, right.mT) if left.requires_grad else None,
            product(left.mT, gradient) if right.requires_grad else None,
        )

    def plain(self, *inputs: Any) -> Tensor:
        return torch.matmul(*inputs)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Operation | None:
    fits = (
        ordinary(input, weight, bias)
        and weight.dim() == 2
        and input.shape[-1:] == weight.shape[1:]
        and (bias is None or bias.shape == weight.shape[:1])
        and input.numel() * weight.shape[0] >= LEAST_WORK
    )
    return Linear(input, weight, bias) if fits else None


def matmul(input: Tensor, other: Tensor) -> Operation | None:
    if input is None or other is None or not ordinary(input, other):
        return None
    if other.dim() == 2:
        return linear(input, other.t())
    fits = (
        input.dim() == other.dim() in (3, 4)
        and (*input.shape[:-2], input.shape[-1]) == other.shape[:-1]
        and input.numel() * other.shape[-1] >= LEAST_WORK
    )
    return Stacked(input, other) if fits else None


def bmm(input: Tensor, mat2: Tensor) -> Operation | None:
    return matmul(input, mat2) if input.dim() == mat2.dim() == 3 else None
