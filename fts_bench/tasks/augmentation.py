"""Image augmentation for `--augment`: pad with zeros, crop at random, and flip half the images."""

import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.util import seeding

_PADDING = 4  # pixels on each side
_OFFSETS = 2 * _PADDING + 1  # the positions that a crop can take along each axis


def augmented(
    inputs: Tensor, shape: tuple[int, ...], key: int | Tensor, example_indices: Tensor
) -> Tensor:
    """Return augmented copies of flat images, as [batch, channels * height * width].

    Each image's crop and flip come from a hash of `key` and its index in the training set, so all
    runs with one seed see the same images. No step waits for the GPU, so a CUDA graph can hold it.
    """
    channels, height, width = shape

    # Cut each hash into three independent choices, each [batch, 1].
    hashes = seeding.stir(key, example_indices)[:, None]
    flip = hashes % 2 == 1
    top = hashes // 2 % _OFFSETS
    left = hashes // (2 * _OFFSETS) % _OFFSETS

    # Where each output pixel comes from in the padded image.
    rows = torch.arange(height, device=inputs.device) + top  # [batch, height]
    columns = torch.arange(width, device=inputs.device)
    columns = torch.where(flip, columns.flip(0), columns) + left  # [batch, width]
    padded_width = width + 2 * _PADDING
    sources = rows[:, :, None] * padded_width + columns[:, None, :]  # [batch, height, width]
    sources = sources.flatten(1)[:, None].expand(-1, channels, -1)  # [batch, channels, pixel]

    padded = functional.pad(inputs.view(-1, *shape), [_PADDING] * 4)
    return padded.flatten(2).gather(2, sources).flatten(1)
