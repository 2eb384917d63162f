"""Convolutions, pooling and batch norm against PyTorch, on awkward shapes and along a run."""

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

# An activation with learned parameters. It is smooth, so that rounding cannot cross a kink.
LEARNED_SWISH = "a*x*sigmoid(b*x):a=learn(1),b=learn_each(1)"


@pytest.fixture(autouse=True)
def seeded_with_nan_in_new_memory(any_size):
    """Deterministic mode fills new tensors with NaN, so a kernel that expects zeros there fails."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def misaligned_randn(random, *shape):
    """Returns a contiguous random tensor that starts inside a cache line, with NaN around it."""
    start, count = random.integers(1, 16), np.prod(shape)
    memory = torch.full([count + 32], torch.nan)
    return memory[start : start + count].view([int(size) for size in shape]).normal_()


def assert_close(results, expected_results, tolerance=1e-5):
    for result, expected in zip(results, expected_results, strict=True):
        assert (result is None) == (expected is None)
        if expected is not None:
            assert (result - expected).abs().max() <= tolerance * (1e-2 + expected.abs().max())


def convolve(inputs, grad_output, requires_grad, **options):
    """Returns the output, and then the gradients of x, weight and bias."""
    leaves = [
        None if x is None else x.detach().requires_grad_(required)
        for x, required in zip(inputs, requires_grad, strict=True)
    ]
    with KernelMode(KERNELS):
        output = functional.conv2d(*leaves, **options)
    output.backward(grad_output.to(output.dtype))
    return output, *(None if x is None else x.grad for x in leaves)


def check_convolution(random, x_shape, weight_shape, uses_our_kernel=True, **options):
    strided_bias = torch.randn(2 * weight_shape[0])[::2] if random.integers(2) else None
    x, weight = misaligned_randn(random, *x_shape), misaligned_randn(random, *weight_shape)
    inputs = [x, weight, strided_bias]
    grad_output = misaligned_randn(random, *functional.conv2d(*inputs, **options).shape)
    choices = [(True, True, True), (False, True, False), (True, False, True)]
    requires_grad = choices[random.integers(3)]

    results = convolve(inputs, grad_output, requires_grad, **options)
    assert (results[0].grad_fn.name() == "OperationFunctionBackward") == uses_our_kernel
    assert results[0].is_contiguous()
    doubles = [None if x is None else x.double() for x in inputs]
    assert_close(results, convolve(doubles, grad_output, requires_grad, **options))

    if uses_our_kernel:  # its results must not depend on where the tensors lie
        aligned = [None if x is None else x.clone() for x in inputs]
        aligned_results = convolve(aligned, grad_output.clone(), requires_grad, **options)
        assert_close(results[:3], aligned_results[:3], tolerance=0)


@pytest.mark.parametrize("seed", range(40))
def test_direct(seed, monkeypatch):
    monkeypatch.setattr(convolution, "_choose_algorithm", lambda *_: "direct")
    random = np.random.default_rng(seed)
    filter_size = random.integers(1, 6, 2).tolist()
    stride = random.integers(1, 4, 2).tolist()
    padding = random.integers(0, 3, 2).tolist()
    in_channels, out_channels = random.choice([1, 3, 16, 21, 48]), 16 * random.integers(1, 6)
    if seed % 2:  # a last vector that is only partly used
        out_channels -= random.integers(1, 16)
    x_shape = random.integers(1, 12), in_channels, *(filter_size + random.integers(0, 22, 2))
    weight_shape = out_channels, in_channels, *filter_size
    check_convolution(random, x_shape, weight_shape, stride=stride, padding=padding)


@pytest.mark.parametrize("seed", range(40))
def test_winograd(seed, monkeypatch):
    monkeypatch.setattr(convolution, "_choose_algorithm", lambda *_: "winograd")
    random = np.random.default_rng(seed)
    padding = ["valid", 1, "same"][seed % 3]
    smallest_side = 3 if padding == "valid" else 1
    in_channels, out_channels = 16 * random.integers(1, 4, 2)
    x_shape = random.integers(1, 12), in_channels, *random.integers(smallest_side, 30, 2)
    check_convolution(random, x_shape, (out_channels, in_channels, 3, 3), padding=padding)


@pytest.mark.parametrize(
    ("weight_shape", "options"),
    [
        ((20, 16, 3, 3), {"stride": 2}),
        ((16, 2, 3, 3), {"groups": 2}),
        ((16, 4, 3, 3), {"dilation": 2}),
        ((16, 4, 2, 2), {"padding": "same"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_other_convolutions_stay_with_pytorch(weight_shape, options):
    random = np.random.default_rng(0)
    x_shape = 2, weight_shape[1] * options.get("groups", 1), 9, 9
    check_convolution(random, x_shape, weight_shape, uses_our_kernel=False, **options)


@pytest.mark.parametrize("seed", range(20))
def test_max_pooling_picks_pytorchs_pixel_among_ties_and_nans(seed):
    random = np.random.default_rng(seed)
    window = random.integers(1, 4, 2).tolist()
    x = misaligned_randn(random, 3, random.integers(1, 40), *(window + random.integers(0, 9, 2)))
    x.round_()
    x[0].masked_fill_(x[0] == 1, torch.nan)
    x[1].masked_fill_(x[1] < 1, -torch.inf)

    def pool(mode):
        leaf = x.detach().requires_grad_()
        with mode:
            output = functional.max_pool2d(leaf, window)
        output.backward(torch.arange(1.0, 1 + output.numel()).view(output.shape))
        return output, leaf.grad

    output, gradient = pool(KernelMode(KERNELS))
    expected_output, expected_gradient = pool(nullcontext())
    assert output.grad_fn.name() == "OperationFunctionBackward"
    np.testing.assert_array_equal(output.detach(), expected_output.detach())
    np.testing.assert_array_equal(gradient, expected_gradient)


@pytest.mark.parametrize(
    "options", [{"stride": 1}, {"padding": 1}, {"dilation": 2}, {"ceil_mode": True}]
)
def test_other_max_pooling_gives_pytorchs_result(options):
    x = torch.randn(2, 3, 7, 7)
    with KernelMode(KERNELS):
        output = functional.max_pool2d(x, 2, **options)
    assert torch.equal(output, functional.max_pool2d(x, 2, **options))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: functional.conv2d(x, torch.ones(16, 3, 1, 1)),
        lambda x: functional.conv2d(x, torch.ones(16, 16, 2, 2), stride=2),
        lambda x: functional.conv2d(x, torch.ones(16, 16, 1, 1), torch.ones(15), stride=2),
        lambda x: functional.conv2d(x, torch.ones(16, 16, 1, 1), stride=0),
        lambda x: functional.conv2d(x, torch.ones(16, 16, 1, 1), stride=2, padding="same"),
        lambda x: functional.max_pool2d(x, 2),
        lambda x: functional.max_pool2d(x, 0),
        lambda x: functional.batch_norm(x, None, None, training=True),
        lambda x: functional.batch_norm(x, None, None),
        lambda x: functional.batch_norm(x, torch.ones(15), torch.ones(15)),
    ],
)
def test_a_mistake_gets_pytorchs_error(call):
    with KernelMode(KERNELS), pytest.raises((RuntimeError, ValueError)):
        call(torch.ones(1, 16, 1, 1))


def mode_for(network, run):
    """Returns a mode with all CPU kernels, including those of the network's activations."""
    modules = [module for module in network.modules() if hasattr(module, "is_activation")]
    layers = [ActivationLayer(module, run, CpuActivation, "cpu") for module in modules]
    return KernelMode(KERNELS | {layer.forward: layer.operation for layer in layers})


