"""The public FTS. `fused` is the CUDA path, under Triton's interpreter where there is no GPU."""

import math
import pickle

import pytest
import torch
from support import CUDA_DEVICE
from torch import nn

from fts_bench import FTS, fts

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["plain", "fused"])
def function(request):
    if request.param == "plain":
        yield fts
        return
    pytest.importorskip("triton")
    from fts_bench.activations.fts.fused import fused_fts

    with torch.device(CUDA_DEVICE):
        yield fused_fts


def by_hand(x, t):
    if x < 0:
        return t, 0.0
    sigma = 1 / (1 + math.exp(-x))
    return x * sigma + t, sigma + x * sigma * (1 - sigma)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_and_slopes_follow_the_paper(function, dtype):
    points = [-60000, -100, -1, -1e-3, -0.0, 0, 1e-3, 0.5, 1, 3, 20, 60000]
    x = torch.tensor(points, dtype=dtype, requires_grad=True)
    y = function(x, -0.2)
    y.sum().backward()
    values, slopes = zip(*(by_hand(value, -0.2) for value in x.tolist()), strict=True)
    close = {"rel": 4 * torch.finfo(dtype).eps, "abs": torch.finfo(dtype).eps}
    assert y.dtype == dtype
    assert y.tolist() == pytest.approx(values, **close)
    assert x.grad.tolist() == pytest.approx(slopes, **close)
    assert x.grad[4] == x.grad[5] == 0.5


@pytest.mark.parametrize("dtype", DTYPES)
def test_nan_passes_and_minus_infinity_does_not(function, dtype):
    x = torch.tensor([math.nan, -math.inf], dtype=dtype, requires_grad=True)
    y = function(x, -0.25)
    y.sum().backward()
    assert y[0].isnan() and y[1] == -0.25 and x.grad[1] == 0


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:0],
        lambda x: x[0, 0, 0, 0],
        lambda x: x.transpose(1, 3),
        lambda x: x[:, ::2, 1:],
        lambda x: x[:1].expand(4, -1, -1, -1),
        lambda x: x.contiguous(memory_format=torch.channels_last),
    ],
)
def test_any_layout(function, view):
    x = torch.linspace(-3, 3, 1155).reshape(3, 5, 7, 11).requires_grad_()
    given = view(x)
    weights = torch.linspace(1, 2, given.numel()).reshape(given.shape)
    ours, right = function(given, -0.2), torch.where(given < 0, 0, given * given.sigmoid()) - 0.2
    torch.testing.assert_close(ours, right)
    gradients = (torch.autograd.grad(y, given, weights) for y in (ours, right))
    torch.testing.assert_close(*gradients)


def test_first_and_second_derivatives_with_a_learned_threshold(function):
    x = torch.linspace(-2.1, 2.2, 6, dtype=torch.float64, requires_grad=True)
    t = torch.tensor(-0.2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        function, (x, t), check_batched_grad=True, check_forward_ad=True
    )
    assert torch.autograd.gradgradcheck(function, (x, t))


def test_a_hook_on_the_input_fires_once_in_double_backward(function):
    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda gradient: 10 * gradient)
    (slope,) = torch.autograd.grad(function(x, -0.2), x, create_graph=True)
    assert slope.item() == pytest.approx(10 * by_hand(1, 0)[1])


def test_vmap_of_grad(function):
    x = torch.tensor([-1.0, 0.0, 2.0])
    slopes = torch.func.vmap(torch.func.grad(lambda x: function(x, -0.2)))(x)
    assert slopes.tolist() == pytest.approx([by_hand(value, 0)[1] for value in x.tolist()])


def test_the_fused_form_saves_only_its_input():
    pytest.importorskip("triton")
    from fts_bench.activations.fts.fused import fused_fts

    x = torch.ones(5, requires_grad=True, device=CUDA_DEVICE)
    y = fused_fts(x, -0.2)
    assert [saved.data_ptr() for saved in y.grad_fn.saved_tensors] == [x.data_ptr()]


@pytest.mark.parametrize("learnable", [False, True])
def test_the_module_works_with_pytorchs_tools(learnable):
    model = nn.Sequential(nn.Linear(4, 4), FTS(-0.3, learnable)).to(CUDA_DEVICE)
    x = torch.linspace(-2, 2, 12, device=CUDA_DEVICE).reshape(3, 4)
    expected = fts(model[0](x), -0.3)
    backend = "inductor" if x.is_cuda else "aot_eager"
    for twin in (
        pickle.loads(pickle.dumps(model)),
        torch.fx.symbolic_trace(model),
        torch.compile(model, fullgraph=True, backend=backend),
        torch.export.export(model, (x,)).module(),
    ):
        torch.testing.assert_close(twin(x), expected)
    with torch.autocast(x.device.type, torch.bfloat16):
        y = model(x)
    y.sum().backward()
    assert y.dtype == torch.bfloat16
    assert [p.grad.item() for p in model[1].parameters()] == [12] * learnable
