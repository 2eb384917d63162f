"""Scaled dot-product attention on a CPU, for a block of queries at a time.

A block's weights lie as [key, query], so that the softmax runs down the lanes and never across
them. The backward pass computes them again, which costs less than to fetch them.
"""

import math

import torch
from torch import Tensor

from fts_bench.engines.fused.cpu.linear import LEAST_WORK
from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.dense.products import (
    Matrix,
    described,
    matrix_at,
    multiply,
    part_of,
    scratch,
    turned,
)
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    fma,
    inlined,
    kernel,
    lane_numbers,
    load,
    prefetch,
    spread,
    store,
    where,
    zeros,
)
from fts_bench.kernels.cpu.vector_math import exp

_BLOCK = 2 * LANES  # queries
_PITCH = 4 * _BLOCK
_LEAST_WEIGHT = 1e-20  # a smaller one counts for nothing, and its products would be denormal


@kernel
def _softmax(weights: int, keys: int, first: int, queries: int, causal: int, scale: float) -> None:
    for query in range(0, queries, LANES):
        column = weights + 4 * query
        # The last key that each query sees.
        last = lane_numbers() + (first + query if causal else keys)
        seen = min(keys, first + query + LANES) if causal else keys
        highest, sums = spread(-math.inf), zeros()
        for key in range(seen):
            score = where(last >= key, load(column + key * _PITCH) * scale, -math.inf)
            store(column + key * _PITCH, score)
            highest = where(score > highest, score, highest)
        for key in range(seen):
            weight = exp(load(column + key * _PITCH) - highest)
            weight = where(weight < _LEAST_WEIGHT, 0.0, weight)
            store(column + key * _PITCH, weight)
            sums = sums + weight
        share = 1.0 / sums
        for key in range(keys):
            store(
                column + key * _PITCH,
                load(column + key * _PITCH) * share if key < seen else zeros(),
            )


@inlined
def _through_softmax(weights: int, slopes: int, keys: int, queries: int, scale: float) -> None:
    """From the gradient of the weights to that of the scores, in place."""
    for first in range(0, 4 * queries, LINE):
        mean = zeros()
        for at in range(first, keys * _PITCH, _PITCH):
            mean = fma(load(weights + at), load(slopes + at), mean)
        for at in range(first, keys * _PITCH, _PITCH):
            store(slopes + at, (load(slopes + at) - mean) * load(weights + at) * scale)


@native
def _attend(
    table: int,
    batch: int,
    heads: int,
    queries: int,
    width: int,
    keys: int,
    causal: int,
    scale: float,
    backward: int,
    blocks: int,
    room: int,
) -> None:
    """`table` has queries, keys, values and the result, or else its gradient and theirs."""
    weights, slopes = Matrix(blocks, _PITCH, 4), Matrix(blocks + keys * _PITCH, _PITCH, 4)
    nothing = Matrix(0, 0, 0)
    for number in range(batch * heads):
        example, head = number // heads, number % heads
        key, value = matrix_at(table, 1, example, head), matrix_at(table, 2, example, head)
        if number + 1 < batch * heads:
            for place in range(7 if backward else 4):
                upcoming = matrix_at(table, place, (number + 1) // heads, (number + 1) % heads)
                for row in range(min(queries, keys)):
                    for at in range(0, 4 * width, LINE):
                        prefetch(upcoming.address + row * upcoming.down + at)
        # The last block sees the most keys, so the others only add to what it has written.
        for first in range((queries - 1) // _BLOCK * _BLOCK, -1, -_BLOCK):
            some = min(_BLOCK, queries - first)
            seen = first + some if causal else keys
            query = part_of(matrix_at(table, 0, example, head), first, 0)
            out = part_of(matrix_at(table, 3, example, head), first, 0)
            multiply(weights, nothing, key, turned(query), (seen, some, width), room)
            _softmax(weights.address, seen, first, some, causal, scale)
            if not backward:
                multiply(out, nothing, turned(weights), value, (some, width, seen), room)
                continue
            of_query = part_of(matrix_at(table, 4, example, head), first, 0)
            of_key, of_value = (
                matrix_at(table, 5, example, head),
                matrix_at(table, 6, example, head),
            )
            adds, shape = first + some < queries, (seen, width, some)
            multiply(of_value, of_value if adds else nothing, weights, out, shape, room)
            multiply(slopes, nothing, value, turned(out), (seen, some, width), room)
            _through_softmax(weights.address, slopes.address, seen, some, scale)
            multiply(of_key, of_key if adds else nothing, slopes, query, shape, room)
            multiply(of_query, nothing, turned(slopes), key, (some, width, seen), room)


class FusedAttention(Operation):
    def __init__(self, inputs: tuple[Tensor, ...], causal: bool, scale: float) -> None:
        self.inputs, self.causal, self.scale = inputs, causal, scale

    def _run(self, *more: Tensor) -> None:
        query, key, _ = self.inputs
        table, keys = described(*self.inputs, *more), key.shape[2]
        blocks = query.new_zeros(2 * keys * _BLOCK)
        settings = keys, self.causal, self.scale, len(more) > 1, blocks.data_ptr(), scratch()
        _attend(table.buffer_info()[0], *query.shape, *settings)

    def forward(self) -> Tensor:
        self._run(out := torch.empty_like(self.inputs[0]))  # laid out as PyTorch's is
        return out

    def backward(self, gradient: Tensor) -> Gradients:
        gradients = [torch.empty_like(each) for each in self.inputs]
        self._run(gradient, *gradients)
        return gradients


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Operation | None:
    inputs = query, key, value
    fits = (
        attn_mask is None
        and not dropout_p
        and are_plain_fp32(*inputs)
        and all(x.dim() == 4 and x.stride(3) == 1 and min(x.stride()[:3]) > 1 for x in inputs)
        and key.shape == value.shape
        and (query.shape[:2], query.shape[3]) == (key.shape[:2], key.shape[3])
        and (not is_causal or query.shape == key.shape)
        and query.numel() * key.shape[2] >= LEAST_WORK // 4
    )
    if not fits:
        return None
    return FusedAttention(inputs, is_causal, query.shape[3] ** -0.5 if scale is None else scale)
