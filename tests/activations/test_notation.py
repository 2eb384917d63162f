"""Formulas as papers print them, and the hints for what cannot be read."""

import math
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TESTS
from torch.nn import functional as F

from fts_bench import InputError
from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.activations.formula.notation import respelled
from fts_bench.activations.modules import make_module
from fts_bench.activations.parsing import parse_activation
from fts_bench.user_code.activations.programs import program_of

X = torch.linspace(-8, 8, 65)
# Each formula, and its expected values on X.
MEANINGS = {
    "x*ln(2+e^x)": X * (2 + X.exp()).log(),
    "f(x) = x*tanh(x)": X * X.tanh(),
    "x·σ(2*x)": X * (2 * X).sigmoid(),
    "x*sigmoid(beta*x):2": X * (2 * X).sigmoid(),
    "xσ(βx):2": X * (2 * X).sigmoid(),
    "x/(2+|x|)": X / (2 + X.abs()),
    "relu(x)²": X.relu() ** 2,
    "0.3x + tanh(x)": 0.3 * X + X.tanh(),
    "x*√(2/π)": X * math.sqrt(2 / math.pi),
    "x/(2+e^{-x})": X / (2 + (-X).exp()),
    "x if x > 0 else 0.2*x": F.leaky_relu(X, 0.2),
    "x*torch.sigmoid(x)": F.silu(X),
    "asinh(x)": X.asinh(),
    "x*swish(x)": X * F.silu(X),
    "leaky_relu(x, 0.2)": F.leaky_relu(X, 0.2),
    "relu6": F.relu6(X),
    "softsign": F.softsign(X),
    "gelu_tanh": F.gelu(X, approximate="tanh"),
    "torch.nn.CELU": F.celu(X),
    "0.5x(1 + tanh[√(2/π)(x + 0.044715x³)])": F.gelu(X, approximate="tanh"),
    "0.5x(1 + erf(x/√2))": F.gelu(X),
    "x/(1 + e⁻ˣ)": F.silu(X),
    "x/(1 + e⁻²ˣ)": X * (2 * X).sigmoid(),
    "xσ(x)": F.silu(X),
    "||x| - 1| + 2|x|": (X.abs() - 1).abs() + 2 * X.abs(),
    "-x² + 2e-1x": -(X**2) + 0.2 * X,
    "2x": 2 * X,
    "xΦ(x)": F.gelu(X),
    "x + sin²(2(x + 1))": X + (2 * X + 2).sin() ** 2,
    "x + tanh^2(sin^{2}(x))": X + (X.sin() ** 2).tanh() ** 2,
    "xtanh(x) + xe^(-x²)": X * X.tanh() + X * (-(X**2)).exp(),
    "𝑥·σ(tx):2": X * (2 * X).sigmoid(),
    "softplus(x) - ln2": F.softplus(X) - math.log(2),
    "(e-1)x + e - x": (math.e - 1) * X + math.e - X,
    "torch.tanh(x)": X.tanh(),
    "F.gelu": F.gelu(X),
    "F.leaky_relu:0.2": F.leaky_relu(X, 0.2),
    "nn.CELU(alpha=0.5)": F.celu(X, 0.5),
    "torch.nn.CELU:0.5": F.celu(X, 0.5),
}


@pytest.mark.parametrize("text", MEANINGS)
def test_a_formula_is_read_as_meant(text):
    activation = parse_activation(text)
    torch.testing.assert_close(make_module(activation)(X), MEANINGS[text])
    assert parse_activation(activation.argument).name == activation.name
    assert "value = " in program_of(activation).body


def test_every_listed_formula_is_read():
    listed = (TESTS / "cases/code/formulas.txt").read_text("utf-8")
    assert set(listed.splitlines()) <= MEANINGS.keys()


@pytest.mark.parametrize(
    "text", ["1/2x", "e^2x", "e^-2x", "x/(1+x)(2+x)", "x/2tanh(x)", "x/√1+x²", "√2πx", "x*√2/π"]
)
def test_notation_with_two_readings_is_refused(text):
    with pytest.raises(InputError, match="Add brackets"):
        parse_activation(text)


@pytest.mark.parametrize(
    "name", ["celu", "rrelu", "smish", "hardtanh", "acos", "log2", "erfc", "relu3", "glu"]
)
def test_a_hint_never_names_another_function(name):
    for text in (name, f"x*{name}(x)"):
        with pytest.raises(InputError) as error:
            parse_activation(text)
        assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize("text", ["x/(1+e−x)", "xe-x", "x/(1+e-1.702x)"])
def test_an_exponent_lowered_by_pasting_is_not_read_as_a_subtraction(text):
    with pytest.raises(InputError, match="may be a power"):
        parse_activation(text)


@pytest.mark.parametrize("text", ["tan⁻¹(x)", "x*sqrt2", "xθ(x)", "xφ(x)", "xSiLU(x)", "ln(1+ex)"])
def test_no_spelling_is_offered_that_means_something_else(text):
    with pytest.raises(InputError) as error:
        parse_activation(text)
    assert "Write" not in str(error.value)


def test_the_error_for_a_pytorch_layer_gives_its_full_name():
    with pytest.raises(InputError, match=r"'torch\.nn\.CELU'"):
        parse_activation("celu")


# Formulas that are already in Python's syntax.
PLAIN = st.recursive(
    st.sampled_from(["x", "t", "e", "pi", "2", "0.5", "1e-3", "3."]),
    lambda part: st.one_of(
        st.tuples(part, st.sampled_from(["+", " - ", "*", "/", "**", " >= "]), part).map("".join),
        st.builds(str.format, st.sampled_from(["-{}", "({})", "log1p({})", "max ({}, x)"]), part),
    ),
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(PLAIN | st.sampled_from([entry.formula for entry in CATALOGUE.values()]))
def test_plain_arithmetic_is_not_respelled(text):
    assert respelled(text) == text


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"xte2.()|{}²⁻√σβ^/-,:= ", "tanh", " if ", " else "])))
def test_any_text_is_read_or_refused(parts):
    try:
        activation = parse_activation("".join(parts))
    except InputError as error:
        assert str(error)
    else:
        assert make_module(activation)(X).shape == X.shape


@pytest.mark.parametrize("bytes_kept", [0, 20, -1])
def test_a_truncated_trace_in_the_cache_is_made_again(bytes_kept, monkeypatch):
    monkeypatch.setenv("FTS_BENCH_CACHE_DIR", str(Path.cwd()))
    expected = program_of(parse_activation("tanh"))
    (file,) = Path("kernels").iterdir()
    file.write_bytes(file.read_bytes()[:bytes_kept])
    assert program_of(parse_activation("tanh")) == expected
