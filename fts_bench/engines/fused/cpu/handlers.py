"""`KERNELS`: the PyTorch functions that the fused engine intercepts on a CPU, and their handlers.

A handler takes its function's arguments. It returns an `Operation` that runs one of our kernels,
or a finished result, or None to leave the call to PyTorch.

Some handlers only call PyTorch in channels-last layout. Our image kernels pass their results on
in that layout, hidden inside "deferred" tensors (see `fused/deferred.py`).
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.engines.fused import deferred
from fts_bench.engines.fused.cpu.attention import attention
from fts_bench.engines.fused.cpu.batch_norm import add, add_in_place, batch_norm
from fts_bench.engines.fused.cpu.convolution import conv2d
from fts_bench.engines.fused.cpu.gate import gate
from fts_bench.engines.fused.cpu.layer_norm import layer_norm
from fts_bench.engines.fused.cpu.linear import bmm, linear, matmul
from fts_bench.engines.fused.cpu.pooling import max_pool2d
from fts_bench.engines.fused.deferred import is_deferred, run_channels_last
from fts_bench.engines.fused.kernel_mode import Handler
from fts_bench.engines.fused.operation import Operation, are_plain_fp32


def _first_of(*handlers: Handler) -> Handler:
    """Return a handler that tries these in order, until one accepts the call."""

    def try_in_order(*args: Any, **kwargs: Any) -> Operation | Tensor | None:
        for handler in handlers:
            result = handler(*args, **kwargs)
            if result is not None:
                return result
        return None

    return try_in_order


def _keep_channels_last(function: Any) -> Handler:
    """Return a handler that runs PyTorch's `function` channels last, if an input is deferred."""

    def handler(*args: Any, **kwargs: Any) -> Tensor | None:
        inputs = args
        if args and isinstance(args[0], list | tuple):  # as in torch.cat([a, b])
            inputs = tuple(args[0])
        if any(map(is_deferred, inputs)):
            return run_channels_last(function, *args, **kwargs)
        return None

    return handler


def _pytorch_conv2d(input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
    """Run PyTorch's convolution channels last, which is faster even if that takes a copy."""
    if not are_plain_fp32(input, weight) or input.dim() != 4:
        return None
    if input.numel() < deferred.MIN_DEFERRED_VALUES:
        return None
    return run_channels_last(torch.conv2d, input, weight, *args, **kwargs)


# We have no kernels for these, but PyTorch's own can read a deferred input without a copy.
_ANY_LAYOUT = (
    functional.avg_pool2d,
    functional.adaptive_avg_pool2d,
    torch.cat,
    torch.mean,
    Tensor.mean,
)

KERNELS: dict[Any, Handler] = {
    torch.conv2d: _first_of(conv2d, _pytorch_conv2d),
    functional.batch_norm: _first_of(batch_norm, _keep_channels_last(functional.batch_norm)),
    functional.max_pool2d: _first_of(max_pool2d, _keep_channels_last(functional.max_pool2d)),
    torch.add: _first_of(add, _keep_channels_last(torch.add)),
    Tensor.add: _first_of(add, _keep_channels_last(Tensor.add)),
    Tensor.add_: add_in_place,
    Tensor.mul: _first_of(_keep_channels_last(Tensor.mul), gate),
    functional.linear: linear,
    torch.matmul: matmul,
    Tensor.matmul: matmul,
    torch.bmm: bmm,
    functional.layer_norm: layer_norm,
    functional.scaled_dot_product_attention: attention,
    **{function: _keep_channels_last(function) for function in _ANY_LAYOUT},
}
