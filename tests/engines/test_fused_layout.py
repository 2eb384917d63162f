"""Whatever a network does with the kernels' results, it gets the numbers that PyTorch gives."""

import copy
import random
from functools import partial

import pytest
import torch
from fused_cases import LEARNER, assert_run_follows_reference, run_of
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.dlpack import to_dlpack

from fts_bench.engines.contract import Backend
from fts_bench.engines.registry import FUSED

CPU = Backend(FUSED, "cpu", "cpu")
CHANNELS = 16
cube = torch.jit.CompilationUnit("def cube(x):\n    return x * x * x\n").cube
halve = torch.jit.CompilationUnit("def halve(x):\n    x.view(-1).mul_(0.5)\n").halve


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return (2 * gradient.view(-1) + 0 * ctx.saved_tensors[0].view(-1)).view_as(gradient)


def write_through(alias):
    """A write to an alias, if PyTorch gives one, shows in `x`. One to a copy does not."""

    def step(net, x, other):
        x = net.norm(net.conv(x))
        alias(x)[1:].mul_(0.5)
        return x

    return step


def write_behind(alias):
    """A later write to `x` shows in the alias."""

    def step(net, x, other):
        x = net.conv(x)
        seen = alias(x)
        x.mul_(0.5)
        return x + seen.mean()

    return step


def added_in_place(net, x, other):
    out = older_name = net.norm(net.conv(x))
    out += other
    return net.act(older_name)


def added_twice(net, x, other):
    out = net.norm(net.conv(x))
    out += net.second_norm(other)
    out += x
    return out


def addend_changes(net, x, other):
    addend = other + 1
    out = net.norm(net.conv(x)) + addend
    addend.mul_(0.5)
    return net.act(out) + addend


def script_writes(net, x, other):
    x = net.norm(net.conv(x))
    halve(x)
    return net.act(x)


def without_gradient(net, x, other):
    with torch.no_grad():
        fixed = net.norm(net.conv(x))
    return net.act(fixed + other) + net.act(fixed)


def added_without_gradient(net, x, other):
    out = net.norm(net.conv(x))
    with torch.no_grad():
        out += other
    return net.act(out)


def masked_at_random(net, x, other):
    x = net.conv(x)
    if net.training:
        x.view(len(x), -1).mul_(torch.rand_like(x).flatten(1) > 0.5)
    return x


def weights_written(net, x, other):
    with torch.no_grad():
        net.grouped.weight.view(CHANNELS, -1)[:, ::3].mul_(0.9)
    return x


def rows_last(x):
    return x.permute(0, 2, 3, 1)


ALIASES = {
    "view": lambda x: x.view(len(x), -1),
    "reshape": lambda x: x.reshape(len(x), -1),
    "flatten": lambda x: x.flatten(2),
    "contiguous": lambda x: x.contiguous(),
    "as_strided": lambda x: x.as_strided((4, 9), (36, 2)),
    "a copy in PyTorch": lambda x: rows_last(x).contiguous(),
    "another copy": lambda x: rows_last(x).reshape(-1, CHANNELS),
}
# Each takes the network and two earlier results, and gives one of the same shape.
STEPS = {
    "convolution": lambda net, x, other: net.conv(x),
    "grouped convolution": lambda net, x, other: net.act(net.grouped(x)),
    "block": lambda net, x, other: net.act(net.norm(net.conv(x))),
    "residual": lambda net, x, other: net.act(other + net.norm(net.conv(x))),
    "two norms": lambda net, x, other: net.act(net.norm(x) + net.second_norm(other)),
    "used twice": lambda net, x, other: net.act(y := net.norm(x)) * y.sigmoid() + y,
    "broadcast": lambda net, x, other: net.norm(x) * net.conv(other).mean((2, 3), True).sigmoid(),
    "scaled sum": lambda net, x, other: torch.add(net.norm(x), net.conv(other), alpha=0.5),
    "pooled": lambda net, x, other: F.max_pool2d(net.conv(x), 3, 1, 1) + F.avg_pool2d(x, 3, 1, 1),
    "halved": lambda net, x, other: F.interpolate(F.max_pool2d(net.conv(x), 2), scale_factor=2),
    "joined": lambda net, x, other: torch.cat([net.conv(x), net.norm(other)], 1)[:, 8:24],
    "transposed": lambda net, x, other: net.act(net.conv(x.mT).mT).mul_(0.5).contiguous(),
    "channels last": lambda net, x, other: net.act(
        net.conv(x.to(memory_format=torch.channels_last))
    ).contiguous(),
    "linear": lambda net, x, other: net.act(
        net.linear(rows_last(net.conv(x))).permute(0, 3, 1, 2)
    ).contiguous(),
    "dropout": lambda net, x, other: F.dropout(net.conv(x), 0.3, net.training),
    "dropout after a view": lambda net, x, other: (
        F.dropout(net.conv(x).flatten(2).mT, 0.3, net.training).mT.contiguous().view_as(x)
    ),
    "as numbers": lambda net, x, other: x + 0.1 * torch.tensor(net.norm(x).tolist()),
    "copied": lambda net, x, other: x + copy.deepcopy(net.norm(x).detach()),
    "scripted": lambda net, x, other: cube(net.norm(x)).tanh(),
    "own function": lambda net, x, other: net.conv(Twice.apply(net.norm(x))),
    "vmap": lambda net, x, other: torch.vmap(torch.sin)(net.norm(x)),
    "no slope": lambda net, x, other: x + 0 * net.act(net.norm(x)).sgn(),
    "double": lambda net, x, other: net.act(net.norm(x).double()).float(),
    "added in place": added_in_place,
    "added twice": added_twice,
    "script writes": script_writes,
    "without gradient": without_gradient,
    "added without gradient": added_without_gradient,
    "masked at random": masked_at_random,
    "weights written": weights_written,
    **{f"write through {name}": write_through(alias) for name, alias in ALIASES.items()},
    **{f"write behind {name}": write_behind(alias) for name, alias in ALIASES.items()},
}


