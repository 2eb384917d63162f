"""Built-in activations, names and formulas, and which of them compile into CPU kernels."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fts_bench import InputError
from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.activations.formula.syntax import FUNCTIONS
from fts_bench.activations.modules import make_module, value_and_slope
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.program import NotElementwise
from fts_bench.kernels.cpu.sparse.activation import compiled_activation
from fts_bench.user_code.activations.programs import program_of

GRID = torch.cat(
    [torch.linspace(-12, 12, 1009), torch.tensor([0.0] * 9 + [-1e-4, 1e-4, -80, 80, -3, 3])]
)


def xielu(x, alpha_p=0.8, alpha_n=0.8, beta=0.5):
    negative = alpha_n * (x.exp() - 1) - alpha_n * x + beta * x
    return torch.where(x > 0, alpha_p * x * x + beta * x, negative)


def in_fp64(function):
    """For a definition whose exponential would overflow in fp32."""
    return lambda x: function(x.double()).to(x.dtype)


# Written independently of the catalogue's formulas.
DEFINITIONS = {
    "relu": F.relu,
    "lrelu": F.leaky_relu,
    "elu": F.elu,
    "softplus": F.softplus,
    "swish": F.silu,
    "frelu": lambda x: F.relu(x) - 0.398,
    "fts": lambda x: torch.where(x >= 0, x * x.sigmoid(), 0) - 0.2,
    "pfts": lambda x: torch.where(x >= 0, x * x.sigmoid(), 0) - 0.2,
    "prelu": nn.PReLU(),
    "gelu": F.gelu,
    "mish": F.mish,
    "selu": F.selu,
    "hardswish": F.hardswish,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu2": lambda x: F.relu(x).square(),
    "starrelu": lambda x: x.clamp(min=0) * x,
    "telu": in_fp64(lambda x: x * x.exp().tanh()),
    "xielu": xielu,
    "golu": in_fp64(lambda x: x * (-(-x).exp()).exp()),
}


def compiled(activation, x):
    """Return the value and the derivative that the activation's CPU kernel computes."""
    program = program_of(activation)
    value, slope = x.clone(), torch.empty_like(x)
    kernel = compiled_activation(program).ctypes
    ts = torch.tensor(program.initial_values_for(activation)).repeat_interleave(16)
    kernel(value.data_ptr(), slope.data_ptr(), 0, 0, len(x) // 16, ts.data_ptr(), 64)
    return value, slope


def assert_kernel_matches_module(definition, x=GRID):
    activation = parse_activation(definition)
    exact = value_and_slope(make_module(activation).double(), x.double())
    for ours, right in zip(compiled(activation, x), exact, strict=True):
        torch.testing.assert_close(ours, right.float(), rtol=4e-6, atol=2e-6, equal_nan=True)


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue_follows_pytorch_or_the_paper(name):
    ours = value_and_slope(make_module(parse_activation(name)), GRID)
    torch.testing.assert_close(ours, value_and_slope(DEFINITIONS[name], GRID))
    assert_kernel_matches_module(name)


@pytest.mark.parametrize("name", ["starrelu", "telu", "xielu", "golu"])
def test_values_and_gradients_are_finite_far_from_zero(name):
    sizes = torch.tensor([19, 20, 21, 89, 200, 1e4, 1e10, 1e18])
    x, activation = torch.cat([sizes, -sizes]), parse_activation(name)
    layer = make_module(activation)
    results = [*value_and_slope(layer, x), *compiled(activation, x)]
    if parameters := list(layer.parameters()):
        results += torch.autograd.grad(layer(x).sum(), parameters)
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize(
    ("text", "definition"),
    [
        ("starrelu:s=0.8944,b=-0.4472", lambda x: 0.8944 * x.clamp(min=0) * x - 0.4472),
        ("starrelu:b=2", lambda x: x.clamp(min=0) * x + 2),
        ("xielu:p=0,n=0", partial(xielu, alpha_p=math.log(2), alpha_n=0.5 + math.log(2))),
        # However far p and n fall, αp stays above 0 and αn above β.
        ("xielu:p=-50,n=-50", partial(xielu, alpha_p=0, alpha_n=0.5)),
    ],
)
def test_an_entry_with_two_parameters_learns_both_in_each_layer(text, definition):
    layer = make_module(parse_activation(text), 5)
    assert [parameter.shape for parameter in layer.parameters()] == [(), ()]
    torch.testing.assert_close(value_and_slope(layer, GRID), value_and_slope(definition, GRID))


def test_sinc_is_normalised_and_accurate_near_zero():
    sizes = torch.tensor([0, 1e-30, 1e-7, 1e-4, 1e-2, 0.159, 0.16, 0.5])
    x, activation = torch.cat([sizes, -sizes]), parse_activation("sinc")
    # sinc(x) is the mean of cos(πxu) for u from -1 to 1, which has no singularity at 0.
    nodes, weights = map(torch.tensor, np.polynomial.legendre.leggauss(12))
    exact = value_and_slope(
        lambda x: (math.pi * x[:, None] * nodes).cos() @ weights / 2, x.double()
    )
    torch.testing.assert_close(exact[0], torch.sinc(x.double()))
    for results in (value_and_slope(make_module(activation), x), compiled(activation, x)):
        for ours, right in zip(results, exact, strict=True):
            torch.testing.assert_close(ours, right.float(), rtol=5e-6, atol=0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_of_the_formula_language_compiles(name):
    arguments = {"clamp": "x, -1, 2", "where": "x > 1, x, -x", "pow": "abs(x) + 1, x/40"}
    default_arguments = ", ".join(["x", "0.5"][: FUNCTIONS[name]])
    x = GRID.abs() + 0.01 if name in ("log", "log1p", "sqrt") else GRID
    formula = f"{name}({arguments.get(name, default_arguments)})"
    if name in ("floor", "sign"):  # alone, a step function has no gradient and is refused
        formula += " + x"
    assert_kernel_matches_module(formula, x / 60 if name == "tan" else x)


@pytest.mark.parametrize("formula", ["exp(x)", "log(x)", "sqrt(x)", "tanh(x)", "erf(x)", "relu(x)"])
def test_compiled_functions_at_the_edges(formula):
    edges = [math.nan, math.inf, -math.inf, 0, 1e-40, -1e-40, 3e38, -3e38, 88.7, 89, -100, 1]
    x, activation = torch.tensor(edges + [1.0] * 4), parse_activation(formula)
    expected = make_module(activation)(x)
    torch.testing.assert_close(compiled(activation, x)[0], expected, equal_nan=True)


@pytest.mark.parametrize(
    "code",
    [
        lambda x: x * torch.tanh(torch.exp(x.clamp(max=20))),
        lambda x: x * (x > 0).float(),
        nn.ReLU(inplace=True),
        nn.GELU(approximate="tanh"),
        nn.PReLU,
        nn.CELU(0.5),
        partial(nn.LeakyReLU, 0.2),
    ],
)
def test_elementwise_pytorch_code_compiles(code):
    assert_kernel_matches_module(code)


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x.relu() * min(1, self.calls // 100 + 0.5)


class WarmingUp(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        self.steps += self.training
        return torch.where(self.steps > 20, x.tanh(), x.relu())


class Bounded(nn.PReLU):
    def forward(self, x):
        self.weight.data.clamp_(0.24, 1)
        return super().forward(x)


class Clipping(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)
    backward = staticmethod(lambda context, gradient: gradient.clamp(-5, 5) * 2)


SCHEDULE = SimpleNamespace(step=0)


def scheduled(x):
    SCHEDULE.step += 1
    return x.tanh() if SCHEDULE.step > 1000 else x.relu()


@pytest.mark.parametrize(
    "code",
    [
        lambda x: x - x.mean(),
        lambda x: x.softmax(-1),
        lambda x: x / x.shape[1],
        lambda x: x + torch.randn_like(x),
        lambda x: x.relu() if x.sum() > 0 else x,
        lambda x: x * torch.from_numpy(np.tanh(x.detach().numpy())),
        nn.RReLU,
        Counting,
        WarmingUp,
        Bounded,
        Clipping,
        scheduled,
        lambda x: x.tanh() if x.shape[1] >= 32 else x.relu(),
    ],
)
def test_other_code_is_left_to_the_reference_engine(code):
    with pytest.raises(NotElementwise):
        program_of(parse_activation(code), [(64, 32)])


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("ReLU", "relu"),
        ("SiLU", "swish"),
        ("leaky_relu:0.25", "lrelu:0.25"),
        ("FTS:−0.20", "fts:-0.2"),
        ("fts:-0", "fts:0"),
        ("mine = x*tanh(exp(x))", "mine"),
        ("relu=x*x", "my relu"),
        ("telu=x*tanh(exp(x))", "my telu"),
        ("xIELU", "xielu"),
        ("StarReLU:b=learn_each(-0.5)", "starrelu:s=1,b=learn_each(-0.5)"),
        ("x*sigmoid(t*x):2", "x*sigmoid(t*x):2"),
    ],
)
def test_a_name_is_normalised_and_can_be_parsed_again(text, name):
    activation = parse_activation(text)
    assert activation.name == name == parse_activation(activation.argument).name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("swich", "Did you mean 'swish'"),
        ("x*tanhh(x)", r"Did you mean 'tanh'.*\n.*\n    \^"),
        ("x 2", "write products with"),
        ("relu:0.1", "no parameter"),
        ("fts:nan", "finite number"),
        ("x.real", "use only numbers"),
        ("x + open(x)", "unknown function"),
        ("max(x)", "takes 2"),
        ("x" + "+x" * 300, "limit is 500"),
        ("missing.py:f", "no file"),
    ],
)
def test_an_error_names_the_mistake(text, message):
    with pytest.raises(InputError, match=message):
        parse_activation(text)


def test_threads_can_trace_at_once():
    functions = [parse_activation(lambda x, n=n: x * torch.tanh(n * x)) for n in range(2, 14)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(program_of, functions)) == list(map(program_of, functions))
