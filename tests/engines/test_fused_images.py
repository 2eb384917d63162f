"""Convolutions and batch norm against PyTorch in float64, on awkward shapes and along a run."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import make_run
from torch import nn
from torch.nn import functional

from fts_bench.activations.modules import make_module
from fts_bench.engines.fused.activation_layer import ActivationLayer
from fts_bench.engines.fused.cpu import convolution
from fts_bench.engines.fused.cpu.activation import CpuActivation
from fts_bench.engines.fused.cpu.batch_norm import FusedBatchNorm
from fts_bench.engines.fused.cpu.handlers import KERNELS
from fts_bench.engines.fused.kernel_mode import KernelMode
from fts_bench.models.resnet import ResNet

# Smooth, so that no rounding can cross a kink.
LEARNING = "a*x*sigmoid(b*x):a=learn(1),b=learn_each(1)"


@pytest.fixture(autouse=True)
def seeded_and_poisoned(any_size):
    """New memory holds NaN, so a kernel that counts on zeros there fails."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def images(random, *shape):
    """At any alignment, between NaNs."""
    start = random.integers(1, 16)
    part = torch.full([np.prod(shape) + 32], torch.nan)[start : start + np.prod(shape)]
    return part.view([int(size) for size in shape]).normal_()


def assert_close(singles, doubles, tolerance=1e-5):
    for single, double in zip(singles, doubles, strict=True):
        assert (single is None) == (double is None)
        if double is not None:
            assert (single - double).abs().max() <= tolerance * (1e-2 + double.abs().max())


def convolved(given, incoming, learning, **options):
    leaves = [
        x if x is None else x.detach().requires_grad_(learns)
        for x, learns in zip(given, learning, strict=True)
    ]
    with KernelMode(KERNELS):
        result = functional.conv2d(*leaves, **options)
    result.backward(incoming.to(result.dtype))
    return result, *(x if x is None else x.grad for x in leaves)


def check_convolution(random, shape, weight, swapped=True, **options):
    bias = torch.randn(2 * weight[0])[::2] if random.integers(2) else None
    given = images(random, *shape), images(random, *weight), bias
    incoming = images(random, *functional.conv2d(*given, **options).shape)
    learning = [(True, True, True), (False, True, False), (True, False, True)][random.integers(3)]
    found = convolved(given, incoming, learning, **options)
    assert (found[0].grad_fn.name() == "NodeBackward") == swapped
    doubles = [x if x is None else x.double() for x in given]
    assert_close(found, convolved(doubles, incoming, learning, **options))
    assert found[0].is_contiguous()
    # Aligned:
    moved = [x if x is None else x.clone(memory_format=torch.contiguous_format) for x in given]
    if swapped:
        assert_close(found[:3], convolved(moved, incoming.clone(), learning, **options)[:3], 0)


@pytest.mark.parametrize("seed", range(40))
def test_direct(seed, monkeypatch):
    monkeypatch.setattr(convolution, "_fastest", lambda *_: convolution.Direct)
    random = np.random.default_rng(seed)
    size, stride, padding = (
        random.integers(*span, 2).tolist() for span in ((1, 6), (1, 4), (0, 3))
    )
    inputs, outputs = random.choice([1, 3, 16, 21, 48]), 16 * random.integers(1, 6)
    shape = random.integers(1, 12), inputs, *(size + random.integers(0, 22, 2))
    check_convolution(random, shape, (outputs, inputs, *size), stride=stride, padding=padding)


@pytest.mark.parametrize("seed", range(40))
def test_winograd(seed, monkeypatch):
    monkeypatch.setattr(convolution, "_fastest", lambda *_: convolution.Winograd)
    random, padding = np.random.default_rng(seed), ["valid", 1, "same"][seed % 3]
    inputs, outputs = 16 * random.integers(1, 4, 2)
    shape = random.integers(1, 12), inputs, *random.integers(1 if seed % 3 else 3, 30, 2)
    check_convolution(random, shape, (outputs, inputs, 3, 3), padding=padding)


