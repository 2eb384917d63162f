"""The functions of PyTorch that have a kernel on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fts_bench.engines.fused.attention import attention
from fts_bench.engines.fused.batch_norm import batch_norm
from fts_bench.engines.fused.channels_last import view
from fts_bench.engines.fused.convolution import conv2d
from fts_bench.engines.fused.gate import gate
from fts_bench.engines.fused.layer_norm import layer_norm
from fts_bench.engines.fused.linear import bmm, linear, matmul
from fts_bench.engines.fused.operation import Operation, ordinary
from fts_bench.engines.fused.swaps import Handler


def _convolution(input: Tensor, weight: Tensor, *given: Any, **options: Any) -> Operation | None:
    """PyTorch's own are faster channels last too, and follow the layout of the weights."""
    operation = conv2d(input, weight, *given, **options)
    stays = not operation and type(weight) is nn.Parameter and ordinary(input, weight)
    if stays and weight.dim() == 4 and weight.stride(1) > 1:
        weight.data = weight.data.to(memory_format=torch.channels_last)
    return operation


def _in_usual_order(draw: Any) -> Handler:
    """PyTorch draws in the order of memory. A seed must give the same masks with channels last."""

    def handler(input: Tensor, *given: Any, **options: Any) -> Tensor | None:
        if input.is_contiguous() or not input.is_contiguous(memory_format=torch.channels_last):
            return None
        drawn = draw(input.contiguous(), *given, **options)
        return input.copy_(drawn) if options.get("inplace") else drawn

    return handler


_DRAWS = functional.dropout, functional.alpha_dropout, torch.rand_like, torch.randn_like
KERNELS: dict[Any, Handler] = {
    torch.conv2d: _convolution,
    Tensor.view: view,
    Tensor.view_as: lambda x, other: view(x, other.shape),
    functional.batch_norm: batch_norm,
    functional.linear: linear,
    torch.matmul: matmul,
    Tensor.matmul: matmul,
    torch.bmm: bmm,
    Tensor.mul: gate,
    functional.layer_norm: layer_norm,
    functional.scaled_dot_product_attention: attention,
    **{draw: _in_usual_order(draw) for draw in _DRAWS},
}
