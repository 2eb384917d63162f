"""A multilayer perceptron with dropout after each activation, as in the FTS paper."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fts_bench.util import seeding


class PairedDropout(nn.Module):
    """Dropout whose mask is a hash of the seed, step, layer, example and unit.

    Two runs with one seed therefore drop the same units, whatever their activations, so they can
    be compared as a pair. The Numba and Triton kernels compute the same hash.
    """

    def __init__(self, rate: float, seed: int, layer: int) -> None:
        super().__init__()
        self.rate = rate  # the probability of dropping a unit
        self.key = seeding.dropout_key(seed)
        self.layer = layer
        self.step = 0  # the training loop sets this before each step

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        batch_size, width = x.shape
        layer_hash = seeding.stir(seeding.stir(self.key, self.step), self.layer)
        examples, units = _indices(batch_size, x), _indices(width, x)
        example_hashes = seeding.stir(layer_hash, examples)  # [batch]
        unit_hashes = seeding.stir(example_hashes[:, None], units)  # [batch, width]
        keep = torch.as_tensor(unit_hashes >= seeding.dropout_cutoff(self.rate))
        # PyTorch converts uint8 to float faster than it converts bool.
        scaled_mask = keep.view(torch.uint8).to(x.dtype).mul_(1 / (1 - self.rate))
        return x * scaled_mask


def _indices(count: int, x: Tensor) -> Any:
    """Return 0 to count - 1 as int32, on the device of `x`."""
    if x.is_cpu:  # NumPy runs the hash's many small operations several times faster than PyTorch
        return np.arange(count, dtype=np.int32)
    return torch.arange(count, dtype=torch.int32, device=x.device)


def mlp(
    widths: Sequence[int], activation: Callable[[int], nn.Module], dropout: float, seed: int
) -> nn.Module:
    """Return an MLP. `widths` runs from input to output, and `activation(width)` makes a layer."""
    linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
    network = nn.Sequential()
    for layer, linear in enumerate(linears[:-1]):
        network.append(linear)
        network.append(activation(linear.out_features))
        network.append(PairedDropout(dropout, seed, layer))
    network.append(linears[-1])
    return network
