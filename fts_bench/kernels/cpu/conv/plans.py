"""What a convolution kernel needs to know about one shape, worked out once and then reused.

A kernel takes only integers. So its many sizes and offsets are gathered in a "layout", a
NamedTuple of integers, which Python writes to memory and the kernel reads back by its address.
"""

from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES, address_of, ceil_div
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import LINE, emit, intrinsic

Shape = tuple[int, ...]


class ConvolutionPlan:
    """Owns a layout and the tables that it points to, and counts the scratch memory it needs.

    A plan must never be freed, because a recorded pass may hold these addresses.
    """

    def __init__(self) -> None:
        self.scratch_bytes = 0
        self._tables: list[np.ndarray] = []  # kept alive for as long as their addresses are used
        self._layout_address = 0

    def add_offset_table(self, *axes: tuple[int, int]) -> int:
        """Returns the address of an int64 table with the offset of each element of a strided array.

        Each axis is (length, stride). For example, (2, 100), (3, 4) gives 0, 4, 8, 100, 104, 108.
        """
        offsets = np.zeros(1, np.int64)
        for length, stride in axes:
            offsets = np.add.outer(offsets, stride * np.arange(length)).ravel()
        return self._keep(offsets)

    def reserve_scratch(self, size: int) -> int:
        """Reserves `size` bytes of the scratch memory, and returns their offset in it."""
        offset = self.scratch_bytes
        self.scratch_bytes += round_to_odd_lines(size)
        return offset

    def set_layout(self, layout: tuple[Any, ...]) -> None:
        """Stores the layout for `load_layout`. Its fields are integers, or tuples of integers."""
        self._layout_address = self._keep(np.hstack(layout, dtype=np.int64))

    def launch(self, kernel: native, *tensors: Tensor | None) -> None:
        """Calls a kernel with the addresses of the layout, new scratch memory and the tensors."""
        scratch = torch.empty(self.scratch_bytes // FLOAT_BYTES, dtype=torch.float32, device="cpu")
        kernel(self._layout_address, scratch.data_ptr(), *map(address_of, tensors))

    def _keep(self, table: np.ndarray) -> int:
        self._tables.append(table)
        return table.ctypes.data


def round_to_odd_lines(size: int) -> int:
    """Rounds a size in bytes up to an odd number of cache lines.

    Buffers that lie a power of two apart would compete for the same sets of the L1 cache.
    """
    lines = ceil_div(size, LINE)
    if lines % 2 == 0:
        lines += 1
    return lines * LINE


@intrinsic
def load_layout(typing_context: Any, address: Any, like: Any) -> Any:
    """Returns the layout at `address`, inside a kernel. `like` is any layout of the same class."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit.load(builder, arguments[0], context.get_value_type(like))

    return like(types.int64, like), codegen
