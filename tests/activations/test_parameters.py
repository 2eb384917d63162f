"""A formula's parameters: parsing their values, learning them, sweeping and reporting them."""

import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REFERENCE, keys, make_run
from torch import nn

import fts_bench
from fts_bench import InputError
from fts_bench.activations.modules import make_module, trainable
from fts_bench.activations.parsing import parse_activation
from fts_bench.execution.keys import code_identities
from fts_bench.report.tables.learned import learned_parameters, learned_tables
from fts_bench.studies.setup.activations import (
    distinct_activations,
    parse_activations,
)
from fts_bench.studies.setup.sweeps import activations_to_sweep

ASWISH = "aswish=a*x*sigmoid(b*x)"
X = torch.linspace(-4, 4, 33)
QUICK = {"dataset": "mnist-5k", "engine": "reference", "epochs": 1, "batch_size": 500, "jobs": 1}


def activation_from(text):
    (activation,) = distinct_activations(parse_activations(text))
    return activation


@pytest.mark.parametrize(
    ("text", "name", "learning"),
    [
        (f"{ASWISH}:b=learn_each(1), A=2", "aswish:a=2,b=learn_each(1)", ("fixed", "unit")),
        ("x*sigmoid(beta*x):β=2", "x*sigmoid(beta*x):2", ("fixed",)),
        ("swish:learn(1)", "swish:learn(1)", ("layer",)),
        ("swish:beta=1", "swish", ("fixed",)),
        ("fts:learn_each(−0.2)", "fts:learn_each(-0.2)", ("unit",)),
        ("lrelu:α=0.2", "lrelu:0.2", ("fixed",)),
        ("lrelu:t=0.2", "lrelu:0.2", ("fixed",)),
        ("prelu:learn_each(0.25)", "prelu:learn_each(0.25)", ("unit",)),
        ("pfts:learn(-0.2)", "pfts", ("layer",)),
        ("pfts:-0.1", "pfts:-0.1", ("layer",)),
    ],
)
def test_an_activation_has_one_name_however_it_is_spelt(text, name, learning):
    assert (activation_from(text).name, activation_from(text).learning) == (name, learning)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("(p₁-p₂)xσ(β(p₁-p₂)x)+p₂x:p1=3,p₂=1,beta=2", 2 * X * (4 * X).sigmoid() + X),
        ("αₚx² + β_{1}x:alpha_p=2,β1=3", 2 * X**2 + 3 * X),
        ("lambda*x + µ:λ=2,mu=1", 2 * X + 1),
        ("γ(e^x - 1) + δ|x|:γ=2,δ=3", 2 * (X.exp() - 1) + 3 * X.abs()),
        ("ax + b:b=1,a=2", 2 * X + 1),
        ("train*x + tree + t:t=1,tree=2,train=3", 3 * X + 3),
        ("exponent*x + max_val - xi:exponent=2,max_val=3,ξ=1", 2 * X + 2),
    ],
)
def test_each_value_reaches_its_parameter(text, meaning):
    torch.testing.assert_close(make_module(activation_from(text))(X), meaning)


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ("m=a*x+b:1,learn(2)", "m=a*x+b:a=1,b=learn(2)"),
        ("a*x+b:a=1,a=2", "a*x+b:a=1,b=2"),
        ("a*x+b:c=2,b=1", "a*x+b:a=2,b=1"),
        ("a*x+b:a=learn(1)", "a*x+b:a=learn(1),b=0.5"),
        ("x*sigmoid(ax):ax=2", "x*sigmoid(ax):2"),
        ("elu:beta=2", "elu:2"),
    ],
)
def test_the_error_for_a_wrong_name_suggests_a_correction_that_works(text, spelling):
    with pytest.raises(InputError, match=re.escape(f"'{spelling}'")):
        activation_from(text)
    assert activation_from(spelling).argument == spelling


@pytest.mark.parametrize(
    "factor", ["betax", "xa", "x2", "ex", "ae", "tanhh", "sqrt2", "sigmod", "celu", "a*b*ab"]
)
def test_a_product_or_a_function_is_not_taken_for_a_parameter(factor):
    with pytest.raises(InputError, match="looks like a product or a function"):
        parse_activation(f"x*{factor}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A*x + a", "spellings of one name"),
        ("beta*x + β", "spellings of one name"),
        ("x" + "".join(f"+a{n}" for n in range(17)), "limit is 16"),
        ("swish:learn", r"β=learn\(0.5\)"),
        ("swish:learn(inf)", "finite number"),
        ("xΓ(x)", "gamma function"),
    ],
)
def test_other_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        parse_activation(text)


NAMES = st.sampled_from(["a", "t", "β", "alpha", "p₁", "γ_n", "lambda", "slope", "K"])
VALUES = st.tuples(
    st.sampled_from([("fixed", "{}"), ("layer", "learn({})"), ("unit", "learn_each( {} )")]),
    st.integers(-999, 999).map(lambda n: n / 8),
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["", "mine="]), st.dictionaries(NAMES, VALUES, min_size=1), st.randoms())
def test_an_activations_argument_gives_it_again(short, chosen, random):
    given = [f"{name}={form.format(value)}" for name, ((_, form), value) in chosen.items()]
    random.shuffle(given)
    activation = activation_from(
        f"{short}{' + '.join(f'{name}*x' for name in chosen)}:{', '.join(given)}"
    )
    assert activation_from(activation.argument) == activation
    assert activation.learning == tuple(learning for (learning, _), _ in chosen.values())
    assert activation.starts == tuple(value for _, value in chosen.values())
    module = make_module(activation, 3)
    tensors = module.tensors()
    assert [(t.tolist(), t.requires_grad) for t in tensors.values()] == [
        ([start] * 3 if learning == "unit" else start, learning != "fixed")
        for learning, start in zip(activation.learning, activation.starts, strict=True)
    ]
    assert list(trainable(module)) == [name for name, t in tensors.items() if t.requires_grad]


