"""The Gram matrix `x @ x.T` on a CPU. It is symmetric, so only its lower half is computed."""

from torch import Tensor

from fts_bench.kernels.cpu.dense.matrices import (
    StridedMatrix,
    matrix_at,
    submatrix,
    tensor_table,
)
from fts_bench.kernels.cpu.dense.micro_kernel import MAX_TILE_VECTORS
from fts_bench.kernels.cpu.dense.products import NO_ADDEND, multiply, scratch
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import LANES, inlined, load_float, store, transpose

_STRIP_COLUMNS = MAX_TILE_VECTORS * LANES  # as wide as the product's micro-kernel


@inlined
def _mirror_strip(out: StridedMatrix, start: int, size: int) -> None:
    """Copies what lies below a strip's square on the diagonal to the right of that square."""
    end = start + _STRIP_COLUMNS
    whole_vectors_end = max(end, size - size % LANES)
    for row in range(end, whole_vectors_end, LANES):
        for column in range(start, end, LANES):
            source, target = submatrix(out, row, column), submatrix(out, column, row)
            transpose(source.address, out.row_stride, target.address, out.row_stride)
    for row in range(whole_vectors_end, size):
        for column in range(start, end):
            value = load_float(submatrix(out, row, column).address)
            store(submatrix(out, column, row).address, value)


@native
def _gram_batch(table: int, count: int, size: int, depth: int, buffer: int) -> None:
    """`table` is the `tensor_table` of (out, x, x transposed)."""
    for index in range(count):
        out = matrix_at(table, 0, 0, index)
        left = matrix_at(table, 1, 0, index)
        right = matrix_at(table, 2, 0, index)
        # Each strip of columns is computed from the diagonal down.
        for start in range(0, size, _STRIP_COLUMNS):
            rows = size - start
            multiply(
                submatrix(out, start, start),
                NO_ADDEND,
                submatrix(left, start, 0),
                submatrix(right, 0, start),
                (rows, min(_STRIP_COLUMNS, rows), depth),
                buffer,
            )
            _mirror_strip(out, start, size)


def batched_gram(x: Tensor) -> Tensor:
    """Returns `x @ x.mT`, for an fp32 tensor [batch, rows, columns] with any strides."""
    count, size, depth = x.shape
    out = x.new_empty((count, size, size))
    table = tensor_table(out, x, x.mT)
    _gram_batch(table, count, size, depth, scratch())
    return out