@pytest.mark.parametrize(
    ("weight", "options"),
    [
        ((20, 4, 3, 3), {}),
        ((16, 2, 3, 3), {"groups": 2}),
        ((16, 4, 3, 3), {"dilation": 2}),
        ((16, 4, 2, 2), {"padding": "same"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_other_convolutions_stay_with_pytorch(weight, options):
    check_convolution(np.random.default_rng(0), (2, 4, 9, 9), weight, False, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: functional.conv2d(x, torch.ones(16, 3, 1, 1)),
        lambda x: functional.conv2d(x, torch.ones(16, 16, 2, 2), stride=2),
        lambda x: functional.conv2d(x, torch.ones(16, 16, 1, 1), torch.ones(15), stride=2),
        lambda x: functional.conv2d(x, torch.ones(16, 16, 1, 1), stride=0),
        lambda x: functional.conv2d(x, torch.ones(16, 16, 1, 1), stride=2, padding="same"),
        lambda x: functional.batch_norm(x, None, None, training=True),
        lambda x: functional.batch_norm(x, None, None),
        lambda x: functional.batch_norm(x, torch.ones(15), torch.ones(15)),
    ],
)
def test_a_mistake_gets_pytorchs_error(call):
    with KernelMode(KERNELS), pytest.raises((RuntimeError, ValueError)):
        call(torch.ones(1, 16, 1, 1))


def mode_for(network, run):
    modules = [module for module in network.modules() if hasattr(module, "marked")]
    layers = [ActivationLayer(module, run, CpuActivation, "cpu") for module in modules]
    return KernelMode(KERNELS | {layer.forward: layer.operation for layer in layers})


def marked(run, width):
    layer = make_module(run.activation, width)
    layer.marked = True
    return layer


CHAINS = [
    lambda act, a, b, x, y: a(x),
    lambda act, a, b, x, y: act(a(x)),
    lambda act, a, b, x, y: y + a(x),
    lambda act, a, b, x, y: a(x) + b(y),
    lambda act, a, b, x, y: act(a(x).add_(y)),
    lambda act, a, b, x, y: act(a(x) + b(y)),
    lambda act, a, b, x, y: act(a(x) + x),
]


@pytest.mark.parametrize("seed", range(42))
def test_batch_norm_with_what_follows(seed, monkeypatch):
    random, run, fills = np.random.default_rng(seed), make_run(LEARNING), []
    values = FusedBatchNorm.values
    monkeypatch.setattr(FusedBatchNorm, "values", lambda norm: fills.append(1) or values(norm))
    channels, flat = int(random.choice([16, 48, 560])), seed % 5 == 0
    shape = random.integers(5, 9), channels, *((1, 1) if flat else random.integers(1, 12, 2))
    options = {"affine": seed % 4 > 0, "track_running_stats": seed % 9 > 0}
    norms = [nn.BatchNorm2d(channels, 1e-3, momentum, **options) for momentum in (0.3, None)]
    ours = nn.ModuleList([marked(run, channels), *norms]).train(seed % 3 > 0)
    for tensor in ours.state_dict().values():
        tensor.copy_(0.5 + torch.rand(tensor.shape))
    given = [images(random, *shape) for _ in range(3)]
    outcomes, theirs = [], copy.deepcopy(ours).double()
    for layers, dtype in ((ours, torch.float32), (theirs, torch.float64)):
        x, y, incoming = (each.detach().to(dtype).requires_grad_() for each in given)
        with mode_for(layers, run):
            result = CHAINS[seed % len(CHAINS)](*layers, x, y)
        result.backward(incoming)
        gradients = [each.grad for each in (x, y, *layers.parameters())]
        outcomes.append([result.detach(), incoming, *gradients, *layers.buffers()])
    assert len(fills) == 1
    assert_close(*outcomes, 3e-5)


def test_a_large_mean_and_an_outlier_leave_the_variance_right():
    x = 1000 + torch.randn(64, 16, 30, 30)
    x[0, :, 0, 0] = 900
    ours, theirs = nn.BatchNorm2d(16, momentum=1), nn.BatchNorm2d(16, momentum=1).double()
    with KernelMode(KERNELS):
        ours(x)
    theirs(x.double())
    assert_close(ours.buffers(), theirs.buffers(), 1e-4)


def test_a_resnet_follows_float64_along_a_run():
    run = make_run(LEARNING)
    ours = ResNet(lambda width: marked(run, width), 8, 3, 5)
    batches = list(zip(torch.randn(6, 16, 3, 27, 18), torch.randint(5, (6, 16)), strict=True))
    outcomes, theirs = [], copy.deepcopy(ours).double()
    for network, swaps in ((ours, mode_for(ours, run)), (theirs, nullcontext())):
        optimizer = torch.optim.SGD(network.parameters(), 0.1, 0.9)
        for x, y in batches:
            with swaps:
                loss = functional.cross_entropy(network(x.to(network.last.weight.dtype)), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with swaps, torch.no_grad():
            logits = network.eval()(x.to(network.last.weight.dtype))
        outcomes.append([logits, *network.state_dict().values()])
    assert_close(*outcomes, 2e-5)
