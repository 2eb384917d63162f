"""`torch.conv2d` for the fused engine on a CPU: its handler and autograd operation.

A handler takes the arguments of PyTorch's function. It returns an operation that runs our kernels,
or None to leave the call to PyTorch. The kernels work channels last. The network still sees
PyTorch's default layout, because their result is wrapped in a `Deferred` tensor (../deferred.py).
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from fts_bench.engines.fused.deferred import (
    channels_last,
    empty_channels_last,
    has_default_layout,
    in_default_layout,
)
from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.conv import direct, winograd
from fts_bench.kernels.cpu.conv.plans import Shape
from fts_bench.kernels.cpu.conv.winograd_layout import GROUP_TILES
from fts_bench.kernels.cpu.conv.winograd_transforms import TILE_POINTS, TILE_SIDE
from fts_bench.kernels.cpu.simd import LANES

Algorithm = Literal["direct", "winograd"]
_MAX_WEIGHTS = 256 * 256 * 9  # more would not stay in the cache


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Operation | None:
    """Handles convolutions without dilation or groups, wherever our kernels are faster.

    Invalid arguments are left to PyTorch too, so that the user gets PyTorch's error.
    """
    if not _supports_tensors(input, weight, bias) or as_pair(dilation) != (1, 1) or groups != 1:
        return None
    stride = as_pair(stride)
    if stride is None or min(stride) < 1:
        return None
    padding = _padding_as_pair(padding, weight.shape[2:], stride)
    if padding is None or min(padding) < 0:
        return None
    output_shape = _output_shape(input.shape, weight.shape, stride, padding)
    if min(output_shape) < 1:
        return None
    algorithm = _choose_algorithm(weight.shape, output_shape, stride, padding)
    if algorithm is None:
        return None
    return FusedConvolution((input, weight, bias), algorithm, output_shape, stride, padding)


def _supports_tensors(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    if not (are_plain_fp32(x, weight, bias) and x.dim() == weight.dim() == 4):
        return False
    out_channels, in_channels = weight.shape[:2]
    return (
        has_default_layout(x)
        and has_default_layout(weight)
        and x.shape[1] == in_channels
        and (bias is None or bias.shape == (out_channels,))
    )


def as_pair(argument: Any) -> Shape | None:
    """Returns (vertical, horizontal), or None if the argument is not one or two integers."""
    values = tuple(argument) if isinstance(argument, list | tuple) else (argument,)
    if len(values) in (1, 2) and all(type(value) is int for value in values):
        return values[0], values[-1]
    return None


def _padding_as_pair(padding: Any, filter_size: Shape, stride: Shape) -> Shape | None:
    """Also resolves "valid", and "same" where that pads both sides equally."""
    height, width = filter_size
    if padding == "valid":
        return 0, 0
    if padding == "same" and stride == (1, 1) and height % 2 == 1 and width % 2 == 1:
        return height // 2, width // 2
    return as_pair(padding)


def _output_shape(x_shape: Shape, weight_shape: Shape, stride: Shape, padding: Shape) -> Shape:
    images, _, height, width = x_shape
    out_channels, _, filter_height, filter_width = weight_shape
    out_height = (height + 2 * padding[0] - filter_height) // stride[0] + 1
    out_width = (width + 2 * padding[1] - filter_width) // stride[1] + 1
    return images, out_channels, out_height, out_width


def _choose_algorithm(
    weight_shape: Shape, output_shape: Shape, stride: Shape, padding: Shape
) -> Algorithm | None:
    """Returns the fastest of our algorithms, or None if PyTorch's own is faster.

    It goes by the shapes alone, so that a run's results never depend on a timing.
    """
    out_channels, in_channels = weight_shape[:2]
    filter_size = weight_shape[2:]
    if math.prod(weight_shape) > _MAX_WEIGHTS:
        return None
    if in_channels < LANES:
        return "direct"
    if out_channels % LANES != 0:  # our kernels would compute the missing channels too
        return None
    if stride != (1, 1):
        return "direct"
    # At stride 1 with many channels, PyTorch's direct convolution is near the processor's peak.
    # Only Winograd's algorithm can beat it, by doing fewer multiplications.
    if filter_size != (3, 3) or in_channels % LANES != 0 or padding not in ((0, 0), (1, 1)):
        return None
    return "winograd" if _winograd_is_cheaper(output_shape, padding) else None


def _winograd_is_cheaper(output_shape: Shape, padding: Shape) -> bool:
    """Compares the multiplications for one pair of an input and an output channel."""
    images, _, height, width = output_shape
    tiles = images * math.ceil(height / TILE_SIDE) * math.ceil(width / TILE_SIDE)
    padded_tiles = GROUP_TILES * math.ceil(tiles / GROUP_TILES)
    # Transforming a tile adds a third to its cost, and transforming the weights costs 30 tiles.
    winograd_cost = TILE_POINTS * (4 / 3 * padded_tiles + 30)
    # Three taps for each output along each axis, less those that fall on the padding.
    direct_cost = images * (3 * height - 2 * padding[0]) * (3 * width - 2 * padding[1])
    return winograd_cost < direct_cost


class FusedConvolution(Operation):
    """A convolution that keeps its input, channels last, for the backward pass."""

    def __init__(
        self,
        inputs: tuple[Tensor, Tensor, Tensor | None],  # x, weight and bias
        algorithm: Algorithm,
        output_shape: Shape,
        stride: Shape,
        padding: Shape,
    ) -> None:
        self.inputs = inputs
        self.algorithm = algorithm
        self.output_shape = output_shape
        self.stride = stride
        self.padding = padding

    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.x = channels_last(x)
        y = empty_channels_last(self.output_shape)
        if self.algorithm == "winograd":
            winograd.forward(self.x, weight, bias, y, self.padding[0])
        else:
            direct.forward(self.x, weight, bias, y, self.stride, self.padding)
        return in_default_layout(y)

    def backward(self, gradient: Tensor) -> Gradients:
        x, weight, bias = self.inputs
        grad_y = gradient.contiguous(memory_format=torch.channels_last)
        grad_x = grad_weight = grad_bias = None
        if self.algorithm == "winograd":  # it always computes both gradients
            grad_x = empty_channels_last(x.shape)
            grad_weight = winograd.backward(self.x, weight, grad_y, grad_x, self.padding[0])
        else:
            if x.requires_grad:
                grad_x = empty_channels_last(x.shape)
            grad_weight = direct.backward(self.x, weight, grad_y, grad_x, self.stride, self.padding)
        if bias is not None and bias.requires_grad:
            grad_bias = grad_y.sum((0, 2, 3))
        return grad_x, grad_weight, grad_bias
