"""An `Activation` as a PyTorch module."""

import torch
from torch import Tensor, nn

from fts_bench.activations.formula.module import Formula
from fts_bench.activations.user_layers import layer_from
from fts_bench.core.activation import Activation


def make_module(activation: Activation, width: int | None = None) -> nn.Module:
    """A fresh module, so that each layer of each run learns its own parameters."""
    if activation.is_formula:
        return Formula(activation, width)
    return layer_from(activation.definition, activation.family, width)


def trainable(module: nn.Module) -> dict[str, Tensor]:
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


def passes_gradient(module: nn.Module, shape: tuple[int, ...]) -> bool:
    """False if the value follows the input and yet the slope is zero, at every scale."""
    values = []
    for scale in (1.0, 0.01, 30.0):
        # An even incoming gradient would cancel in a layer that normalises.
        value, slope = value_and_slope(module, scale * torch.randn(shape), uneven=True)
        if slope.any():
            return True
        values.append(value)
    return all(torch.equal(value, values[0]) for value in values)


def value_and_slope(module: nn.Module, x: Tensor, uneven: bool = False) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        value = module(x.clone())  # the module may work in place
        if not value.requires_grad:
            return value, torch.zeros_like(x)
        incoming = torch.rand_like(value) if uneven else torch.ones_like(value)
        (slope,) = torch.autograd.grad(value, x, incoming, materialize_grads=True)
    return value.detach(), slope
