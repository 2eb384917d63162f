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
}
