"""Kernels for the elementwise product of two tensors on a CPU, as in a gated feed-forward block.

They save time by prefetching, and by computing both gradients in one pass. All tensors are
contiguous and have the same shape.
"""

import torch
from torch import Tensor

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import AHEAD, LANES, load_part, prefetch, store_part


@native
def _forward(a: int, b: int, output: int, count: int) -> None:
    for index in range(0, count, LANES):
        offset, lanes = FLOAT_BYTES * index, count - index
        for tensor in (a, b, output):
            prefetch(tensor + offset + AHEAD)
        product = load_part(a + offset, lanes) * load_part(b + offset, lanes)
        store_part(output + offset, product, lanes)


@native
def _backward(a: int, b: int, grad_output: int, grad_a: int, grad_b: int, count: int) -> None:
    for index in range(0, count, LANES):
        offset, lanes = FLOAT_BYTES * index, count - index
        for tensor in (a, b, grad_output, grad_a, grad_b):
            prefetch(tensor + offset + AHEAD)
        gradient = load_part(grad_output + offset, lanes)
        store_part(grad_a + offset, gradient * load_part(b + offset, lanes), lanes)
        store_part(grad_b + offset, gradient * load_part(a + offset, lanes), lanes)


def forward(a: Tensor, b: Tensor) -> Tensor:
    """Returns `a * b`."""
    output = torch.empty_like(a)
    _forward(a.data_ptr(), b.data_ptr(), output.data_ptr(), a.numel())
    return output


def backward(a: Tensor, b: Tensor, grad_output: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the gradients of `a` and `b`."""
    grad_a, grad_b = torch.empty_like(a), torch.empty_like(b)
    addresses = [tensor.data_ptr() for tensor in (a, b, grad_output, grad_a, grad_b)]
    _backward(*addresses, a.numel())
    return grad_a, grad_b
