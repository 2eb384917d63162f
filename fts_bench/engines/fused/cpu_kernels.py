"""The functions of PyTorch that have a kernel on a CPU."""

from typing import Any

import torch
from torch.nn import functional

from fts_bench.engines.fused.batch_norm import batch_norm
from fts_bench.engines.fused.convolution import conv2d
from fts_bench.engines.fused.swaps import Handler

KERNELS: dict[Any, Handler] = {torch.conv2d: conv2d, functional.batch_norm: batch_norm}
