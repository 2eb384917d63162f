"""Tracing modules that have learned parameters: scalars, per-unit values and coefficients."""

from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SMALL, cuda_backend, keys, planned
from torch import nn
from traced import SHAPES, Custom, assert_same_function

import fts_bench
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.program import NotElementwise
from fts_bench.engines.contract import Job
from fts_bench.engines.inspection import parameter_starts
from fts_bench.user_code.activations.programs import program_of

CASES = Path(__file__).parents[1] / "cases" / "code" / "acts.py"


def acon(width):
    """ACON-C, which mixes per-unit and per-layer parameters."""

    def function(m, x):
        gap = (m.p1 - m.p2) * x
        return gap * torch.sigmoid(m.beta * gap) + m.p2 * x

    return Custom(function, p1=torch.ones(1, width), beta=2.0, p2=torch.full((width,), 0.25))


def pade():
    """A rational function, whose parameters are vectors of coefficients."""

    def function(m, x):
        numerator = sum(m.a[power] * x**power for power in range(len(m.a)))
        return m.gain * numerator / (1 + sum(b * x.abs() ** n for n, b in enumerate(m.b[1:], 1)))

    return Custom(function, a=[0.0, 0.5, 0.25], gain=[2.0], b=[7.0, 0.125, 0.375])


def waves(count):
    """Return a factory for a sum of sines with `count` scalar parameters."""

    def function(m, x):
        return sum(getattr(m, f"a{n}") * torch.sin((n + 1) * x / 8) for n in range(count))

    return lambda: Custom(function, **{f"a{n}": n / 16 for n in range(count)})


@pytest.mark.parametrize(
    ("definition", "learning", "initial"),
    [
        (f"{CASES}:GainAndShift", ("layer", "layer"), (2, -2)),
        (f"{CASES}:PerUnit", ("unit",), (1,)),
        (lambda input_shape: nn.PReLU(input_shape), ("unit",), (0.25,)),
        (acon, ("unit", "layer", "unit"), (1, 2, 0.25)),
        (pade, ("layer",) * 7, (0, 0.5, 0.25, 2, 7, 0.125, 0.375)),
        (waves(16), ("layer",) * 16, tuple(n / 16 for n in range(16))),
    ],
)
def test_parameters_come_in_the_modules_order(definition, learning, initial):
    program = assert_same_function(definition)
    assert (program.learning, program.initial_values) == (learning, initial)


def test_a_formulas_fixed_parameters_are_inputs():
    activation = parse_activation("a*x + b*x*x + c:a=2,b=learn_each(3),c=5")
    program, x = program_of(activation), torch.tensor(7.0)
    variables = {"x": x, "zero": 0 * x, "t": 0.5, "t1": 2.0, "t2": 1.0}
    exec(program.body, variables)
    assert program.learning == ("fixed", "unit", "fixed")
    assert [variables[name] for name in ("value", "slope", "t1_slope")] == [102.5, 28.5, 49]


def test_a_layer_of_one_unit_does_not_hide_a_parameter_for_each_unit():
    program = program_of(parse_activation(f"{CASES}:PerUnit"), [(8, 1), (8, 8)])
    assert program.learning == ("unit",)


class Pooled(torch.autograd.Function):
    """A wrong backward pass: each unit's gain gets the gradient summed over all units."""

    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x, gain)
        return x * gain

    @staticmethod
    def backward(ctx, upstream):
        x, gain = ctx.saved_tensors
        return upstream * gain, (upstream * x).sum().expand_as(gain)


def per_unit(function, start=torch.ones):
    return lambda width: Custom(function, a=1.0, b=start(width))


def rarely_flipped(probability):
    sign = torch.where(torch.rand(()) < probability, -1.0, 1.0)
    return Custom(lambda m, x: m.a * sign * x.relu(), a=torch.randn(()))


def hooked_second():
    module = Custom(lambda m, x: m.a * x + m.b, a=1.0, b=0.0)
    module.b.register_hook(lambda gradient: gradient.clamp(-1e9, 1e9))
    return module


def bounds_second(m, x):
    m.b.data.clamp_(-100, 100)
    return m.a * x + m.b


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        (waves(17), "17 trainable parameters"),
        (lambda: nn.ReLU() if torch.rand(()) < 0.999 else nn.Tanh(), "draws random numbers"),
        (partial(rarely_flipped, 0.001), "draws random numbers"),
        (per_unit(lambda m, x: m.b * x / len(m.b)), "from one layer"),
        (per_unit(lambda m, x: x @ m.b, torch.eye), r"shape \[12, 12\]"),
        (per_unit(lambda m, x: m.b.flip(0) * x), "uses flip"),
        (per_unit(lambda m, x: m.b[0] * x), "uses select"),
        (per_unit(lambda m, x: m.b.sum() * x), "uses sum"),
        (per_unit(lambda m, x: Pooled.apply(x, m.b)), "its parameter PyTorch's gradient"),
        (per_unit(bounds_second), "in place"),
        (hooked_second, "a hook"),
        (lambda: Custom(lambda m, x: x * m.a.softmax(0)[0], a=[1.0, 2.0]), "a as a vector"),
    ],
)
def test_what_cannot_be_a_program_is_refused_with_the_right_reason(definition, reason):
    with pytest.raises(NotElementwise, match=reason):
        program_of(parse_activation(definition), SHAPES)


def test_layer_statistics_use_every_learned_value():
    fast, reference = (
        fts_bench.train(acon, layers=True, engine=engine, **SMALL | {"seeds": 1, "lr": 0.3}).runs[0]
        for engine in ("auto", "reference")
    )
    assert (fast.engine, reference.engine) == ("cpu", "reference")
    for ours, theirs in zip(fast.layers, reference.layers, strict=True):
        assert astuple(ours) == pytest.approx(astuple(theirs), rel=1e-4)


def random_acon(width):
    module = acon(width)
    module.p1 = nn.Parameter(0.5 * torch.randn(1, width))
    nn.init.uniform_(module.beta, 1, 2)
    return module


@pytest.mark.parametrize(
    "definition",
    [random_acon, per_unit(lambda m, x: m.b * x.tanh(), lambda n: torch.arange(n) / n)],
)
def test_varying_initial_values_match_the_reference_engine(definition):
    fast, reference = (
        fts_bench.train(definition, engine=engine, **SMALL).runs for engine in ("auto", "reference")
    )
    for ours, theirs in zip(fast, reference, strict=True):
        assert (ours.engine, theirs.engine) == ("cpu", "reference")
        np.testing.assert_allclose(np.hstack(ours.learned), np.hstack(theirs.learned), atol=1e-5)


def test_random_initial_values_reach_the_run_key_and_the_cuda_engine():
    def same_first_unit(spread):
        return per_unit(lambda m, x: m.b * x.tanh(), lambda n: spread * torch.arange(n))

    assert keys(same_first_unit(0.1)) == keys(same_first_unit(0.1)) != keys(same_first_unit(0.2))
    plans = planned(random_acon)
    job = Job(tuple(plan.run for plan in plans), cuda_backend(), plans[0].size)
    engine = job.backend.engine.start(job)
    for index, run in enumerate(job.runs):
        assert engine.learned(index) == [list(layer) for layer in parameter_starts(run)]
    assert engine.learned(0) != engine.learned(1)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_formulas_parameter_that_cannot_learn_is_refused(engine):
    with pytest.raises(fts_bench.InputError, match="No gradient reaches b in"):
        fts_bench.train("a*where(x > b, x, 0):a=learn(1),b=learn(0.5)", engine=engine, **SMALL)
