"""The public `fts` function and `FTS` layer: Flatten-T Swish, for use in any PyTorch model.

The activation is from Chieng et al. 2018, arXiv 1812.06247.
"""

import importlib.util

import torch
from torch import Tensor, nn

from fts_bench.activations.fts.definition import plain_fts

_HAS_TRITON = importlib.util.find_spec("triton") is not None


def fts(x: Tensor, threshold: float | Tensor = -0.2) -> Tensor:
    """Return x·sigmoid(x) + threshold where x ≥ 0, and the threshold elsewhere.

    The threshold, which the paper calls T, is a number or a one-element tensor.
    """
    if isinstance(threshold, Tensor):
        threshold = threshold.reshape(())
    # torch.compile fuses the plain definition with its neighbours, which beats our kernel.
    if _HAS_TRITON and x.is_cuda and not torch.compiler.is_compiling():
        from fts_bench.activations.fts.fused import fused_fts

        return fused_fts(x, threshold)
    return plain_fts(x, threshold)


torch.fx.wrap("fts")  # torch.fx cannot trace the branches above, so it records one call


class FTS(nn.Module):
    """Flatten-T Swish as a layer. With `learnable`, its one threshold is a parameter."""

    def __init__(self, threshold: float = -0.2, learnable: bool = False) -> None:
        super().__init__()
        self.learnable = learnable
        self.initial = float(threshold)
        self.threshold: float | Tensor
        if learnable:
            self.threshold = nn.Parameter(torch.tensor(self.initial))
        else:
            self.threshold = self.initial

    def reset_parameters(self) -> None:
        """Set a learnable threshold back to its initial value."""
        if isinstance(self.threshold, Tensor):
            nn.init.constant_(self.threshold, self.initial)

    def forward(self, x: Tensor) -> Tensor:
        return fts(x, self.threshold)

    def extra_repr(self) -> str:
        if isinstance(self.threshold, Tensor):
            return "learnable=True"
        return f"threshold={self.threshold}"
