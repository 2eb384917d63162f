"""The functions of PyTorch that have a kernel on a CPU, or that run faster channels last."""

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
from fts_bench.engines.fused.deferred import is_deferred, run_channels_last
from fts_bench.engines.fused.kernel_mode import Handler
from fts_bench.engines.fused.operation import Operation, are_plain_fp32


def _first_of(*handlers: Handler) -> Handler:
    def handler(*args: Any, **kwargs: Any) -> Operation | Tensor | None:
        for each in handlers:
            if (result := each(*args, **kwargs)) is not None:
                return result
        return None

    return handler


def _pytorchs_convolution(input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Any:
    """It is faster channels last too, whatever the layout that its input came in."""
    if (
        are_plain_fp32(input, weight)
        and input.dim() == 4
        and input.numel() >= deferred.MIN_DEFERRED_VALUES
    ):
        return run_channels_last(torch.conv2d, input, weight, *args, **kwargs)
    return None


def _if_deferred(function: Any) -> Handler:
    """A handler that runs PyTorch's function channels last, if an input already is."""

    def handler(*args: Any, **kwargs: Any) -> Tensor | None:
        inputs = args[0] if args and isinstance(args[0], list | tuple) else args
        if any(map(is_deferred, inputs)):
            return run_channels_last(function, *args, **kwargs)
        return None

    return handler


_ANY_LAYOUT = (
    functional.max_pool2d,
    functional.avg_pool2d,
    functional.adaptive_avg_pool2d,
    torch.cat,
    torch.mean,
    Tensor.mean,
)
KERNELS: dict[Any, Handler] = {
    torch.conv2d: _first_of(conv2d, _pytorchs_convolution),
    functional.batch_norm: _first_of(batch_norm, _if_deferred(functional.batch_norm)),
    torch.add: _first_of(add, _if_deferred(torch.add)),
    Tensor.add: _first_of(add, _if_deferred(Tensor.add)),
    Tensor.add_: add_in_place,
    Tensor.mul: _first_of(_if_deferred(Tensor.mul), gate),
    functional.linear: linear,
    torch.matmul: matmul,
    Tensor.matmul: matmul,
    torch.bmm: bmm,
    functional.layer_norm: layer_norm,
    functional.scaled_dot_product_attention: attention,
    **{function: _if_deferred(function) for function in _ANY_LAYOUT},
}
