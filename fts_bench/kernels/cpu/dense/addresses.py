"""Helpers for kernels that take raw addresses as integers, and count offsets in bytes."""

from numba.extending import register_jitable
from torch import Tensor

FLOAT_BYTES = 4
WORD_BYTES = 8  # of an int64


def address_of(tensor: Tensor | None) -> int:
    """Returns the address of a tensor's first value, or 0 for an optional tensor that is absent."""
    return 0 if tensor is None else tensor.data_ptr()


@register_jitable(forceinline=True)
def ceil_div(dividend: int, divisor: int) -> int:
    """Divides and rounds up. Both Python and kernels can call it."""
    return (dividend + divisor - 1) // divisor
