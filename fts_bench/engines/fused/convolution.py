"""`torch.conv2d` on a CPU. Results are channels last, which is how the next kernel wants them."""

import ctypes
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.engines.cpu.simd import LANES, LINE
from fts_bench.engines.fused import conv_direct, conv_winograd
from fts_bench.engines.fused.conv_product import product
from fts_bench.engines.fused.conv_winograd import PLANES
from fts_bench.engines.fused.operation import Gradients, Operation, ordinary

Pair = tuple[int, ...]
_MOST_WEIGHTS = 256 * 256 * 9  # more would not stay in the cache
PIXELS, TILES = 192, 32
_TRANSFORM = conv_winograd.weight_transform()


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Operation | None:
    if not (ordinary(input, weight, bias) and input.dim() == weight.dim() == 4):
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


def _fastest(weight: Pair, y: Pair, stride: Pair, padding: Pair) -> "type[_Convolution] | None":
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
    return Winograd if PLANES * (4 / 3 * tiles + 30) < taps else None


def view(x: Tensor, *shape: Any) -> Tensor | None:
    """Code written for channels first may ask for a view that channels last cannot give."""
    if not x.is_contiguous() and ordinary(x):
        try:
            return x.view(*shape)
        except RuntimeError:
            return x.contiguous().view(*shape)
    return None


