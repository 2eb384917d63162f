"""Allocates the channels-last images that the CPU's convolution and batch norm kernels write."""

import ctypes
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES
from fts_bench.kernels.cpu.simd import LINE


def empty_channels_last(shape: Sequence[int]) -> Tensor:
    """Returns an uninitialised float32 tensor, [images, channels, height, width], channels last.

    `torch.empty` asks glibc for aligned memory, and glibc cannot serve that from a freed block of
    the same size. So this takes unaligned memory from NumPy, which is reused while it is still in
    the cache, and skips to its first whole cache line.
    """
    images, channels, height, width = shape
    pixel_bytes = FLOAT_BYTES * channels
    row_bytes = width * pixel_bytes
    image_bytes = height * row_bytes
    memory = np.empty(images * image_bytes + LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    bytes_to_next_line = -address % LINE
    strides = (image_bytes, FLOAT_BYTES, row_bytes, pixel_bytes)
    return torch.from_numpy(np.ndarray(shape, np.float32, memory, bytes_to_next_line, strides))
