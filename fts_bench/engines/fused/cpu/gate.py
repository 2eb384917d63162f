"""`a * b` for the fused engine on a CPU, as in a gated block: its handler and autograd operation.

A handler takes the arguments of PyTorch's function. It returns an operation that runs our kernels,
or None to leave the call to PyTorch.
"""

from torch import Tensor

from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.dense import gate as kernels

MIN_VALUES = 100_000  # smaller tensors stay in the cache, where PyTorch is just as fast


def gate(input: Tensor, other: Tensor) -> Operation | None:
    """Handles `Tensor.mul` of two contiguous tensors of one shape that both require gradients."""
    supported = (
        isinstance(other, Tensor)
        and input.numel() >= MIN_VALUES
        and are_plain_fp32(input, other)
        and input.shape == other.shape
        and all(x.requires_grad and x.is_contiguous() for x in (input, other))
    )
    return FusedGate(input, other) if supported else None


class FusedGate(Operation):
    """An elementwise product whose backward pass computes both gradients in one pass."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self.inputs = (a, b)

    def forward(self) -> Tensor:
        a, b = self.inputs
        return kernels.forward(a, b)

    def backward(self, gradient: Tensor) -> Gradients:
        a, b = self.inputs
        return kernels.backward(a, b, gradient.contiguous())
