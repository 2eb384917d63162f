"""The paper's kind of network: linear, activation and dropout, and a last linear layer."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fts_bench.util import seeding


class PairedDropout(nn.Module):
    """Inverted dropout with the masks that every engine uses."""

    def __init__(self, rate: float, seed: int, layer: int) -> None:
        super().__init__()
        self.rate, self.key, self.layer = rate, seeding.dropout_key(seed), layer
        self.step = 0

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        # On a CPU, NumPy does these many small operations several times faster.
        count: Any = np.arange if x.is_cpu else partial(torch.arange, device=x.device)
        rows, units = (count(n, dtype=np.int32 if x.is_cpu else torch.int32) for n in x.shape)
        key = seeding.stir(seeding.stir(self.key, self.step), self.layer)
        bits = seeding.stir(seeding.stir(key, rows)[:, None], units)
        kept = torch.as_tensor(bits >= seeding.dropout_cutoff(self.rate)).view(torch.uint8)
        return x * kept.to(x.dtype).mul_(1 / (1 - self.rate))


def mlp(
    widths: Sequence[int], activation: Callable[[int], nn.Module], dropout: float, seed: int
) -> nn.Module:
    *hidden, last = (nn.Linear(*sizes) for sizes in pairwise(widths))
    body = nn.Sequential()
    for layer, linear in enumerate(hidden):
        body.extend([linear, activation(linear.out_features), PairedDropout(dropout, seed, layer)])
    return body.append(last)
