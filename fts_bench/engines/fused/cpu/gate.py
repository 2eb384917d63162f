"""The product of two tensors of one shape on a CPU, with both gradients in one pass."""

import torch
from torch import Tensor

from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import AHEAD, LANES, load_part, prefetch, store_part

LEAST_VALUES = 100_000  # fewer stay in the cache, where PyTorch is as quick


@native
def _times(
    factor: int, first: int, first_out: int, second: int, second_out: int, size: int
) -> None:
    for place in range(0, size, LANES):
        at, lanes = 4 * place, size - place
        prefetch(factor + at + AHEAD)
        for source, target in ((first, first_out), (second, second_out)):
            if source:
                prefetch(source + at + AHEAD)
                prefetch(target + at + AHEAD)
                values = load_part(factor + at, lanes) * load_part(source + at, lanes)
                store_part(target + at, values, lanes)


class Gate(Operation):
    def __init__(self, first: Tensor, second: Tensor) -> None:
        self.inputs = first, second

    def forward(self) -> Tensor:
        out = torch.empty_like(self.inputs[0])
        _times(*(each.data_ptr() for each in (*self.inputs, out)), 0, 0, out.numel())
        return out

    def backward(self, gradient: Tensor) -> Gradients:
        first, second = self.inputs
        of_first, of_second = torch.empty_like(first), torch.empty_like(second)
        tensors = gradient.contiguous(), second, of_first, first, of_second
        _times(*(each.data_ptr() for each in tensors), first.numel())
        return of_first, of_second


def gate(input: Tensor, other: Tensor) -> Operation | None:
    fits = (
        isinstance(other, Tensor)
        and input.numel() >= LEAST_VALUES
        and are_plain_fp32(input, other)
        and input.shape == other.shape
        and all(x.requires_grad and x.is_contiguous() for x in (input, other))
    )
    return Gate(input, other) if fits else None
