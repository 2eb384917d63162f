"""Flatten-T Swish (FTS) in plain PyTorch: the definition that the GPU kernels must match."""

import torch
from torch import Tensor
from torch.nn import functional


def plain_fts(x: Tensor, threshold: float | Tensor) -> Tensor:
    """Return x·sigmoid(x) + threshold where x ≥ 0, and the threshold elsewhere."""
    # Not `relu`, whose derivative at 0 is 0: FTS has a derivative of 0.5 there. NaN passes through.
    return functional.silu(torch.where(x < 0, 0, x)) + threshold
