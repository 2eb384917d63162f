"""Each dense CPU kernel against PyTorch in float64, forward and backward, on awkward shapes."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from fts_bench.engines.fused.cpu.handlers import KERNELS
from fts_bench.engines.fused.kernel_mode import KernelMode


@pytest.fixture(autouse=True)
def seeded(any_size):
    torch.manual_seed(0)


def strided_randn(random, *shape, contiguous_last_axis=False):
    """Returns a random tensor with its axes in any memory order, and perhaps gaps full of NaN."""
    if contiguous_last_axis:
        memory_order = [*random.permutation(len(shape) - 1), len(shape) - 1]
    else:
        memory_order = list(random.permutation(len(shape)))
    gaps = random.integers(0, 3, len(shape))
    if random.integers(2) == 0:
        gaps[:] = 0
    memory = torch.full([shape[axis] + gaps[axis] for axis in memory_order], torch.nan)
    view = memory.permute(*np.argsort(memory_order))[tuple(slice(gap, None) for gap in gaps)]
    return view.copy_(torch.randn(shape)).detach()


def random_sizes(random, count, limit=70):
    """Returns sizes that are often 1 or a whole number of SIMD vectors."""
    return [int(random.choice([1, 16, 48, *random.integers(2, limit, 5)])) for _ in range(count)]


def meaningful_strides(x):
    """Leaves out axes of length one, whose strides say nothing about the layout."""
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]


def assert_matches_pytorch(function, inputs, random, uses_our_kernel=True):
    """Compares the result, its layout and every gradient."""
    singles = [None if x is None else x.detach().requires_grad_() for x in inputs]
    doubles = [None if x is None else x.detach().double().requires_grad_() for x in inputs]
    with KernelMode(KERNELS):
        result = function(*singles)
    expected = function(*doubles)
    assert (result.grad_fn.name() == "OperationFunctionBackward") == uses_our_kernel
    assert meaningful_strides(result) == meaningful_strides(function(*singles))

    grad_output = strided_randn(random, *result.shape)
    result.backward(grad_output)
    expected.backward(grad_output.double())
    gradients = [(x.grad, y.grad) for x, y in zip(singles, doubles, strict=True) if x is not None]
    for single, double in [(result, expected), *gradients]:
        assert (single - double).abs().max() <= 1e-5 * (1 + double.abs().max())


@pytest.mark.parametrize("seed", range(40))
def test_linear(seed):
    random = np.random.default_rng(seed)
    leading_axes = random_sizes(random, count=seed % 4, limit=12)
    in_features, out_features = random_sizes(random, count=2, limit=130)
    x = strided_randn(random, *leading_axes, in_features)
    weight = strided_randn(random, out_features, in_features)
    bias = None if seed % 3 == 0 else torch.randn(out_features)
    assert_matches_pytorch(functional.linear, [x, weight, bias], random)


@pytest.mark.parametrize(
    ("rows", "in_features", "out_features"), [(9, 1700, 50), (3, 300, 1300), (2100, 20, 70)]
)
def test_a_product_of_several_blocks(rows, in_features, out_features):
    random = np.random.default_rng(0)
    x = strided_randn(random, rows, in_features)
    weight = strided_randn(random, out_features, in_features)
    assert_matches_pytorch(functional.linear, [x, weight, torch.randn(out_features)], random)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("left_batch", "right_batch"),
    [((), ()), ((3,), ()), ((3,), (3,)), ((3, 2), ()), ((3, 2), (3, 2))],
)
def test_matmul(left_batch, right_batch, seed):
    random = np.random.default_rng([seed, *left_batch, *right_batch])
    rows, depth, columns = random_sizes(random, count=3)
    left = strided_randn(random, *left_batch, rows, depth)
    right = strided_randn(random, *right_batch, depth, columns)
    assert_matches_pytorch(lambda a, b: a @ b, [left, right], random)


@pytest.mark.parametrize("seed", range(20))
def test_layer_norm(seed):
    random = np.random.default_rng(seed)
    leading_axes = random_sizes(random, count=1 + seed % 2, limit=9)
    width = 2 + random_sizes(random, count=1, limit=150)[0]
    x = strided_randn(random, *leading_axes, width).add_(5)
    weight = None if seed % 3 == 0 else torch.randn(width)
    bias = None if seed % 4 == 0 else torch.randn(width)

    def layer_norm(x, weight, bias):
        return functional.layer_norm(x, [width], weight, bias, eps=1e-3)

    assert_matches_pytorch(layer_norm, [x, weight, bias], random)


@pytest.mark.parametrize("seed", range(30))
def test_attention(seed):
    random = np.random.default_rng(seed)
    causal, scale = seed % 2 == 1, [None, 0.4, 0.1][seed % 3]
    queries, keys, width = random_sizes(random, count=3, limit=100)
    if causal:
        keys = queries
    inputs = [
        strided_randn(random, 2, 3, length, max(width, 2), contiguous_last_axis=True)
        for length in (queries, keys, keys)
    ]

    def attention(*inputs):
        return functional.scaled_dot_product_attention(*inputs, is_causal=causal, scale=scale)

    assert_matches_pytorch(attention, inputs, random)


@pytest.mark.parametrize("shape", [(1,), (3, 16), (5, 7, 3)])
def test_gate(shape):
    inputs = torch.randn(2, *shape).unbind()
    assert_matches_pytorch(lambda a, b: a * b, inputs, np.random.default_rng(0))


def test_attention_with_a_mask_stays_with_pytorch():
    mask = torch.rand(5, 5) < 0.9

    def attention(*inputs):
        return functional.scaled_dot_product_attention(*inputs, mask)

    inputs = torch.randn(3, 2, 2, 5, 8).unbind()
    assert_matches_pytorch(attention, inputs, np.random.default_rng(0), uses_our_kernel=False)


def test_a_product_that_broadcasts_stays_with_pytorch():
    inputs = [torch.randn(2, 3, 4), torch.randn(1, 4, 5)]
    assert_matches_pytorch(torch.matmul, inputs, np.random.default_rng(0), uses_our_kernel=False)
