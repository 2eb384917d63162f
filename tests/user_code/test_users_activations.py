"""What trains is the user's code, it is stored as that code, and each message about it is true."""

import collections
import itertools
import random
import subprocess
import sys
from functools import partial
from itertools import chain

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    SMALL,
    TESTS,
    act,
    keys,
    learned,
    outcome,
    planned,
)
from torch import nn
from torch.nn import functional as F

import fts_bench
from fts_bench import InputError
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.program import NotElementwise
from fts_bench.user_code.activations.programs import program_of

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")
CASES = TESTS / "cases/code"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("Bounded", "assigns to a tensor's .data"),
        ("Hooked", "a hook acts"),
        ("RandomSlope", "draws random numbers when a layer is made"),
    ],
)
def test_what_a_trace_would_change_trains_as_it_is_written(name, reason):
    result = fts_bench.train(act(name), **SMALL)
    assert all(reason in run.engine_reason for run in result.runs)
    plain = fts_bench.train(act(name), engine="reference", no_cache=True, **SMALL)
    for ours, theirs in zip(result.runs, plain.runs, strict=True):
        assert ours.checkpoints[-1].loss == pytest.approx(theirs.checkpoints[-1].loss, rel=1e-6)
        assert [*chain(*ours.learned)] == pytest.approx([*chain(*theirs.learned)], rel=1e-5)
    assert all(run.cached for run in fts_bench.train(act(name), **SMALL).runs)


def test_a_bound_holds():
    result = fts_bench.train(act("Bounded"), lr=0.5, **SMALL | {"epochs": 10})
    assert all(0.05 <= round(v, 6) <= 0.15 for run in result.runs for (v,) in run.learned)


def scripted(x):
    return F.silu(x) + 0.1 * x.tanh()


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (act("scripted"), scripted),
        (act("CallsScripted"), scripted),
        (f"{CASES / 'compiled.py'}:compiled", scripted),
        (f"{CASES / 'pkg/acts.py'}:tilted", lambda x: x.tanh() + 0.1 * x),
        (act("with_argument:2"), lambda x: x * (2 * x).sigmoid()),
        (act("with_argument(sharpness=2)"), lambda x: x * (2 * x).sigmoid()),
        (act("nn.LeakyReLU(0.2)"), partial(F.leaky_relu, negative_slope=0.2)),
        (act("in_place"), partial(F.leaky_relu, negative_slope=0.2)),
        (act("inverse_sinh"), torch.asinh),
    ],
    ids=lambda value: value.rpartition(".py:")[2] if isinstance(value, str) else "",
)
def test_what_people_write_trains_on_the_fast_engine(text, meaning):
    (fast,) = fts_bench.train(text, **SMALL | {"seeds": 1}).runs
    assert fast.engine == "cpu", fast.engine_reason
    for code in (text, meaning):
        (slow,) = fts_bench.train(code, engine="reference", **SMALL | {"seeds": 1}).runs
        assert fast.checkpoints[-1].loss == pytest.approx(slow.checkpoints[-1].loss, rel=1e-4)


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize(
    ("code", "message"),
    [
        (act("through_numpy"), "No gradient reaches the input"),
        (act("through_data"), "No gradient reaches the input"),
        ("sign(x)", "No gradient reaches the input"),
        (act("forgets_return"), "returned None"),
        (act("with_argument"), "needs a value for 'sharpness'"),
        (act("in_place:2"), "no argument that could take 2"),
        (parse_activation(act("Hooked")).definition(), "its copies would lose"),
        (partial(lambda layer: layer, nn.PReLU()), "made outside"),
        (nn.GLU, "keeps its input's shape"),
        (act("with_argument(2)"), "Name each argument"),
        (act("PerUnit(depth=2)"), "unexpected keyword argument 'depth'"),
        (act("script"), "It defines: .* scripted, .* in_place"),
        ("nn.Threshold", "arguments in brackets"),
        (lambda x: __import__("beside_it").f(x), "import it at the top"),
    ],
    ids=itertools.count(),
)
def test_an_activation_is_refused_with_the_cause(code, message, engine):
    with pytest.raises(InputError, match=message):
        fts_bench.train(code, engine=engine, **SMALL)


def test_a_constant_has_its_true_gradient_and_is_not_refused():
    assert [each.backend.engine.name for each in planned("0*x")] == ["cpu"] * 2


def test_parameters_are_shown_by_name_and_never_averaged():
    result = fts_bench.train(act("GainAndShift"), **SMALL | {"seeds": 1})
    (run,) = result.runs
    assert learned(result) == {
        (layer, name): f"{value:.3f}"
        for layer, values in enumerate(run.learned, 1)
        for name, value in zip(("gain", "shift"), values, strict=True)
    }
    result = fts_bench.train(act("PerUnit"), **SMALL | {"seeds": 1, "model": "12-2"})
    wide, narrow = result.runs[0].learned
    assert learned(result) == {
        (1, "gain, lowest of 12"): f"{min(wide):.3f}",
        (1, "gain, highest of 12"): f"{max(wide):.3f}",
        (2, "gain[0]"): f"{narrow[0]:.3f}",
        (2, "gain[1]"): f"{narrow[1]:.3f}",
    }
    assert list(learned(fts_bench.train("pfts", **SMALL))) == [(1, "T"), (2, "T")]


def by_count():
    depths = itertools.count(1)
    return lambda: nn.LeakyReLU(next(depths) / 8)


def by_list():
    slopes = [2 / 8, 1 / 8]
    return lambda: nn.LeakyReLU(slopes.pop())


def by_generator():
    slopes = (depth / 8 for depth in range(1, 99))
    return lambda: nn.LeakyReLU(next(slopes))


