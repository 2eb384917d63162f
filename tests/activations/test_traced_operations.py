"""The tracer on the ways in which libraries write activations: masks, in-place code and more."""

import pytest
import torch
from torch.nn import functional as F
from traced import SHAPES, Custom, assert_same_function, run_program

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.program import NotElementwise
from fts_bench.user_code.activations.programs import program_of

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


def piecewise(m, x):
    y = torch.empty_like(x)
    # Each branch would give NaN on the other branch's inputs.
    y[x > 0] = m.a * x[x > 0].sqrt()
    y[~(x > 0)] = torch.log1p(-x[~(x > 0)]).mul_(m.a)
    y[x < -3] = m.b
    y[x > 4] *= 2
    return y


def nested_masks(x: torch.Tensor) -> torch.Tensor:
    chosen = x[x < 1]
    chosen[chosen < -2] = chosen[chosen < -2].tanh() + torch.ones_like(chosen[chosen < -2])
    x[x < 1] = chosen
    return x


def calls_scripted():
    helper = torch.jit.script(nested_masks)
    return Custom(lambda m, x: helper(m.a * x), a=2.0)


def masked_by_unit(m, x):
    x[x < 0] = x[x < 0] * m.a.expand_as(x)[x < 0]
    return x


def linear_spline(m, x):
    knots = torch.linspace(-2, 2, 3)
    return sum(m.a[n] * F.relu(1 - (x - knot).abs()) for n, knot in enumerate(knots))


FORMS = {
    "masks": lambda: Custom(piecewise, a=0.5, b=[-1.0]),
    "a mask in a mask": nested_masks,
    "a mask and units": lambda width: Custom(masked_by_unit, a=torch.ones(width)),
    "a scripted helper": calls_scripted,
    "fixed knots": lambda: Custom(linear_spline, a=[1.0, 2.0, 3.0]),
    "in place": lambda x: F.elu(x.clamp_min_(-2).clamp_max_(5), inplace=True),
    "in place on a scalar": lambda: Custom(lambda m, x: x * (m.a * 2).exp_(), a=0.1),
    "shrinks": lambda x: F.softshrink(x, 0.3) + F.hardshrink(x, 2) + F.tanhshrink(x),
    "hyperbolic": lambda x: torch.acosh(x.abs() + 1.1) + torch.atanh(F.softsign(x)),
    "circular": lambda x: torch.asin(F.softsign(x)) + 2 * torch.acos(F.softsign(x)),
    "bases": lambda x: torch.log2(1 + torch.exp2(x)) + torch.log10(1 + x * x),
    "steps": lambda x: x * x.round() + x.frac() + x * ((x > -1) ^ (x > 2)),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_program_gives_pytorchs_values_and_gradients(name):
    assert_same_function(FORMS[name])


@pytest.mark.parametrize(
    "function", [torch.acosh, torch.atanh, torch.asin, torch.acos, lambda x: x * x.round()]
)
def test_values_at_the_edges(function):
    sizes = torch.tensor([0, 1e-20, 0.5, 0.999999, 1, 1.000001, 1.5, 2.5, 1e5, 1e18])
    x = torch.cat([sizes, -sizes])
    program = program_of(parse_activation(lambda x: function(x) + 0 * x), SHAPES)
    torch.testing.assert_close(
        run_program(program, x)["value"], function(x), rtol=2e-6, atol=0, equal_nan=True
    )


# These stop being elementwise only above 50, so numerical checks would not notice.
def divides_by_a_count(x):
    far = x[x > 50]
    x[x > 50] = far / max(1, len(far))
    return x


def branches_on_a_count(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(max=50) if x[x > 50].numel() > 0 else x


def mixes_two_masks(x):
    x[x > 50] = x[x < -50]
    return x


def writes_behind_a_view(x):
    view = x.detach()
    return x.clamp_(max=50) * 2 + view


def writes_to_data(x):
    x.data[x > 50] = 50
    return x


def masks_whole_rows(x):
    x[x[:, 0] > 50] = 0
    return x


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: divides_by_a_count, "how many values a mask selects"),
        (lambda: torch.jit.script(branches_on_a_count), "how many values a mask selects"),
        (lambda: mixes_two_masks, "different masks"),
        (lambda: writes_behind_a_view, "in place"),
        (lambda: writes_to_data, "in place"),
        (lambda: masks_whole_rows, "other than by a mask of the input's shape"),
        (lambda: lambda x: x - x.max(1, keepdim=True).values, "uses max,"),
    ],
)
def test_what_is_not_elementwise_is_refused_with_the_right_reason(make, reason):
    with pytest.raises(NotElementwise, match=reason):
        program_of(parse_activation(make()), SHAPES)
