"""Flatten-T Swish (Chieng et al. 2018, arXiv 1812.06247) for anyone's model."""

import importlib.util

import torch
from torch import Tensor, nn

from fts_bench.activations.fts.definition import plain_fts

_HAS_TRITON = importlib.util.find_spec("triton") is not None


def fts(x: Tensor, threshold: float | Tensor = -0.2) -> Tensor:
    """x·σ(x) + T for x ≥ 0, and T below. The threshold T is a number or a one-element tensor."""
    if isinstance(threshold, Tensor):
        threshold = threshold.reshape(())
    # A compiler fuses the definition with its neighbours, which beats calling our kernel.
    if _HAS_TRITON and x.is_cuda and not torch.compiler.is_compiling():
        from fts_bench.activations.fts.fused import fused_fts

        return fused_fts(x, threshold)
    return plain_fts(x, threshold)


torch.fx.wrap("fts")  # a symbolic trace cannot follow the choice of path


class FTS(nn.Module):
    """Flatten-T Swish as a layer. With `learnable`, its one threshold is a parameter."""

    def __init__(self, threshold: float = -0.2, learnable: bool = False) -> None:
        super().__init__()
        self.learnable, self.initial = learnable, float(threshold)
        self.threshold: float | Tensor = (
            nn.Parameter(torch.tensor(float(threshold))) if learnable else float(threshold)
        )

    def reset_parameters(self) -> None:
        if isinstance(self.threshold, Tensor):
            nn.init.constant_(self.threshold, self.initial)

    def forward(self, x: Tensor) -> Tensor:
        return fts(x, self.threshold)

    def extra_repr(self) -> str:
        if isinstance(self.threshold, Tensor):
            return "learnable=True"
        return f"threshold={self.threshold}"
