"""A random crop after padding, and a horizontal flip."""

import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.util import seeding

_PADDING = 4


def augmented(inputs: Tensor, shape: tuple[int, ...], key: int | Tensor, rows: Tensor) -> Tensor:
    """Flat images, each moved by a hash of the key and its row. Nothing waits for the device."""
    channels, height, width = shape
    draws, places = seeding.stir(key, rows)[:, None], 2 * _PADDING + 1
    down, across = (torch.arange(side, device=inputs.device) for side in (height, width))
    down = down + draws // 2 % places
    across = torch.where(draws % 2 == 1, across.flip(0), across) + draws // (2 * places) % places
    sources = down[:, :, None] * (width + 2 * _PADDING) + across[:, None, :]
    padded = functional.pad(inputs.view(-1, *shape), [_PADDING] * 4).flatten(2)
    return padded.gather(2, sources.flatten(1)[:, None].expand(-1, channels, -1)).flatten(1)
