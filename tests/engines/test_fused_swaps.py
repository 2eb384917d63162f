"""However a network's code uses a result that waits to be folded, it gets PyTorch's numbers."""

import pytest
import torch
from support import make_run
from torch.utils.checkpoint import checkpoint

from fts_bench.activations.modules import make_module
from fts_bench.engines.fused.activation import Activate
from fts_bench.engines.fused.cpu_activation import CpuBound
from fts_bench.engines.fused.operation import Foldable
from fts_bench.engines.fused.sites import Site
from fts_bench.engines.fused.swaps import Swaps


class Scaled(Foldable):
    """A sum of multiples, and then perhaps an activation. It stands for `Tensor.neg`."""

    fills = 0

    def __init__(self, factors, terms, activation=None):
        self.factors, self.activation = factors, activation
        self.inputs = (*terms, *(activation.parameters if activation else ()))

    def sum(self, inputs):
        return sum(factor * x for factor, x in zip(self.factors, inputs, strict=False))

    def empty(self):
        return torch.full(self.inputs[0].shape, torch.nan)

    def fill(self, out):
        Scaled.fills += 1
        total = self.sum(self.inputs)
        out.copy_(Activate(total, self.activation).forward() if self.activation else total)

    def backward(self, gradient):
        rest = []
        if self.activation:
            gradient, *rest = Activate(self.sum(self.inputs), self.activation).backward(gradient)
        return [factor * gradient for factor in self.factors] + rest

    def plain(self, *inputs):
        total, parameters = self.sum(inputs), inputs[len(self.factors) :]
        return self.activation.plain(total, *parameters) if self.activation else total

    def plus(self, other):
        other = other if isinstance(other, Scaled) else Scaled([1], [other])
        return Scaled(self.factors + other.factors, self.inputs + other.inputs)

    def then(self, activation):
        return Scaled(self.factors, self.inputs, activation)


class Twice(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: 2 * x)


scripted = torch.jit.CompilationUnit("def cube(x):\n    return x * x * x\n").cube


def summed_in_place(act, x, y):
    out = alias = x.neg()
    out += y.neg()
    out += x
    return act(alias)


def input_changes(act, x, y):
    out = x.neg() + y
    with torch.no_grad():
        value = y.detach().clone()
        late = value.neg()
        value[0] = 7
    return act(out) + act(late)


def changed_and_hooked(act, x, y):
    out = x.neg()
    out.register_hook(lambda gradient: 3 * gradient)
    other = y.neg()
    other[1:].mul_(2)
    other += x
    return act(out) * act(other)


def made_without_gradient(act, x, y):
    with torch.no_grad():
        out = x.neg()
    return act(out + y) + act(out)


def summed_without_gradient(act, x, y):
    out = x.neg()
    with torch.no_grad():
        out += y
    return act(out)


def penalty(act, x, y):
    (slope,) = torch.autograd.grad(act(x.neg() + x * y).sum(), x, create_graph=True)
    return slope**2


USES = {
    "folded": lambda act, x, y: act(y + (x.neg() + y.neg())),
    "in place": summed_in_place,
    "returned": lambda act, x, y: x.neg() + y,
    "used twice": lambda act, x, y: act(out := x.neg() + y) * out + out,
    "broadcast": lambda act, x, y: act(x.neg() + y[0]) + torch.add(x.neg(), y, alpha=2),
    "in a list": lambda act, x, y: torch.cat([x.neg(), y.neg()]),
    "as numbers": lambda act, x, y: y * torch.tensor(x.neg().tolist()) + x,
    "scripted": lambda act, x, y: scripted(x.neg() + y),
    "own function": lambda act, x, y: Twice.apply(x.neg() + y),
    "input changes": input_changes,
    "changed and hooked": changed_and_hooked,
    "made without gradient": lambda act, x, y: made_without_gradient(act, x, y) + x,
    "summed without gradient": lambda act, x, y: summed_without_gradient(act, x, y) + y,
    "double backward": penalty,
    "vmap": lambda act, x, y: torch.vmap(lambda a, b: act(a.neg() + b))(x[None], y[None]),
    "batched gradients": lambda act, x, y: (
        y * torch.autograd.functional.jacobian(lambda a: act(a.neg()), x, vectorize=True).sum() + x
    ),
    "checkpoint": lambda act, x, y: checkpoint(lambda a: act(a.neg() + y), x, use_reentrant=False),
    "no gradient": lambda act, x, y: act(x.neg() + y).sgn(),
    "transposed": lambda act, x, y: act((x + y).t().contiguous().t()).mul_(2),
    "double": lambda act, x, y: act((x + y).double()),
}


@pytest.mark.parametrize("use", USES)
def test_any_use_gives_pytorchs_values_and_gradients(any_size, use):
    run, outcomes = make_run("a*x*sigmoid(b*x):a=learn(1),b=learn_each(1)"), []
    for swapped in (False, True):
        torch.manual_seed(0)
        leaves, act = torch.randn(2, 5, 19, requires_grad=True), make_module(run.activation, 19)
        site = Site(act, run, CpuBound, "cpu")
        kernels = {torch.Tensor.neg: lambda x: Scaled([-1], [x])}
        Scaled.fills, (x, y) = 0, (each.clone() for each in leaves)
        with Swaps(kernels, {site.forward: site}) if swapped else torch.enable_grad():
            result = USES[use](act, x, y)
        result.backward(torch.rand(result.shape))
        outcomes.append([result.detach(), leaves.grad, *(p.grad for p in act.parameters())])
    torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-5)
    assert Scaled.fills == 1 or use not in ("folded", "in place")
