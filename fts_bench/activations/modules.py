"""Build the PyTorch module for an `Activation`, and evaluate such a module and its gradient."""

import torch
from torch import Tensor, nn

from fts_bench.activations.formula.module import Formula
from fts_bench.activations.user_layers import layer_from
from fts_bench.core.activation import Activation

# An activation may be flat for inputs of one size, and not for smaller or larger ones.
_INPUT_SCALES = (1.0, 0.01, 30.0)


def make_module(activation: Activation, width: int | None = None) -> nn.Module:
    """Return a new module, so that each layer of each run learns its own parameters.

    `width` is the layer's number of units or channels. Only per-unit parameters need it.
    """
    if activation.is_formula:
        return Formula(activation, width)
    return layer_from(activation.definition, activation.family, width)


def trainable(module: nn.Module) -> dict[str, Tensor]:
    """Return the module's parameters that require a gradient, by name."""
    return {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}


def passes_gradient(module: nn.Module, shape: tuple[int, ...]) -> bool:
    """Return False if the output depends on the input but the gradient is always zero.

    That is true of a step function, and of code that detaches its input. A constant function
    passes, because zero is its correct gradient.
    """
    outputs = []
    for scale in _INPUT_SCALES:
        x = scale * torch.randn(shape)
        # A layer that normalises its input would cancel an upstream gradient of all ones.
        output, gradient = value_and_slope(module, x, random_upstream=True)
        if gradient.any():
            return True
        outputs.append(output)
    is_constant = all(torch.equal(output, outputs[0]) for output in outputs)
    return is_constant


def value_and_slope(
    module: nn.Module, x: Tensor, random_upstream: bool = False
) -> tuple[Tensor, Tensor]:
    """Return `module(x)` and its gradient with respect to `x`.

    The upstream gradient is all ones by default, which gives an elementwise module's derivative.
    """
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        value = module(x.clone())  # the module may work in place
        if not value.requires_grad:
            return value, torch.zeros_like(x)
        upstream = torch.rand_like(value) if random_upstream else torch.ones_like(value)
        (slope,) = torch.autograd.grad(value, x, upstream, materialize_grads=True)
    return value.detach(), slope
