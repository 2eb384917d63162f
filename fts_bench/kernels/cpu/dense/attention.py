"""Kernels for scaled dot-product attention on a CPU, forward and backward.

Each head is computed for one block of 32 queries at a time. The block's attention weights are
stored as [key, query], so that each SIMD lane holds one query, and the softmax over keys never has
to sum across lanes. The backward pass recomputes the weights, which is faster than loading them.

Queries are [batch, heads, queries, width]. Keys and values are [batch, heads, keys, width]. The
last axis of each must be contiguous.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES
from fts_bench.kernels.cpu.dense.matrices import (
    StridedMatrix,
    matrix_at,
    submatrix,
    tensor_table,
    transposed,
)
from fts_bench.kernels.cpu.dense.products import NO_ADDEND, multiply, scratch
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    fma,
    inlined,
    inlined_early,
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

_BLOCK_QUERIES = 2 * LANES
_KEY_STRIDE = FLOAT_BYTES * _BLOCK_QUERIES  # bytes from one key's weights to the next key's
# Smaller weights become 0. They would not change the result, and their products would be
# denormal numbers, which are slow.
_MIN_WEIGHT = 1e-20

# The order of the tensors in the kernel's table. The backward pass has the output's gradient in
# place of the output, and three more tensors. These are NumPy integers because Numba would
# compile a function once for each plain constant that is passed to it.
_QUERY, _KEY, _VALUE, _OUTPUT = np.arange(4)
_GRAD_OUTPUT, _GRAD_QUERY, _GRAD_KEY, _GRAD_VALUE = np.arange(3, 7)


class _QueryBlock(NamedTuple):
    """The queries of one head that are computed together."""

    table: int  # the address of the table of tensors
    example: int
    head: int
    first_query: int
    queries: int
    keys: int  # how many of the first keys any of these queries attends to
    width: int
    next_example: int  # these two are those of the head that is computed after this one
    next_head: int


@inlined
def _whole_head(block: _QueryBlock, tensor: int) -> StridedMatrix:
    return matrix_at(block.table, tensor, block.example, block.head)


@inlined
def _query_rows(block: _QueryBlock, tensor: int) -> StridedMatrix:
    return submatrix(_whole_head(block, tensor), block.first_query, 0)


@kernel
def _prefetch_next_head(block: _QueryBlock, tensor: int) -> None:
    """Prefetches the next head's rows of one tensor, at this block's positions.

    Each stage below does this for another tensor. Prefetching all at once would stall the core.
    """
    head = matrix_at(block.table, tensor, block.next_example, block.next_head)
    for row in range(block.first_query, block.first_query + block.queries):
        for offset in range(0, FLOAT_BYTES * block.width, LINE):
            prefetch(head.address + row * head.row_stride + offset)


@kernel
def _softmax(block: _QueryBlock, scores: int, causal: int, scale: float) -> None:
    """Turns a block's scores into attention weights, in place."""
    for query in range(0, block.queries, LANES):
        first = scores + FLOAT_BYTES * query
        if causal:
            last_visible_key = lane_numbers() + (block.first_query + query)
            visible_keys = min(block.keys, block.first_query + query + LANES)
        else:
            last_visible_key = lane_numbers() + block.keys
            visible_keys = block.keys

        highest = spread(-math.inf)
        for key in range(visible_keys):
            address = first + key * _KEY_STRIDE
            score = where(last_visible_key >= key, load(address) * scale, -math.inf)
            store(address, score)
            highest = where(score > highest, score, highest)

        total = zeros()
        for key in range(visible_keys):
            address = first + key * _KEY_STRIDE
            weight = exp(load(address) - highest)
            weight = where(weight < _MIN_WEIGHT, 0.0, weight)
            store(address, weight)
            total = total + weight

        inverse_total = 1.0 / total
        for key in range(block.keys):
            address = first + key * _KEY_STRIDE
            store(address, load(address) * inverse_total if key < visible_keys else zeros())


@inlined
def _softmax_backward(block: _QueryBlock, weights: int, gradient: int, scale: float) -> None:
    """Turns the gradient of a block's weights into the gradient of its scores, in place."""
    end = block.keys * _KEY_STRIDE
    for first in range(0, FLOAT_BYTES * block.queries, LINE):
        weighted_mean = zeros()
        for offset in range(first, end, _KEY_STRIDE):
            weighted_mean = fma(load(weights + offset), load(gradient + offset), weighted_mean)
        for offset in range(first, end, _KEY_STRIDE):
            centred = load(gradient + offset) - weighted_mean
            store(gradient + offset, centred * load(weights + offset) * scale)


@inlined_early
def _compute_weights(
    block: _QueryBlock, weights: StridedMatrix, causal: int, scale: float, buffer: int
) -> None:
    key, query = _whole_head(block, _KEY), _query_rows(block, _QUERY)
    shape = (block.keys, block.queries, block.width)
    _prefetch_next_head(block, _QUERY)
    multiply(weights, NO_ADDEND, key, transposed(query), shape, buffer)
    _prefetch_next_head(block, _KEY)
    _softmax(block, weights.address, causal, scale)


