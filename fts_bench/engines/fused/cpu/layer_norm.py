"""Layer normalisation on a CPU (Ba et al., 2016), one row at a time while it is in L1."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LANES,
    fma,
    lane_numbers,
    load_float,
    load_part,
    prefetch,
    spread,
    sqrt,
    store_part,
    total,
    where,
    zeros,
)

LEAST_VALUES = 20_000  # with fewer, PyTorch is done before Python has called a kernel
_GROUP = 16  # rows that go through each pass together, so that their sums overlap in time


@native
def _forward(
    x: int, weight: int, bias: int, out: int, moments: int, rows: int, width: int, eps: float
) -> None:
    for first in range(0, rows, _GROUP):
        last = min(first + _GROUP, rows)
        for row in range(first, last):
            sums = zeros()
            for unit in range(0, width, LANES):
                prefetch(x + 4 * ((row + _GROUP) * width + unit))
                prefetch(out + 4 * (row * width + unit))
                sums = sums + load_part(x + 4 * (row * width + unit), width - unit)
            store_part(moments + 8 * row, total(sums) / width, 1)
        for row in range(first, last):
            sums, mean = zeros(), load_float(moments + 8 * row)
            for unit in range(0, width, LANES):
                centred = load_part(x + 4 * (row * width + unit), width - unit) - mean
                centred = where(lane_numbers() < width - unit, centred, 0.0)
                sums = fma(centred, centred, sums)
            store_part(moments + 8 * row + 4, 1.0 / sqrt(total(sums) / width + eps), 1)
        for row in range(first, last):
            mean, scale = load_float(moments + 8 * row), load_float(moments + 8 * row + 4)
            for unit in range(0, width, LANES):
                at, lanes = 4 * (row * width + unit), width - unit
                value = (load_part(x + at, lanes) - mean) * scale
                value = value * load_part(weight + 4 * unit, lanes) if weight else value
                value = value + load_part(bias + 4 * unit, lanes) if bias else value
                store_part(out + at, value, lanes)


@native
def _backward(
    x: int,
    weight: int,
    incoming: int,
    out: int,
    of_weight: int,
    of_bias: int,
    moments: int,
    rows: int,
    width: int,
) -> None:
    for row in range(rows):
        mean, scale = load_float(moments + 8 * row), load_float(moments + 8 * row + 4)
        level, tilt = zeros(), zeros()
        for unit in range(0, width, LANES):
            at, lanes = 4 * (row * width + unit), width - unit
            normal = (load_part(x + at, lanes) - mean) * scale
            gradient = load_part(incoming + at, lanes)
            for stream in (x, incoming, out):
                prefetch(stream + at + AHEAD)
            for sums, term in ((of_weight, gradient * normal), (of_bias, gradient)):
                if sums:
                    so_far = load_part(sums + 4 * unit, lanes if row else 0)
                    store_part(sums + 4 * unit, so_far + term, lanes)
            gradient = gradient * (load_part(weight + 4 * unit, lanes) if weight else spread(1))
            level, tilt = level + gradient, fma(gradient, normal, tilt)
        level, tilt = total(level) / width, total(tilt) / width
        for unit in range(0, width, LANES):
            at, lanes = 4 * (row * width + unit), width - unit
            normal = (load_part(x + at, lanes) - mean) * scale
            gradient = load_part(incoming + at, lanes)
            gradient = gradient * (load_part(weight + 4 * unit, lanes) if weight else spread(1))
            store_part(out + at, (gradient - fma(normal, tilt, level)) * scale, lanes)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


class LayerNorm(Operation):
    def __init__(self, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> None:
        self.inputs, self.eps = (x, weight, bias), eps
        self.shape = x.numel() // x.shape[-1], x.shape[-1]

    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.x = x.contiguous()
        out, self.moments = x.new_empty(x.shape), x.new_empty((self.shape[0], 2))
        _forward(*map(_address, (self.x, weight, bias, out, self.moments)), *self.shape, self.eps)
        return out

    def backward(self, gradient: Tensor) -> Gradients:
        x, weight, bias = self.inputs
        sums = [None if each is None else x.new_empty(self.shape[1]) for each in (weight, bias)]
        out, gradient = x.new_empty(x.shape), gradient.contiguous()
        _backward(*map(_address, (self.x, weight, gradient, out, *sums, self.moments)), *self.shape)
        return out, *sums


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Operation | None:
    shape = torch.Size(normalized_shape)
    fits = (
        input.numel() >= LEAST_VALUES
        and are_plain_fp32(input, weight, bias)
        and input.shape[-1:] == shape
        and all(x is None or (x.shape == shape and x.is_contiguous()) for x in (weight, bias))
    )
    return LayerNorm(input, weight, bias, eps) if fits else None
