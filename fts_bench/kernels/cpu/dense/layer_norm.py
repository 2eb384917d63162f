"""Kernels for layer normalisation (Ba et al., 2016) over the last axis, on a CPU.

The input is a contiguous [rows, width] matrix, and all passes over a row happen while it is in L1.
The forward pass saves `statistics`, [rows, 2]: each row's mean and 1 / standard deviation. The
address of a weight or bias is 0 if the layer has none.
"""

from torch import Tensor

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES, address_of
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LANES,
    Vec,
    fma,
    inlined,
    lane_numbers,
    load_float,
    load_part,
    prefetch,
    sqrt,
    store_part,
    total,
    where,
    zeros,
)

# Rows that go through each forward pass together. One row's passes must wait for each other, but
# the processor can overlap the sums of different rows.
_GROUP_ROWS = 16


@inlined
def _mean_address(statistics: int, row: int) -> int:
    return statistics + 2 * FLOAT_BYTES * row


@inlined
def _inverse_std_address(statistics: int, row: int) -> int:
    return _mean_address(statistics, row) + FLOAT_BYTES


@inlined
def _times_weight(values: Vec, weight: int, column: int, lanes: int) -> Vec:
    if weight:
        return values * load_part(weight + FLOAT_BYTES * column, lanes)
    return values


@native
def _forward(
    x: int, weight: int, bias: int, output: int, statistics: int, rows: int, width: int, eps: float
) -> None:
    group_bytes = FLOAT_BYTES * _GROUP_ROWS * width
    for first_row in range(0, rows, _GROUP_ROWS):
        end_row = min(first_row + _GROUP_ROWS, rows)

        for row in range(first_row, end_row):
            sums = zeros()
            for column in range(0, width, LANES):
                offset, lanes = FLOAT_BYTES * (row * width + column), width - column
                prefetch(x + offset + group_bytes)
                prefetch(output + offset)
                sums = sums + load_part(x + offset, lanes)
            store_part(_mean_address(statistics, row), total(sums) / width, 1)

        for row in range(first_row, end_row):
            mean = load_float(_mean_address(statistics, row))
            squares = zeros()
            for column in range(0, width, LANES):
                offset, lanes = FLOAT_BYTES * (row * width + column), width - column
                centred = where(lane_numbers() < lanes, load_part(x + offset, lanes) - mean, 0.0)
                squares = fma(centred, centred, squares)
            variance = total(squares) / width
            store_part(_inverse_std_address(statistics, row), 1.0 / sqrt(variance + eps), 1)

        for row in range(first_row, end_row):
            mean = load_float(_mean_address(statistics, row))
            inverse_std = load_float(_inverse_std_address(statistics, row))
            for column in range(0, width, LANES):
                offset, lanes = FLOAT_BYTES * (row * width + column), width - column
                normalised = (load_part(x + offset, lanes) - mean) * inverse_std
                result = _times_weight(normalised, weight, column, lanes)
                if bias:
                    result = result + load_part(bias + FLOAT_BYTES * column, lanes)
                store_part(output + offset, result, lanes)


@inlined
def _add_to_column_sums(sums: int, row: int, column: int, values: Vec, lanes: int) -> None:
    """The sums start uninitialised, so the first row overwrites them."""
    address = sums + FLOAT_BYTES * column
    before = load_part(address, lanes) if row > 0 else zeros()
    store_part(address, before + values, lanes)


@native
def _backward(
    x: int,
    weight: int,
    statistics: int,
    grad_output: int,
    grad_x: int,
    grad_weight: int,
    grad_bias: int,
    rows: int,
    width: int,
) -> None:
    """With n the normalised row and g its gradient, grad_x = (g - mean(g) - n·mean(g·n)) / std."""
    for row in range(rows):
        mean = load_float(_mean_address(statistics, row))
        inverse_std = load_float(_inverse_std_address(statistics, row))

        gradient_sums, product_sums = zeros(), zeros()
        for column in range(0, width, LANES):
            offset, lanes = FLOAT_BYTES * (row * width + column), width - column
            for tensor in (x, grad_output, grad_x):
                prefetch(tensor + offset + AHEAD)
            normalised = (load_part(x + offset, lanes) - mean) * inverse_std
            gradient = load_part(grad_output + offset, lanes)
            if grad_weight:
                _add_to_column_sums(grad_weight, row, column, gradient * normalised, lanes)
            if grad_bias:
                _add_to_column_sums(grad_bias, row, column, gradient, lanes)
            gradient = _times_weight(gradient, weight, column, lanes)
            gradient_sums = gradient_sums + gradient
            product_sums = fma(gradient, normalised, product_sums)
        mean_gradient = total(gradient_sums) / width
        mean_product = total(product_sums) / width

        for column in range(0, width, LANES):
            offset, lanes = FLOAT_BYTES * (row * width + column), width - column
            normalised = (load_part(x + offset, lanes) - mean) * inverse_std
            gradient = _times_weight(load_part(grad_output + offset, lanes), weight, column, lanes)
            correction = fma(normalised, mean_product, mean_gradient)
            store_part(grad_x + offset, (gradient - correction) * inverse_std, lanes)


def forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    """Returns the output, and the statistics that `backward` needs. `x` must be contiguous."""
    width = x.shape[-1]
    rows = x.numel() // width
    output, statistics = x.new_empty(x.shape), x.new_empty((rows, 2))
    _forward(*map(address_of, (x, weight, bias, output, statistics)), rows, width, eps)
    return output, statistics


def backward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, statistics: Tensor, grad_output: Tensor
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Returns the gradients of `x`, `weight` and `bias`. `grad_output` must be contiguous."""
    rows, width = statistics.shape[0], x.shape[-1]
    grad_x = x.new_empty(x.shape)
    grad_weight = None if weight is None else x.new_empty(width)
    grad_bias = None if bias is None else x.new_empty(width)
    tensors = (x, weight, statistics, grad_output, grad_x, grad_weight, grad_bias)
    _backward(*map(address_of, tensors), rows, width)
    return grad_x, grad_weight, grad_bias
