"""`max_pool2d` for the fused engine on a CPU: its handler and autograd operation.

A handler takes the arguments of PyTorch's function. It returns an operation that runs our kernels,
or None to leave the call to PyTorch.
"""

from typing import Any

import torch
from torch import Tensor

from fts_bench.engines.fused.cpu.convolution import as_pair
from fts_bench.engines.fused.deferred import (
    channels_last,
    empty_channels_last,
    has_default_layout,
    in_default_layout,
)
from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.conv import pooling
from fts_bench.kernels.cpu.conv.plans import Shape


def max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Operation | None:
    """Handles windows that lie side by side, without padding or dilation."""
    if not (are_plain_fp32(input) and input.dim() == 4 and has_default_layout(input)):
        return None
    if ceil_mode or return_indices or as_pair(padding) != (0, 0) or as_pair(dilation) != (1, 1):
        return None
    window = as_pair(kernel_size)
    if window is None or (stride is not None and as_pair(stride) != window):
        return None
    height, width = input.shape[2:]
    if not (0 < window[0] <= height and 0 < window[1] <= width):
        return None
    return FusedMaxPool(input, window)


class FusedMaxPool(Operation):
    """Max pooling that keeps only the position of each maximum for the backward pass."""

    def __init__(self, x: Tensor, window: Shape) -> None:
        self.inputs = (x,)
        self.window = window

    def forward(self) -> Tensor:
        (x,) = self.inputs
        images, channels, height, width = x.shape
        output_shape = images, channels, height // self.window[0], width // self.window[1]
        y = empty_channels_last(output_shape)
        self.sources = empty_channels_last(output_shape)
        pooling.forward(channels_last(x), y, self.sources, self.window)
        return in_default_layout(y)

    def backward(self, gradient: Tensor) -> Gradients:
        (x,) = self.inputs
        grad_y = gradient.contiguous(memory_format=torch.channels_last)
        grad_x = empty_channels_last(x.shape)
        pooling.backward(grad_x, grad_y, self.sources, self.window)
        return (grad_x,)
