"""Images with their channels last in memory, as the kernels for them read and write them."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fts_bench.engines.cpu.simd import LINE
from fts_bench.engines.fused.operation import ordinary


def arranged(x: Tensor) -> Tensor:
    """`x` has four axes, or only examples and channels."""
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x.contiguous()


def empty(shape: Sequence[int]) -> Tensor:
    """Aligned by hand: glibc cannot reuse a block for an aligned one of the same size."""
    _, channels, *sides = shape
    pixel, image = 4 * channels, 4 * math.prod(shape[1:])
    strides = (image, 4, sides[1] * pixel, pixel) if sides else (image, 4)
    memory = np.empty(shape[0] * image + LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % LINE
    return torch.from_numpy(np.ndarray(shape, np.float32, memory, start, strides))


def address(x: Tensor | None) -> int:
    return 0 if x is None else x.data_ptr()


def view(x: Tensor, *shape: Any) -> Tensor | None:
    """Code written for channels first may ask for a view that channels last cannot give."""
    if not x.is_contiguous() and ordinary(x):
        try:
            return x.view(*shape)
        except RuntimeError:
            return x.contiguous().view(*shape)
    return None
