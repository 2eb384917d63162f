"""The functions of PyTorch that have a kernel on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.engines.fused.attention import attention
from fts_bench.engines.fused.batch_norm import batch_norm
from fts_bench.engines.fused.convolution import conv2d, view
from fts_bench.engines.fused.gate import gate
from fts_bench.engines.fused.layer_norm import layer_norm
from fts_bench.engines.fused.linear import bmm, linear, matmul
from fts_bench.engines.fused.swaps import Handler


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
    torch.conv2d: conv2d,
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
