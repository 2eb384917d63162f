"""`torch.conv2d` on a CPU. It computes channels last, as the next kernel wants its input."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.engines.fused.cpu.channels_last import address, arranged, empty
from fts_bench.engines.fused.deferred import channels_last, has_default_layout, in_default_layout
from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.conv import direct as conv_direct
from fts_bench.kernels.cpu.conv import plans as conv_plans
from fts_bench.kernels.cpu.conv import winograd as conv_winograd
from fts_bench.kernels.cpu.conv.plans import Shape
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import LANES

_MOST_WEIGHTS = 256 * 256 * 9  # more would not stay in the cache


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Operation | None:
    if not (are_plain_fp32(input, weight, bias) and input.dim() == weight.dim() == 4):
        return None
    if not (has_default_layout(input) and has_default_layout(weight)):
        return None
    outputs, inputs, *size = weight.shape
    stride = _pair(stride)
    if padding == "same" and stride == (1, 1) and all(side % 2 for side in size):
        padding = [side // 2 for side in size]
    padding = _pair(0 if padding == "valid" else padding)
    if (
        not (stride and padding and min(stride) > 0 <= min(padding))
        or (_pair(dilation), groups, input.shape[1], outputs % LANES) != ((1, 1), 1, inputs, 0)
        or (bias is not None and bias.shape != (outputs,))
    ):
        return None
    axes = zip(input.shape[2:], size, stride, padding, strict=True)
    sides = [(side + 2 * pad - taps) // step + 1 for side, taps, step, pad in axes]
    shape = (input.shape[0], outputs, *sides)
    kind = min(sides) > 0 and _fastest(weight.shape, shape, stride, padding)
    return kind((input, weight, bias), shape, stride, padding) if kind else None


def _fastest(weight: Shape, y: Shape, stride: Shape, padding: Shape) -> "type[_Convolution] | None":
    """By shape alone, so that a run's bits never depend on a timing.

    PyTorch's own is near the processor's peak at stride 1 with many channels.
    """
    if math.prod(weight) > _MOST_WEIGHTS:
        return None
    if stride != (1, 1) or weight[1] < LANES:
        return Direct
    if weight[2:] != (3, 3) or weight[1] % LANES or padding not in ((0, 0), (1, 1)):
        return None
    tiles = LANES * math.ceil(y[0] * math.ceil(y[2] / 4) * math.ceil(y[3] / 4) / LANES)
    taps = y[0] * (3 * y[2] - 2 * padding[0]) * (3 * y[3] - 2 * padding[1])
    # To transform a tile adds a third to its cost, and to transform the weights costs 30 tiles.
    return Winograd if conv_winograd.PLANES * (4 / 3 * tiles + 30) < taps else None


def _pair(given: Any) -> Shape:
    """Empty if it is not one or two whole numbers."""
    values = tuple(given) if isinstance(given, list | tuple) else (given,)
    valid = len(values) in (1, 2) and all(type(value) is int for value in values)
    return (values[0], values[-1]) if valid else ()


class _Convolution(Operation):
    x: Tensor  # the input, channels last

    def __init__(
        self, inputs: tuple[Any, ...], shape: Shape, stride: Shape, padding: Shape
    ) -> None:
        self.inputs, self.shape, self.stride, self.padding = inputs, shape, stride, padding

    def _bias_gradient(self, gradient: Tensor) -> Tensor | None:
        bias = self.inputs[2]
        return gradient.sum((0, 2, 3)) if bias is not None and bias.requires_grad else None

    def _run(self, kernel: native, plan: conv_plans.Plan, *tensors: Tensor | None) -> None:
        scratch = self.x.new_empty(plan.scratch_bytes // 4)
        kernel(plan.address, *map(address, (scratch, self.x, *tensors)))


class Direct(_Convolution):
    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.x, y = channels_last(x), empty(self.shape)
        self.plan = conv_plans.direct(x.shape, weight.shape, self.shape, self.stride, self.padding)
        weights = weight.permute(2, 3, 1, 0).contiguous()
        bias = bias if bias is None else bias.contiguous()
        self._run(conv_direct.forward, self.plan, weights, bias, y)
        return in_default_layout(y)

    def backward(self, gradient: Tensor) -> Gradients:
        (x, weight, _), dy = self.inputs, arranged(gradient)
        outputs, inputs, height, width = weight.shape
        weights = dx = dw = None
        if x.requires_grad:
            dx, weights = empty(x.shape), arranged(weight)
            if spare := -width * inputs % LANES:
                weights = functional.pad(
                    weights.permute(0, 2, 3, 1).flatten(2), (0, spare)
                ).contiguous()
        if weight.requires_grad:
            dw = self.x.new_empty(height, width, inputs, outputs).permute(3, 2, 0, 1)
        self._run(conv_direct.backward, self.plan, weights, dy, dx, dw)
        return dx, dw, self._bias_gradient(dy)


class Winograd(_Convolution):
    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.x, y = channels_last(x), empty(self.shape)
        plan = conv_plans.winograd(x.shape, self.shape, self.padding[0], False)
        weights = weight.reshape(-1, LANES, x.shape[1], 9).permute(3, 0, 2, 1).contiguous()
        row = bias if bias is None else bias.repeat(self.shape[3])
        self._run(conv_winograd.forward, plan, weights, row, y)
        return in_default_layout(y)

    def backward(self, gradient: Tensor) -> Gradients:
        (x, weight, _), dy = self.inputs, arranged(gradient)
        plan = conv_plans.winograd(x.shape, self.shape, self.padding[0], True)
        weights = weight.reshape(self.shape[1], -1, LANES, 9).permute(3, 1, 0, 2).contiguous()
        dx, dw = empty(x.shape), torch.empty_like(weights)
        self._run(conv_winograd.backward, plan, weights, dy, dx, dw)
        return dx, dw.permute(2, 1, 3, 0).reshape(weight.shape), self._bias_gradient(dy)