def _pair(given: Any) -> Pair:
    """Empty if it is not one or two whole numbers."""
    values = tuple(given) if isinstance(given, list | tuple) else (given,)
    valid = len(values) in (1, 2) and all(type(value) is int for value in values)
    return (values[0], values[-1]) if valid else ()


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def empty_images(shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


def address(x: Tensor | None) -> int:
    return 0 if x is None else x.data_ptr()


def _packed(words: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(words))(*words)


@lru_cache(256)
def _offsets(*axes: tuple[int, int]) -> Tensor:
    """A table for the product, from each axis's length and step. The last is the quickest."""
    table = torch.zeros(1, dtype=torch.int64, device="cpu")
    for length, step in axes:
        table = (table[:, None] + step * torch.arange(length, device="cpu")).flatten()
    return table


class _Convolution(Operation):
    def __init__(self, inputs: tuple[Any, ...], shape: Pair, stride: Pair, padding: Pair) -> None:
        self.inputs, self.shape, self.stride, self.padding = inputs, shape, stride, padding

    def plain(self, *inputs: Any) -> Tensor:
        x, weight, bias = inputs
        return torch.conv2d(x, weight, bias, self.stride, self.padding)

    def _bias_gradient(self, gradient: Tensor) -> Tensor | None:
        bias = self.inputs[2]
        return gradient.sum((0, 2, 3)) if bias is not None and bias.requires_grad else None


class Direct(_Convolution):
    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.x, y = channels_last(x), empty_images(self.shape)
        plan, floats, _ = _direct_plan(x.shape, weight.shape, self.shape, self.stride, self.padding)
        weights, bias = (
            weight.permute(2, 3, 1, 0).contiguous(),
            bias if bias is None else bias.contiguous(),
        )
        given = self.x, weights, bias, y, x.new_zeros(floats)
        conv_direct.forward(ctypes.addressof(plan), *map(address, given))
        return y

    def backward(self, gradient: Tensor) -> Gradients:
        (x, weight, _), dy = self.inputs, channels_last(gradient)
        plan, floats, _ = _direct_plan(x.shape, weight.shape, self.shape, self.stride, self.padding)
        weights = dx = dw = None
        if x.requires_grad:
            dx, weights = empty_images(x.shape), weight.permute(0, 2, 3, 1).flatten(2)
            weights = functional.pad(weights, (0, -weights.shape[2] % LANES)).contiguous()
        if weight.requires_grad:
            dw = x.new_empty(weight.permute(2, 3, 1, 0).shape).permute(3, 2, 0, 1)
        given = self.x, weights, dy, dx, dw, x.new_zeros(floats), x.new_empty(floats + LANES)
        conv_direct.backward(ctypes.addressof(plan), *map(address, given))
        return dx, dw, self._bias_gradient(dy)


@lru_cache(256)
def _direct_plan(
    x: Pair, weight: Pair, y: Pair, stride: Pair, padding: Pair
) -> tuple[Any, int, Any]:
    """With the number of values in a padded chunk, and the tables, which it keeps alive."""
    (images, inputs, height, width), (outputs, _, *size), pixels = x, weight, y[2] * y[3]
    pixel, span, chunk = 4 * inputs, size[1] * inputs, min(images, -(-PIXELS // pixels))
    row = (width + 2 * padding[1]) * pixel
    image = (height + 2 * padding[0]) * row
    tables = (
        _offsets((chunk, image), (y[2], stride[0] * row), (y[3], stride[1] * pixel)),
        _offsets((size[0], row), (span, 4)),
        _offsets((max(chunk * pixels, size[0] * span), 4 * outputs)),
        _offsets((outputs, 4)),
    )
    corner = padding[0] * row + padding[1] * pixel
    plan = conv_direct.Plan(
        product.compiled.address,
        images,
        chunk,
        height,
        width * pixel,
        row,
        image,
        corner,
        pixels,
        outputs,
        size[0],
        span,
        *map(address, tables),
    )
    return _packed(plan), chunk * image // 4, tables


class Winograd(_Convolution):
    def _run(self, kernel: Any, *tensors: Tensor | None) -> None:
        backward = kernel is conv_winograd.backward
        plan, floats, _ = _winograd_plan(self.x.shape, self.shape, self.padding[0], backward)
        scratch = self.x.new_empty(floats)
        kernel(ctypes.addressof(plan), *map(address, (scratch, self.x, *tensors)))

    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.x, y = channels_last(x), empty_images(self.shape)
        weights = weight.reshape(-1, LANES, x.shape[1], 9).permute(3, 0, 2, 1).contiguous()
        self._run(
            conv_winograd.forward, weights, bias if bias is None else bias.repeat(y.shape[3]), y
        )
        return y

    def backward(self, gradient: Tensor) -> Gradients:
        (x, weight, _), dy = self.inputs, channels_last(gradient)
        weights = weight.reshape(self.shape[1], -1, LANES, 9).permute(3, 1, 0, 2).contiguous()
        dx, dw = empty_images(x.shape), torch.empty_like(weights)
        self._run(conv_winograd.backward, weights, dy, dx, dw)
        return dx, dw.permute(2, 1, 3, 0).contiguous().view(weight.shape), self._bias_gradient(dy)


@lru_cache(256)
def _winograd_plan(x: Pair, y: Pair, padding: int, backward: bool) -> tuple[Any, int, Any]:
    """With the number of values in the scratch, and the tables, which it keeps alive."""
    down, across = (-(-side // 4) for side in y[2:])
    least = -(-TILES // across)
    chunk = min(range(least, 3 * least), key=lambda strips: -(strips * across) % LANES / strips)
    chunk, used, tables = min(chunk, x[0] * down), 0, []

    def room(size: int) -> int:
        """An odd number of lines, so that no two parts fall in the same sets of the cache."""
        nonlocal used
        used += size | LINE
        return used - (size | LINE)

    def side(shape: Pair, padding: int) -> conv_winograd.Side:
        pixel = 4 * shape[1]
        strip, plane = (4 * across + 2) * pixel, LANES * pixel | LINE
        band = chunk * strip | LINE
        tables.append(_offsets((chunk, strip), (across, 4 * pixel)))
        rooms = map(room, (6 * band, 6 * plane, strip, strip))
        sizes = shape[2], shape[3] * pixel, pixel, padding, down, strip, band, plane
        return conv_winograd.Side(*sizes, address(tables[-1]), *rooms)

    sides = [side(x, padding)]
    zeros, weights = used, 4 * PLANES * x[1] * y[1]
    sides.append(side(y, 0))
    sums = 0
    if backward:
        sides.append(side(x, padding))
        sums = room(weights)
        zeros = used
    plan = conv_winograd.Plan(
        x[0] * down, chunk, across, _TRANSFORM.ctypes.data, zeros, room(weights), sums
    )
    return _packed(sum(sides, plan)), used // 4, tables
