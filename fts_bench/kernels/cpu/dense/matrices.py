"""How a kernel sees a strided matrix, and how Python passes it batches of such matrices."""

from array import array
from typing import NamedTuple

from torch import Tensor

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES, WORD_BYTES
from fts_bench.kernels.cpu.simd import inlined, load_word

_ENTRY_BYTES = 5 * WORD_BYTES  # in a table of tensors: an address and four strides


class StridedMatrix(NamedTuple):
    """A matrix of floats in memory. Its strides are in bytes."""

    address: int
    row_stride: int
    column_stride: int


@inlined
def submatrix(matrix: StridedMatrix, row: int, column: int) -> StridedMatrix:
    """Returns the view `matrix[row:, column:]`."""
    address = matrix.address + row * matrix.row_stride + column * matrix.column_stride
    return StridedMatrix(address, matrix.row_stride, matrix.column_stride)


@inlined
def transposed(matrix: StridedMatrix) -> StridedMatrix:
    """Returns the view `matrix.T`."""
    return StridedMatrix(matrix.address, matrix.column_stride, matrix.row_stride)


def tensor_table(*tensors: Tensor) -> array:
    """Returns an int64 array with each tensor's address and four strides, for `matrix_at` to read.

    A tensor with fewer than four axes gets leading strides of 0.
    """
    words: list[int] = []
    for tensor in tensors:
        missing_strides = [0] * (4 - tensor.dim())
        words += tensor.data_ptr(), *missing_strides, *tensor.stride()
    return array("q", words)


@inlined
def matrix_at(table: int, tensor: int, outer: int, inner: int) -> StridedMatrix:
    """Returns the matrix `tensors[tensor][outer, inner]`, given the address of a `tensor_table`."""
    entry = table + tensor * _ENTRY_BYTES
    outer_stride = FLOAT_BYTES * load_word(entry + WORD_BYTES)
    inner_stride = FLOAT_BYTES * load_word(entry + 2 * WORD_BYTES)
    row_stride = FLOAT_BYTES * load_word(entry + 3 * WORD_BYTES)
    column_stride = FLOAT_BYTES * load_word(entry + 4 * WORD_BYTES)
    address = load_word(entry) + outer * outer_stride + inner * inner_stride
    return StridedMatrix(address, row_stride, column_stride)