def code_identity(text):
    return code_identities(
        replace(make_run("relu"), activation=activation_from(text)), REFERENCE, [0]
    )[0]


def test_run_keys_are_stable_and_differ_by_parameter():
    assert code_identity("relu") == ("relu(x)", False, None)
    assert code_identity("x*t:0") == ("x*t", False, 0.0)
    assert code_identity("pfts") == code_identity("fts:learn(-0.2)") == ("fts(x, t)", True, -0.2)
    values = ["1", "2", "learn(1)", "learn_each(1)"]
    texts = [f"{ASWISH}:a={a},b={b}" for a in values for b in values]
    texts += [f"swish:{value}" for value in values]
    assert len(set(map(code_identity, texts))) == len(texts)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 3), 1), ((2, 3, 5), 1), ((3, 5, 3), 2), ((2, 3, 3, 3), 1), ((2, 5, 5, 3), 3)],
)
def test_each_unit_has_its_own_value(shape, axis):
    module, slopes = (
        make_module(activation_from("a*x:learn_each(1)"), 3),
        torch.tensor([1.0, 2.0, 3.0]),
    )
    module.t.data.copy_(slopes)
    assert (module(torch.ones(shape)).movedim(axis, -1) == slopes).all()


@pytest.mark.parametrize(
    ("width", "shape", "message"),
    [
        (None, (2, 3), r"activation\(64\)"),
        (3, (2, 3, 3), "which axis"),
        (1, (2, 3), "width of 1"),
        (3, (2, 4, 3, 5), "width of 3"),
    ],
)
def test_units_that_cannot_be_found_are_refused(width, shape, message):
    with pytest.raises(InputError, match=message):
        make_module(activation_from("prelu:learn_each(0.25)"), width)(torch.ones(shape))


def convolutional(activation):
    layers = [nn.Conv2d(1, 3, 7, 7), activation(3), nn.Flatten(), nn.Linear(48, 5), activation(5)]
    return nn.Sequential(*layers, nn.Linear(5, 10))


@pytest.mark.parametrize("model", ["3-5", convolutional])
def test_learned_values_are_reported_by_name(model):
    text = "a*x*sigmoid(b*x) + c + d:a=learn(2),b=learn_each(-1),c=0,d=learn(0.5)"
    study = fts_bench.train(activation=text, model=model, seeds=2, lr=0.001, **QUICK).study
    layers = learned_parameters(study, study.records[0])
    for layer, width in zip(layers, (3, 5), strict=True):
        assert list(layer) == ["a", "b", "d"]
        assert [layer["a"], *layer["b"], layer["d"]] == pytest.approx(
            [2, *[-1] * width, 0.5], abs=0.1
        )
        assert len(set(layer["b"])) > 1
    (table,) = learned_tables(study)
    names = ["a", "b, lowest of 3", "b, highest of 3", "d"]
    assert [row[3].value for row in table.rows if row[2].value == "1"] == names
    assert all(row[4].spread for row in table.rows)


def test_a_sweep_varies_the_parameter_without_a_value():
    given = [f"{ASWISH}:a=learn(1)", f"{ASWISH}:a=2", f"{ASWISH}:a=3,b=1"]
    result = fts_bench.sweep(
        activation=given, model="4-4", seeds=1, t_min=1, t_max=2, step=1, **QUICK
    )
    assert {row["activation"]: row["parameter"] for row in result.rows()} == {
        "relu": None,
        "aswish:a=3,b=1": None,
        **{f"aswish:a={a},b={b}": b for a in ("learn(1)", 2) for b in (1, 2)},
    }
    figure = result._figure()
    (axes,) = figure.axes
    assert axes.get_xlabel() == "b"
    legend = {text.get_text() for text in figure.legends[0].texts}
    assert legend == {"aswish (a = learn(1.00))", "aswish (a = 2.00)", "ReLU"}


def test_a_sweep_asks_which_of_several_to_vary():
    with pytest.raises(InputError, match=re.escape(f"'{ASWISH}:a=0.5' varies b")):
        activations_to_sweep(parse_activations(ASWISH))


def test_the_catalogue_lists_and_draws_each_parameter(tmp_path):
    result = fts_bench.catalogue(f"{ASWISH}:a=2,b=learn_each(1)", plot=tmp_path / "shapes.png")
    assert result.rows()[0]["parameters"] == "a = 2; b = 1, learned for each unit"
    assert result.to_json()["activations"][0]["parameters"] == [
        {"name": "a", "value": 2, "learning": "fixed"},
        {"name": "b", "value": 1, "learning": "unit"},
    ]
    assert (tmp_path / "shapes.png").stat().st_size


def test_a_users_network_has_a_key_for_each_value_and_way_of_learning():
    values = ["1", "2", "learn(1)", "learn_each(1)"]

    def network(activation, classes):
        return nn.Sequential(nn.Linear(9, 4), activation(4), nn.Linear(4, classes))

    found = {keys(f"{ASWISH}:a=learn(1),b={value}", network, seeds=1)[0] for value in values}
    assert len(found - {None}) == len(values)
