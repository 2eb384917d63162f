"""Each CPU kernel against PyTorch in float64, forward and backward, on awkward shapes."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from fts_bench.engines.fused.cpu.handlers import KERNELS
from fts_bench.engines.fused.kernel_mode import KernelMode


@pytest.fixture(autouse=True)
def seeded(any_size):
    torch.manual_seed(0)


def strewn(random, *shape, keep_last=False):
    """With its axes in any order, gaps between them, any alignment, and NaN all around it."""
    order = random.permutation(len(shape) - keep_last).tolist() + [len(shape) - 1] * keep_last
    spare = random.integers(0, 3, len(shape)) * random.integers(2)
    whole = torch.full([shape[axis] + spare[axis] for axis in order], torch.nan)
    part = whole.permute(*np.argsort(order))[tuple(slice(n, None) for n in spare)]
    return part.copy_(torch.randn(shape)).detach()


def long_strides(x):
    """The stride of an axis of length one says nothing of the layout."""
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]


def assert_matches(function, inputs, random, swapped=True):
    ours = [None if x is None else x.detach().requires_grad_() for x in inputs]
    theirs = [None if x is None else x.detach().double().requires_grad_() for x in inputs]
    with KernelMode(KERNELS):
        found = function(*ours)
    assert (found.grad_fn.name() == "NodeBackward") == swapped
    wanted = function(*theirs)
    assert long_strides(found) == long_strides(function(*ours))
    incoming = strewn(random, *found.shape)
    found.backward(incoming)
    wanted.backward(incoming.double())
    gradients = [(x.grad, y.grad) for x, y in zip(ours, theirs, strict=True) if x is not None]
    for single, double in [(found, wanted), *gradients]:
        assert (single - double).abs().max() <= 1e-5 * (1 + double.abs().max())


def sizes(random, count, most=70):
    return [int(random.choice([1, 16, 48, *random.integers(2, most, 5)])) for _ in range(count)]


@pytest.mark.parametrize("seed", range(40))
def test_linear(seed):
    random = np.random.default_rng(seed)
    *rows, inputs, outputs = [*sizes(random, seed % 4, 12), *sizes(random, 2, 130)]
    bias = torch.randn(outputs) if seed % 3 else None
    given = strewn(random, *rows, inputs), strewn(random, outputs, inputs), bias
    assert_matches(functional.linear, given, random)


@pytest.mark.parametrize("shape", [(9, 1700, 50), (3, 300, 1300), (2100, 20, 70)])
def test_a_product_of_several_blocks(shape):
    random, (rows, inputs, outputs) = np.random.default_rng(0), shape
    given = strewn(random, rows, inputs), strewn(random, outputs, inputs), torch.randn(outputs)
    assert_matches(functional.linear, given, random)


@pytest.mark.parametrize("seed", range(20))
def test_matmul(seed):
    random = np.random.default_rng(seed)
    stack, (rows, depth, columns) = [3, 2][: seed % 3], sizes(random, 3)
    given = (
        strewn(random, *stack, rows, depth),
        strewn(random, *stack[: seed % 4 * 2], depth, columns),
    )
    assert_matches(lambda a, b: a @ b, given, random)


@pytest.mark.parametrize("seed", range(20))
def test_layer_norm(seed):
    random = np.random.default_rng(seed)
    shape = [*sizes(random, 1 + seed % 2, 9), 2 + sizes(random, 1, 150)[0]]
    affine = [torch.randn(shape[-1]) if seed % period else None for period in (3, 4)]
    assert_matches(
        lambda x, *affine: functional.layer_norm(x, shape[-1:], *affine, eps=1e-3),
        [strewn(random, *shape).add_(5), *affine],
        random,
    )


@pytest.mark.parametrize("seed", range(30))
def test_attention(seed):
    random, causal = np.random.default_rng(seed), bool(seed % 2)
    queries, keys, width = sizes(random, 3, 100)
    lengths = [queries, *[queries if causal else keys] * 2]
    given = [strewn(random, 2, 3, length, max(width, 2), keep_last=True) for length in lengths]
    options = {"is_causal": causal, "scale": [None, 0.4, 0.1][seed % 3]}
    assert_matches(lambda *x: functional.scaled_dot_product_attention(*x, **options), given, random)


@pytest.mark.parametrize("shape", [(1,), (3, 16), (5, 7, 3)])
def test_gate(shape):
    assert_matches(lambda a, b: a * b, list(torch.randn(2, *shape)), np.random.default_rng(0))


def test_a_mask_and_broadcasting_stay_with_pytorch():
    random, mask = np.random.default_rng(0), torch.rand(5, 5) < 0.9
    given = list(torch.randn(3, 2, 2, 5, 8))
    assert_matches(
        lambda *x: functional.scaled_dot_product_attention(*x, mask), given, random, False
    )
    assert_matches(torch.matmul, [torch.randn(2, 3, 4), torch.randn(1, 4, 5)], random, False)
