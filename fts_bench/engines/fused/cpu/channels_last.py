"""Images with their channels last in memory, as the kernels for them read and write them."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fts_bench.kernels.cpu.simd import LINE


def arranged(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def empty(shape: Sequence[int]) -> Tensor:
    """Aligned by hand: glibc cannot reuse a block for an aligned one of the same size."""
    _, channels, _, width = shape
    pixel, image = 4 * channels, 4 * math.prod(shape[1:])
    strides = image, 4, width * pixel, pixel
    memory = np.empty(shape[0] * image + LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % LINE
    return torch.from_numpy(np.ndarray(shape, np.float32, memory, start, strides))


def address(x: Tensor | None) -> int:
    return 0 if x is None else x.data_ptr()
