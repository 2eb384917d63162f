"""Activations are found by what they do, and swapped whole or counted."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support import SMALL, make_run, planned, random_data
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import fts_bench
from fts_bench import InputError
from fts_bench.tasks.classification import Classification
from fts_bench.user_code.checks.activation_count import describe_changes
from fts_bench.user_code.networks.inputs import sample_batch
from fts_bench.user_code.networks.network import Network

TASK = Classification(replace(random_data(70, 9, 3), shape=(9,)))
ROW = "atan(g*x):g=learn(1)"
scripted_relu = torch.jit.CompilationUnit("def f(x):\n    return x.relu()\n").f


class Net(nn.Module):
    """Two hidden layers, each followed by `middle(net, hidden values)`."""

    def __init__(self, middle, **modules):
        super().__init__()
        self.hidden = nn.ModuleList([nn.Linear(9, 8), nn.Linear(8, 8)])
        self.side, self.last = nn.Linear(8, 8), nn.Linear(8, 3)
        self.gain = nn.Parameter(torch.linspace(0.5, 2, 8))
        self.middle = middle
        for name, make in modules.items():
            self.add_module(name, make())

    def forward(self, x):
        for layer in self.hidden:
            x = self.middle(self, layer(x))
        return self.last(x)


def run_of(build):
    return make_run(ROW, build, task=TASK, init="own", dropout=0)


def assert_swapped_to(middle, wanted, **modules):
    """The swapped network computes what `wanted` does, in which `atan` is the tested activation."""
    run = run_of(lambda: Net(middle, **modules))
    ours, batch = Network(run), sample_batch(run)
    torch.manual_seed(0)
    right = Net(wanted, **modules)
    # Often enough for Python to specialise the calls, which moves them to other instructions.
    for training in [True] * 12 + [False]:
        outputs = []
        for network, inputs in ((ours, batch), (right, batch / 255)):
            torch.manual_seed(1)
            network.zero_grad()
            outputs.append(network.train(training)(inputs))
            outputs[-1].square().sum().backward()
        torch.testing.assert_close(*outputs)
        gradients = (each.hidden[0].weight.grad for each in (ours.body.network, right))
        torch.testing.assert_close(*gradients)
    assert planned(ROW, lambda: Net(middle, **modules), seeds=1)[0].key
    return describe_changes(run)


def overwritten(net, x):
    F.relu(x, inplace=True)
    return x


def in_steps(net, x):
    y = x.clone()
    y.clamp_(min=0)
    y **= 2
    return y


CALLS = {
    "function": lambda net, x: F.relu(x),
    "method": lambda net, x: x.tanh(),
    "keyword": lambda net, x: torch.sin(input=x),
    "sigmoid": lambda net, x: x.sigmoid(),
    "squared": lambda net, x: F.relu(x).square(),
    "swish": lambda net, x: x * torch.sigmoid(1.702 * x),
    "gelu": lambda net, x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.044715 * x**3))),
    "hard swish": lambda net, x: x * F.relu6(x + 3) / 6,
    "shifted": lambda net, x: F.elu(x) + 1,
    "siren": lambda net, x: torch.sin(30 * x),
    "masked": lambda net, x: torch.where(x > 0, x, 0.1 * x),
    "snake": lambda net, x: x + torch.sin(net.gain * x) ** 2 / net.gain,
    "overwritten": overwritten,
    "in steps": in_steps,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_chain_of_calls_is_swapped_whole(name):
    (note,) = assert_swapped_to(CALLS[name], lambda net, x: x.atan())
    assert note.startswith("Swapped 2 hidden activations")


class Learned(nn.Module):
    """It has children and parameters, and uses operators that are not elementwise by themselves."""

    def __init__(self):
        super().__init__()
        self.inner, self.mix = nn.ReLU(inplace=True), nn.Parameter(torch.ones(2, 2))

    def forward(self, x):
        terms = torch.stack([x.reshape(-1).sin(), self.inner(x.clone()).reshape(-1)], 1)
        return (terms * self.mix[0]).sum(1).view_as(x)


SHARED = nn.ReLU()


@pytest.mark.parametrize(
    "make",
    [Learned, nn.PReLU, nn.RReLU, lambda: SHARED, lambda: torch.jit.script(nn.GELU())],
    ids=["learned", "prelu", "rrelu", "made outside", "scripted"],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_module_is_swapped_by_what_it_does(make):
    assert_swapped_to(lambda net, x: net.act(x), lambda net, x: x.atan(), act=make)
    assert "forward" not in vars(SHARED)


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def attention(net, x):
    q = x.view(-1, 4, 2)
    return ((torch.tanh(q @ q.mT)).softmax(-1) @ q).flatten(1)


def gem(x):
    return x[..., None].expand(-1, -1, 3).clamp(min=1e-6).pow(3).mean(-1).pow(1 / 3)


def cell(net, x):
    return net.side(x).sigmoid() * torch.tanh(x)


def assigned(x):
    copy = torch.zeros_like(x)
    for half in (slice(4), slice(4, None)):
        copy[:, half] = x[:, half]
    return copy


# Each takes the network, the hidden values, and the function that is to be swapped.
SURROUNDINGS = {
    "bias and scale": (lambda net, x, f: f(x + net.gain) * net.gain, ""),
    "dropout": (lambda net, x, f: F.dropout(f(x), 0.5, net.training), ""),
    "gated unit": (lambda net, x, f: f(x) * net.side(x), ""),
    "both signs": (lambda net, x, f: torch.cat([f(x), f(-x)], 1)[:, 4:12], ""),
    "gate": (lambda net, x, f: f(x) * torch.sigmoid(net.side(x)), "2 gates"),
    "gate and its rest": (
        lambda net, x, f: f(x) * (g := net.side(x).sigmoid()) + x * (1 - g),
        "2 gates",
    ),
    "cell": (lambda net, x, f: f(net.side(cell(net, x))), "4 gates"),
    "normalisation": (lambda net, x, f: rms_norm(f(x)), "4 functions inside normalisation"),
    "constant": (
        lambda net, x, f: f(x) + net.side(net.side(torch.ones(8)).relu()),
        "2 functions out of the input's reach",
    ),
    "assignment": (lambda net, x, f: assigned(f(x)), ""),
    "decay": (lambda net, x, f: f(x) * net.side(x).exp(), "2 gates"),
    "step size": (
        lambda net, x, f: f(x) * torch.exp(-F.softplus(net.side(x))[..., None]).sum(-1),
        "2 functions for keeping a scale positive",
    ),
    "pooling": (lambda net, x, f: gem(f(x)), "4 functions inside normalisation or pooling"),
    "attention": (lambda net, x, f: f(net.side(attention(net, x))), "2 functions inside attention"),
}


@pytest.mark.parametrize("name", SURROUNDINGS)
def test_what_surrounds_an_activation_stays(name):
    middle, kept = SURROUNDINGS[name]
    (note,) = assert_swapped_to(
        lambda net, x: middle(net, x, F.silu), lambda net, x: middle(net, x, torch.atan)
    )
    assert (f"Kept {kept}" in note) if kept else ("Kept" not in note)


@pytest.mark.parametrize(
    ("middle", "wanted"),
    [
        (lambda net, x: net.act(x) ** 2, lambda net, x: x.atan()),
        (lambda net, x: net.act(x) * 1.7, lambda net, x: x.atan() * 1.7),
    ],
    ids=["squared", "scaled"],
)
def test_a_module_in_a_chain(middle, wanted):
    assert_swapped_to(middle, wanted, act=nn.ReLU)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.BatchNorm1d(8), nn.ReLU()),
        lambda: nn.Sequential(nn.Dropout(0.5), nn.ReLU()),
    ],
    ids=["batch norm", "dropout"],
)
def test_a_layer_that_is_elementwise_only_in_evaluation_stays(make):
    assert_swapped_to(lambda net, x: net.act(x), lambda net, x: net.act[0](x).atan(), act=make)


class Block(nn.Linear):
    def forward(self, x):
        return F.relu(super().forward(x))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_checkpointed_module_is_swapped_in_its_second_pass_too(reentrant):
    assert_swapped_to(
        lambda net, x: checkpoint(net.block, x, use_reentrant=reentrant),
        lambda net, x: F.linear(x, net.block.weight, net.block.bias).atan(),
        block=lambda: Block(8, 8),
    )


def test_a_bounded_activation_in_a_gated_unit_is_no_gate():
    assert_swapped_to(
        lambda net, x: F.relu6(x) * net.side(x), lambda net, x: x.atan() * net.side(x)
    )


def test_an_activation_that_only_training_uses_is_swapped():
    assert_swapped_to(
        lambda net, x: F.relu(x) if net.training else F.gelu(x), lambda net, x: x.atan()
    )


class OwnBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clamp(min=0))
    backward = staticmethod(lambda ctx, gradient: gradient)


@pytest.mark.parametrize(
    ("middle", "label"),
    [
        (lambda net, x: scripted_relu(x), "relu in TorchScript"),
        (lambda net, x: OwnBackward.apply(x), r"clamp at test_finding_activations.py line \d+"),
        (lambda net, x: checkpoint(F.relu, x, use_reentrant=False), "relu at"),
        (lambda net, x: x.exp(), "exp at"),
    ],
)
def test_what_cannot_be_swapped_is_refused_by_name(middle, label):
    with pytest.raises(InputError, match=f"2 of 2 hidden activations stay .*: {label}"):
        planned("elu", lambda: Net(middle))


def stack(activation, fixed, tested):
    makers = [nn.Tanh] * fixed + [activation] * tested
    hidden = (layer for make in makers for layer in (nn.Linear(9, 9), make()))
    return nn.Sequential(*hidden, nn.Linear(9, 3))


def test_up_to_a_fifth_may_stay_and_is_named():
    result = fts_bench.train(**SMALL | {"model": {"net": lambda act: stack(act, 1, 4)}})
    note = (
        "In net, 1 of 5 hidden activations stays the same whichever is tested: Tanh in layer '1'."
    )
    assert note in result.to_json()["notes"]
    with pytest.raises(InputError, match="1 of 4 hidden activations"):
        planned("elu", lambda act: stack(act, 1, 3))


def test_a_builder_that_alters_the_factorys_activation_is_refused():
    with pytest.raises(InputError, match=r"2 of 4 hidden activations stay .*: square"):
        planned("elu", lambda act: Net(lambda net, x: net.act(x).square(), act=act))


def test_recurrent_cells_do_not_count():
    def middle(net, x):
        return net.act(net.gru(net.lstm(x[:, None])[0])[0][:, 0])

    cells = {"lstm": nn.LSTM, "gru": nn.GRU}
    layers = {name: lambda kind=kind: kind(8, 8, batch_first=True) for name, kind in cells.items()}
    assert describe_changes(run_of(lambda act: Net(middle, act=act, **layers))) == ()
    assert planned("elu", lambda act: Net(middle, act=act, **layers))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda y: (y, None),
        lambda y: (y.sum(), y),
        lambda y: {"loss": None, "logits": y},
        lambda y: {"out": y},
        lambda y: SimpleNamespace(logits=y),
    ],
    ids=["pair", "loss first", "dictionary", "one entry", "attribute"],
)
def test_logits_are_taken_from_what_a_network_returns(wrap):
    class Wrapped(Net):
        def forward(self, x):
            return wrap(super().forward(x))

    run, plain = run_of(lambda: Wrapped(CALLS["function"])), run_of(lambda: Net(CALLS["function"]))
    assert torch.equal(*(Network(each)(sample_batch(run)) for each in (run, plain)))
