"""`torch.conv2d` on a CPU. Results are channels last, which is how the next kernel wants them."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.engines.cpu.simd import LANES, LINE
from fts_bench.engines.fused import conv_direct, conv_winograd
from fts_bench.engines.fused.conv_product import Product, product
from fts_bench.engines.fused.conv_winograd import PLANES
from fts_bench.engines.fused.operation import Gradients, Operation, ordinary

Pair = tuple[int, ...]
PIXELS, TILES = 192, 48


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Operation | None:
    if not (ordinary(input, weight, bias) and input.dim() == weight.dim() == 4 and groups == 1):
        return None
    outputs, inputs, *size = weight.shape
    stride = _pair(stride)
    if padding == "same" and stride == (1, 1) and all(side % 2 for side in size):
        padding = [side // 2 for side in size]
    padding = _pair(0 if padding == "valid" else padding)
    if not (stride and padding and min(stride) > 0 <= min(padding) and _pair(dilation) == (1, 1)):
        return None
    if (
        input.shape[1] != inputs
        or outputs % LANES
        or (bias is not None and bias.shape != (outputs,))
    ):
        return None
    kind = Direct
    if size == [3, 3] and stride == (1, 1) and padding in ((0, 0), (1, 1)) and inputs % LANES == 0:
        kind = Winograd
    operation = kind(input, weight, bias, stride, padding)
    return operation if min(operation.shape) > 0 else None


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
    def __init__(self, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair):
        self.inputs, self.stride, self.padding = (x, weight, bias), stride, padding
        axes = zip(x.shape[2:], weight.shape[2:], stride, padding, strict=True)
        sides = [(side + 2 * pad - size) // step + 1 for side, size, step, pad in axes]
        self.shape = (len(x), len(weight), *sides)

    def plain(self, *inputs: Any) -> Tensor:
        return torch.conv2d(*inputs, self.stride, self.padding)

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
    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.x = channels_last(x)
        return _convolved(
            self.x, self.shape, self.padding[0], weight.permute(2, 3, 1, 0), bias, False
        )

    def backward(self, gradient: Tensor) -> Gradients:
        (x, weight, _), dy = self.inputs, channels_last(gradient)
        dx = dw = None
        if weight.requires_grad:
            sums = x.new_empty(PLANES, *weight.shape[:2])
            _tiled(conv_winograd.weight_gradient, self.x, dy, self.padding[0], sums)
            dw = (
                _times(_weight_transforms()[2], sums)
                .view(3, 3, *weight.shape[:2])
                .permute(2, 3, 0, 1)
            )
        if x.requires_grad:
            dx = _convolved(
                dy, x.shape, 2 - self.padding[0], weight.permute(2, 3, 0, 1), None, True
            )
        return dx, dw, self._bias_gradient(dy)


def _convolved(
    x: Tensor, shape: Pair, padding: int, weights: Tensor, bias: Tensor | None, flipped: bool
) -> Tensor:
    y = empty_images(shape)
    row = x.new_zeros(shape[3], shape[1]) if bias is None else bias.repeat(shape[3])
    _tiled(
        conv_winograd.convolve,
        x,
        y,
        padding,
        _times(_weight_transforms()[flipped], weights.contiguous()),
        row,
    )
    return y


def _tiled(kernel: Any, x: Tensor, y: Tensor, padding: int, *others: Tensor) -> None:
    down, across = (-(-side // 4) for side in y.shape[2:])
    chunk, channels = -(-TILES // across), max(x.shape[1], y.shape[1])
    strip = x.new_empty(7 * (4 * across + 2) * channels)
    kept, sides = [_offsets((channels, 4))], []
    for images, pad in ((x, padding), (y, 0)):
        pixel = 4 * images.shape[1]
        plane = (
            chunk * across * pixel | LINE
        )  # an odd number of lines, to spread over the cache's sets
        kept += x.new_empty(PLANES * plane // 4), _offsets((max(chunk * across, channels), pixel))
        side = conv_winograd.Side(
            address(images),
            *images.shape[2:],
            pixel,
            pad,
            down,
            across,
            address(kept[-2]),
            plane,
            address(kept[-1]),
            address(_offsets((across, 4 * pixel), (pixel // LINE, LINE))),
            address(strip),
        )
        sides.append(_packed(side))
    plan = _packed(
        conv_winograd.Plan(product.compiled.address, len(x) * down, chunk, address(kept[0]))
    )
    kernel(*map(ctypes.addressof, (plan, *sides)), *map(address, others))


@cache
def _weight_transforms() -> list[Tensor]:
    """Of a filter, of one that is turned half round, and back from the planes' gradients."""
    matrix = torch.from_numpy(conv_winograd.weight_transform()).float()
    return [matrix, matrix.flip(1), matrix.T.contiguous()]


def _times(matrix: Tensor, planes: Tensor) -> Tensor:
    rows, depth = matrix.shape
    pitch = planes.nbytes // depth
    out = planes.new_empty(rows, pitch // 4)
    given = (
        out,
        _offsets((rows, pitch)),
        matrix,
        _offsets((rows, 4 * depth)),
        _offsets((depth, 4)),
        planes,
    )
    job = _packed(Product(*map(address, given), pitch, rows, depth, pitch // LINE))
    product(ctypes.addressof(job))
    return out
