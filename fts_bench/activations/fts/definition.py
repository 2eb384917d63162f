"""FTS in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional


def plain_fts(x: Tensor, threshold: float | Tensor) -> Tensor:
    """The definition. `where` keeps the slope of 0.5 at 0, and passes a NaN on."""
    return functional.silu(torch.where(x < 0, 0, x)) + threshold