@inlined_early
def _compute_output(block: _QueryBlock, weights: StridedMatrix, buffer: int) -> None:
    output, value = _query_rows(block, _OUTPUT), _whole_head(block, _VALUE)
    shape = (block.queries, block.width, block.keys)
    _prefetch_next_head(block, _VALUE)
    multiply(output, NO_ADDEND, transposed(weights), value, shape, buffer)
    _prefetch_next_head(block, _OUTPUT)


@inlined_early
def _compute_gradients(
    block: _QueryBlock,
    weights: StridedMatrix,
    grad_scores: StridedMatrix,
    scale: float,
    accumulate: bool,
    buffer: int,
) -> None:
    """With `accumulate`, it adds to the gradients of keys and values instead of setting them."""
    query, grad_query = _query_rows(block, _QUERY), _query_rows(block, _GRAD_QUERY)
    key, grad_key = _whole_head(block, _KEY), _whole_head(block, _GRAD_KEY)
    value, grad_value = _whole_head(block, _VALUE), _whole_head(block, _GRAD_VALUE)
    grad_output = _query_rows(block, _GRAD_OUTPUT)
    queries, keys, width = block.queries, block.keys, block.width

    _prefetch_next_head(block, _VALUE)
    addend = grad_value if accumulate else NO_ADDEND
    multiply(grad_value, addend, weights, grad_output, (keys, width, queries), buffer)

    _prefetch_next_head(block, _GRAD_OUTPUT)
    multiply(grad_scores, NO_ADDEND, value, transposed(grad_output), (keys, queries, width), buffer)
    _prefetch_next_head(block, _GRAD_VALUE)
    _softmax_backward(block, weights.address, grad_scores.address, scale)

    _prefetch_next_head(block, _GRAD_KEY)
    addend = grad_key if accumulate else NO_ADDEND
    multiply(grad_key, addend, grad_scores, query, (keys, width, queries), buffer)
    _prefetch_next_head(block, _GRAD_QUERY)
    multiply(grad_query, NO_ADDEND, transposed(grad_scores), key, (queries, width, keys), buffer)


@native
def _attend(
    table: int,
    tensor_count: int,
    batch: int,
    heads: int,
    queries: int,
    keys: int,
    width: int,
    causal: int,
    scale: float,
    workspace: int,
    buffer: int,
) -> None:
    """Runs the backward pass if the table has the gradients, and the forward pass otherwise."""
    is_backward = tensor_count > _GRAD_QUERY
    weights = StridedMatrix(workspace, _KEY_STRIDE, FLOAT_BYTES)  # [keys, _BLOCK_QUERIES]
    grad_scores = submatrix(weights, keys, 0)  # the same shape, right after it
    # Lanes past the last query are computed too, and leftover denormal numbers would slow them.
    for offset in range(0, 2 * keys * _KEY_STRIDE, LINE):
        store(workspace + offset, zeros())
    last_block_start = (queries - 1) // _BLOCK_QUERIES * _BLOCK_QUERIES

    for index in range(batch * heads):
        example, head = divmod(index, heads)
        next_example, next_head = divmod(index + 1, heads)  # prefetching past the end is harmless

        # Start with the last block. It sees every key, so it sets all of the keys' and values'
        # gradients, and the other blocks can add to them.
        for first in range(last_block_start, -1, -_BLOCK_QUERIES):
            count = min(_BLOCK_QUERIES, queries - first)
            visible_keys = first + count if causal else keys
            block = _QueryBlock(
                table, example, head, first, count, visible_keys, width, next_example, next_head
            )
            _compute_weights(block, weights, causal, scale, buffer)
            if is_backward:
                accumulate = first < last_block_start
                _compute_gradients(block, weights, grad_scores, scale, accumulate, buffer)
            else:
                _compute_output(block, weights, buffer)


def forward(query: Tensor, key: Tensor, value: Tensor, causal: bool, scale: float) -> Tensor:
    """Returns `softmax(scale * query @ key.mT) @ value`, with the strides that PyTorch gives it."""
    output = torch.empty_like(query)
    _launch([query, key, value, output], causal, scale)
    return output


def backward(
    query: Tensor, key: Tensor, value: Tensor, grad_output: Tensor, causal: bool, scale: float
) -> list[Tensor]:
    """Returns the gradients of `query`, `key` and `value`."""
    gradients = [torch.empty_like(tensor) for tensor in (query, key, value)]
    _launch([query, key, value, grad_output, *gradients], causal, scale)
    return gradients


def _launch(tensors: list[Tensor], causal: bool, scale: float) -> None:
    batch, heads, queries, width = tensors[_QUERY].shape
    keys = tensors[_KEY].shape[2]
    table = tensor_table(*tensors)
    workspace = tensors[_QUERY].new_empty(2 * keys * _BLOCK_QUERIES)
    _attend(
        table,
        len(tensors),
        batch,
        heads,
        queries,
        keys,
        width,
        causal,
        scale,
        workspace.data_ptr(),
        scratch(),
    )