def hooked_late(net, x, other):
    y = net.norm(net.conv(x))
    out = net.act(y)
    if y.requires_grad:
        y.register_hook(lambda gradient: 3 * gradient)
    return out


def penalised(net, x, other):
    with torch.enable_grad():
        x = x if x.requires_grad else x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(net.act(net.conv(x)).sum(), x, create_graph=True)
    return slope


def written_unseen(write):
    def step(net, x, other):
        y = net.conv(x)
        out = net.act(y)
        write(y)
        return out

    return step


# The kernels cannot follow these, so the run is trained again.
CONFLICTS = {
    "hooked late": hooked_late,
    "penalised": penalised,
    "addend changes": addend_changes,
    "through data": written_unseen(lambda y: y.data.mul_(0.5)),
    "through numpy": written_unseen(lambda y: y.detach().numpy().fill(0.5)),
    "by its address": lambda net, x, other: (
        (y := net.conv(x)) + torch.from_dlpack(to_dlpack(y)).detach()
    ),
    "through dlpack": written_unseen(lambda y: torch.from_dlpack(y.detach()).mul_(0.5)),
}


class Generated(nn.Module):
    """Each step reads two earlier results, so the network has branches and residual sums."""

    def __init__(self, activation, steps, sources):
        super().__init__()
        self.steps, self.sources = steps, sources
        self.stem, self.head = nn.Conv2d(2, CHANNELS, 3, padding=1), nn.Linear(CHANNELS * 36, 5)
        layers = {
            "conv": nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1),
            "grouped": nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, groups=4),
            "linear": nn.Linear(CHANNELS, CHANNELS),
            "norm": nn.BatchNorm2d(CHANNELS),
            "second_norm": nn.BatchNorm2d(CHANNELS),
            "act": activation(CHANNELS),
        }
        self.blocks = nn.ModuleList(nn.ModuleDict(copy.deepcopy(layers)) for _ in steps)

    def forward(self, images):
        results = [self.stem(images)]
        for step, block, source in zip(self.steps, self.blocks, self.sources, strict=True):
            results.append(step(block, results[-1], results[source]))
        return self.head(results[-1].reshape(len(images), -1))


def follows_reference(steps, sources=None):
    def build(activation):
        return Generated(activation, steps, sources or [0] * len(steps))

    run = run_of(build, LEARNER, steps=3, lr=0.01)
    return assert_run_follows_reference(CPU, run, 2e-5)


@pytest.mark.parametrize("name", STEPS)
def test_a_use_keeps_the_kernels_and_gives_pytorchs_numbers(any_size, name):
    record = follows_reference([STEPS[name], STEPS["block"]])
    assert (record.engine, record.engine_reason) == ("fused", "")


def test_a_checkpoint_gives_pytorchs_numbers(any_size):
    """With or without kernels: some versions of PyTorch look at autograd's graph for it."""

    def step(net, x, other):
        return checkpoint(lambda y: net.act(net.conv(y)), net.norm(x), use_reentrant=False)

    assert follows_reference([step, STEPS["block"]]).status == "ok"


@pytest.mark.parametrize("name", CONFLICTS)
def test_a_conflict_is_noticed(any_size, name):
    assert follows_reference([CONFLICTS[name]]).engine == "reference"


@pytest.mark.parametrize("when", [lambda net: net.calls == 3, lambda net: not net.training])
def test_a_conflict_is_noticed_on_a_late_step_or_in_evaluation(any_size, when):
    def step(net, x, other):
        net.calls = getattr(net, "calls", 0) + 1
        return (CONFLICTS["through data"] if when(net) else STEPS["block"])(net, x, other)

    assert follows_reference([step]).engine == "reference"


@pytest.mark.parametrize("seed", range(40))
def test_a_random_network_gives_pytorchs_numbers(any_size, seed):
    generator = random.Random(seed)
    steps = generator.choices(list(STEPS.values()), k=generator.randint(2, 6))
    sources = [generator.randint(0, place) for place in range(len(steps))]
    assert follows_reference(steps, sources).engine == "fused"


@pytest.mark.parametrize("row", ["x", partial(nn.ReLU, inplace=True)], ids=["identity", "in place"])
def test_an_activation_that_gives_its_input_back_still_does(any_size, row):
    def step(net, x, other):
        y = net.conv(x)
        net.act(y).add_(1) if row == "x" else net.act(y)
        return y

    def build(activation):
        return Generated(activation, [step], [0])

    assert assert_run_follows_reference(CPU, run_of(build, row, steps=3), 2e-5).engine == "fused"