def by_class():
    class Deeper(nn.LeakyReLU):
        made = 0

        def __init__(self):
            Deeper.made += 1
            super().__init__(Deeper.made / 8)

    return Deeper


@pytest.mark.parametrize("varying", [by_count, by_list, by_generator, by_class])
def test_a_factory_that_varies_by_layer_starts_each_run_from_its_first(varying):
    def by_width(width):
        return nn.LeakyReLU({12: 1 / 8, 10: 2 / 8}[width])

    ours, right = (fts_bench.train(f, no_cache=True, **SMALL) for f in (varying(), by_width))
    assert outcome(ours) == outcome(right)
    assert "differs from one layer" in ours.runs[0].engine_reason


class Leaky(nn.Module):
    def __init__(self, bound=None, damping=None):
        super().__init__()
        self.slope, self.bound = nn.Parameter(torch.tensor(0.1)), bound
        if damping:
            self.slope.register_hook(lambda gradient: damping * gradient)

    def forward(self, x):
        if self.bound:
            self.slope.data = self.slope.data.clamp(-self.bound, self.bound)
        return torch.where(x > 0, x, self.slope * x)


@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["bound", "damping"]), st.floats(0.2, 1e6))
def test_any_change_to_the_updates_leaves_the_fast_engine_and_changes_the_key(option, value):
    variants = [partial(Leaky, **{option: v}) for v in (None, value, 2 * value)]
    assert [planned(code)[0].backend.engine.name for code in variants] == [
        "cpu",
        "fused",
        "fused",
    ]
    assert len({keys(code, momentum=0.5, seeds=1)[0] for code in variants} - {None}) == 3


class Gated(Leaky):
    def forward(self, x):
        return super().forward(x) * float(np.exp(self.slope.detach().tolist()))


def far_bound(x):
    x.data = x.data.clamp(-1e3, 1e3)
    return x.relu()


def far_clip(x):
    if x.requires_grad:
        x.register_hook(lambda gradient: gradient.clamp(-1e9, 1e9))
    return x.relu()


class BoundEachEpoch(Leaky):
    def __init__(self, limit=0.15):
        super().__init__()
        self.limit = limit

    def train(self, mode=True):
        self.slope.data.clamp_(max=self.limit)
        return super().train(mode)


class BoundInTests(nn.ReLU):
    def forward(self, x):
        return super().forward(x) if self.training else far_bound(x)


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor(1.0))

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.detach().mean()
        return (x - self.mean).relu()


class Slotted:
    __slots__ = ("calls",)

    def __call__(self):
        self.calls = getattr(self, "calls", 0) + 1
        return self.calls


@pytest.mark.parametrize(
    "count",
    [
        partial(next, iter(range(10**6))),
        partial(lambda calls: calls.append(0) or len(calls), collections.deque()),
        Slotted(),
    ],
    ids=["iterator", "deque", "slots"],
)
def test_a_schedule_is_never_traced_or_stored_wherever_it_counts(count):
    each, _ = planned(lambda x: x.relu() if count() < 1000 else x.tanh())
    assert (each.backend.engine.name, each.key) == ("fused", None)


def test_what_a_change_of_mode_computes_is_in_the_key():
    assert len({keys(partial(BoundEachEpoch, limit))[0] for limit in (0.2, 0.3)} - {None}) == 2


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (BoundEachEpoch, r"in its train\(\)"),
        (BoundInTests, "assigns to"),
        (Centred, "keeps state"),
        (lambda x: x.relu() if len(x) < 100 else x.tanh(), "depends on the input's shape"),
        (lambda x: x.relu() if x.requires_grad else x.tanh(), "training and evaluation"),
        (Gated, "outside PyTorch"),
        (far_bound, "assigns to"),
        (far_clip, "a hook acts"),
        (nn.RReLU, "draws random numbers"),
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value"),
    ],
)
def test_what_a_trace_drops_is_named_however_rarely_it_acts(code, reason):
    with pytest.raises(NotElementwise, match=reason):
        program_of(parse_activation(code))


def test_a_parameter_made_in_forward_is_refused():
    class Late(nn.Module):
        def forward(self, x):
            if not hasattr(self, "gain"):
                self.gain = nn.Parameter(torch.ones(()))
            return self.gain * x

    with pytest.raises(InputError, match="never be trained"):
        planned(Late)


def test_a_scripted_module_learns_as_its_source_does():
    ours, right = (
        fts_bench.train(code, engine="reference", no_cache=True, **SMALL)
        for code in (torch.jit.script(nn.PReLU()), nn.PReLU)
    )
    assert outcome(ours) == outcome(right)


def test_code_that_differs_on_a_rare_seed_has_another_key_on_every_seed():
    def factory(rare):
        return lambda: nn.LeakyReLU(rare if random.random() < 0.2 else 0.1)

    first, second = (keys(factory(rare), seeds=12) for rare in (0.2, 0.3))
    assert len({*first, *second} - {None}) == 24
    assert keys(factory(0.2), seed=5, seeds=2) == first[5:7]


def test_a_stored_study_of_formulas_does_not_import_torch():
    script = (
        "import sys, fts_bench\nfrom fts_bench.report.tables.learned import learned_tables\n"
        "options = dict(dataset='mnist-5k', epochs=1, seeds=1, jobs=1, device='cpu', clip=5)\n"
        "result = fts_bench.train(['prelu', '0.3x + tanh(x)'], '8', batch_size=999, **options)\n"
        "print(len(learned_tables(result.study)), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script]
    printed = [subprocess.run(command, capture_output=True, text=True).stdout for _ in range(2)]
    assert printed == ["1 True\n", "1 False\n"]
