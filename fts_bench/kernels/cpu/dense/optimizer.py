"""Kernels that pass over all of a network's parameters: the gradient's norm, and the update.

Both take the address of a table of int64s, which has a `table_row` for each parameter. Every
other pointer is a plain integer too. A SIMD vector holds LANES (16) floats, or LINE (64) bytes.
"""

import math

from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LANES,
    LINE,
    call,
    fma,
    load,
    load_float,
    load_part,
    load_word,
    prefetch,
    store,
    store_part,
    total,
    zeros,
)

# The byte offset of each column in a row of the table.
_WEIGHTS, _GRADIENT, _MOMENTS, _SIZE, _COEFFICIENTS, _DECAYS = 0, 8, 16, 24, 32, 40
_ROW_BYTES = 48
_CHUNK = 1024  # floats that are processed at a time, which fit in the L1 cache


def table_row(
    weights: int, gradient: int, moments: int, size: int, coefficients: int, decays: bool
) -> tuple[int, ...]:
    """Return the table's row for a parameter of `size` floats.

    The other integers are addresses. `kernels/cpu/weight_update.py` describes what they point to.
    """
    return weights, gradient, moments, size, coefficients, decays


@native
def gradient_norm(table: int, rows: int, scratch: int) -> float:
    """Return the L2 norm of all the gradients together. `scratch` has room for one vector."""
    sum_of_squares = 0.0  # in fp64. Only a chunk's sum is in fp32, which limits the rounding error
    for row in range(table, table + rows * _ROW_BYTES, _ROW_BYTES):
        gradient = load_word(row + _GRADIENT)
        size = load_word(row + _SIZE)
        for chunk_start in range(0, size, _CHUNK):
            squares = zeros()
            for index in range(chunk_start, min(chunk_start + _CHUNK, size), LANES):
                prefetch(gradient + 4 * index + AHEAD)
                values = load_part(gradient + 4 * index, size - index)
                squares = fma(values, values, squares)
            store(scratch, total(squares))  # `total` gives a vector, so read a lane from memory
            sum_of_squares += load_float(scratch)
    return math.sqrt(sum_of_squares)


@native
def update_parameters(
    table: int, rows: int, rule: int, moment_count: int, gradient_scale: float, scratch: int
) -> None:
    """Take one optimizer step in place, with each gradient multiplied by `gradient_scale`.

    `rule` is the address of a `compiled_update`, which keeps `moment_count` moments for each
    weight. `scratch` has room for a chunk and one more vector.
    """
    scaled_gradient = scratch
    padded_weights = scratch + 4 * _CHUNK
    for row in range(table, table + rows * _ROW_BYTES, _ROW_BYTES):
        weights = load_word(row + _WEIGHTS)
        gradient = load_word(row + _GRADIENT)
        all_moments = load_word(row + _MOMENTS)
        size = load_word(row + _SIZE)
        coefficients = load_word(row + _COEFFICIENTS)
        decays = load_word(row + _DECAYS)

        tail_size = size % LANES
        tail_start = size - tail_size
        for chunk_start in range(0, tail_start, _CHUNK):
            offset = 4 * chunk_start
            vectors = min(_CHUNK, tail_start - chunk_start) // LANES
            for within in range(0, vectors * LINE, LINE):
                store(scaled_gradient + within, load(gradient + offset + within) * gradient_scale)
            moments = all_moments + moment_count * offset
            call(rule, (weights + offset, scaled_gradient, moments, vectors, coefficients, decays))

        # The rule takes only whole vectors, so the last few weights are updated in a padded copy.
        if tail_size:
            offset = 4 * tail_start
            store(padded_weights, load_part(weights + offset, tail_size))
            store(scaled_gradient, load_part(gradient + offset, tail_size) * gradient_scale)
            moments = all_moments + moment_count * offset
            call(rule, (padded_weights, scaled_gradient, moments, 1, coefficients, decays))
            store_part(weights + offset, load(padded_weights), tail_size)