def make_activation(run, width):
    layer = make_module(run.activation, width)
    layer.is_activation = True
    return layer


# Each of these must be computed in one pass. `a` and `b` are batch norms.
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
    passes, compute_values = [], FusedBatchNorm.values

    def counted_values(norm):
        passes.append(norm)
        return compute_values(norm)

    monkeypatch.setattr(FusedBatchNorm, "values", counted_values)

    random, run = np.random.default_rng(seed), make_run(LEARNED_SWISH)
    channels, images = int(random.choice([16, 48, 560])), random.integers(5, 9)
    image_size = (1, 1) if seed % 5 == 0 else random.integers(1, 12, 2)
    options = {"affine": seed % 4 > 0, "track_running_stats": seed % 9 > 0}
    norms = [nn.BatchNorm2d(channels, 1e-3, momentum, **options) for momentum in (0.3, None)]
    layers = nn.ModuleList([make_activation(run, channels), *norms]).train(seed % 3 > 0)
    for tensor in layers.state_dict().values():
        tensor.copy_(0.5 + torch.rand(tensor.shape))
    double_layers = copy.deepcopy(layers).double()
    tensors = [misaligned_randn(random, images, channels, *image_size) for _ in range(3)]

    def forward_and_backward(layers, dtype):
        x, y, grad_output = (tensor.detach().to(dtype).requires_grad_() for tensor in tensors)
        with mode_for(layers, run):
            output = CHAINS[seed % len(CHAINS)](*layers, x, y)
        output.backward(grad_output)
        gradients = [tensor.grad for tensor in (x, y, *layers.parameters())]
        return [output.detach(), grad_output, *gradients, *layers.buffers()]

    results = forward_and_backward(layers, torch.float32)
    assert_close(results, forward_and_backward(double_layers, torch.float64), tolerance=3e-5)
    assert len(passes) == 1


def test_a_large_mean_and_an_outlier_leave_the_variance_right():
    x = 1000 + torch.randn(64, 16, 30, 30)
    x[0, :, 0, 0] = 900
    ours, theirs = nn.BatchNorm2d(16, momentum=1), nn.BatchNorm2d(16, momentum=1).double()
    with KernelMode(KERNELS):
        ours(x)
    theirs(x.double())
    assert_close(ours.buffers(), theirs.buffers(), 1e-4)


def test_a_resnet_follows_float64_along_a_run():
    run = make_run(LEARNED_SWISH)
    network = ResNet(lambda width: make_activation(run, width), 8, 3, 5)
    double_network = copy.deepcopy(network).double()
    images, labels = torch.randn(6, 16, 3, 27, 18), torch.randint(5, (6, 16))  # six batches

    def train(network, mode, images):
        optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
        for x, y in zip(images, labels, strict=True):
            with mode:
                loss = functional.cross_entropy(network(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with mode, torch.no_grad():
            logits = network.eval()(images[-1])
        return [logits, *network.state_dict().values()]

    results = train(network, mode_for(network, run), images)
    assert_close(results, train(double_network, nullcontext(), images.double()), tolerance=2e-5)
