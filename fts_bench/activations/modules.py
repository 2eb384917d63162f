"""Build the PyTorch module for an `Activation`, and evaluate such a module and its gradient."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from fts_bench.activations.formula.module import Formula
from fts_bench.activations.formula.parameter_values import completed
from fts_bench.activations.parsing import parse_activation
from fts_bench.activations.user_layers import layer_from
from fts_bench.core.activation import Activation
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import listing

# An activation may be flat for inputs of one size, and not for smaller or larger ones.
_INPUT_SCALES = (1.0, 0.01, 30.0)


class GatedUnit(nn.Module):
    """Splits the last axis into two halves, and returns `function(first) * second`."""

    gated = True  # tells a user's script to make this layer's input twice as wide as its output

    def __init__(self, function: nn.Module) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] % 2:
            raise ValueError(
                f"A gated activation splits its input in half, and the last axis of shape "
                f"{list(x.shape)} is odd. Make the layer before it twice as wide as the one after."
            )
        first, second = x.chunk(2, dim=-1)
        # As [rows, units], so that per-unit parameters find their axis. The copy is needed because
        # the function may work in place.
        rows = first.reshape(-1, first.shape[-1]).clone()
        return self.function(rows).reshape(first.shape) * second


def make_module(activation: Activation, width: int | None = None) -> nn.Module:
    """Return a new module, so that each layer of each run learns its own parameters.

    `width` is the layer's number of output units or channels. Only per-unit parameters need it.
    """
    function = make_ungated_module(activation, width)
    return GatedUnit(function) if activation.gated else function


def make_ungated_module(activation: Activation, width: int | None = None) -> nn.Module:
    """Return a new module for the function alone: Swish, in the case of SwiGLU."""
    if activation.is_formula:
        return Formula(activation, width)
    return layer_from(activation.definition, activation.family, width)


def make_activation(text: str, width: int | None = None) -> nn.Module:
    """Return a new module for any activation that `-a` takes, such as "gelu" or "x*tanh(exp(x))".

    Call it once for each layer. `width` is the layer's number of units or channels, which only
    parameters that are learned for each unit need. A gated activation, such as "swiglu", has
    `gated = True`. It takes inputs of twice that width.
    """
    activation = parse_activation(text)
    if activation.unset:
        raise InputError(
            f"The formula {activation.definition} has no value for {listing(activation.unset)}. "
            f"Give values after a colon, as in '{completed(activation).argument}'."
        )
    return make_layer(activation, width)


def make_layer(activation: Activation, width: Any = None, inplace: bool = False) -> nn.Module:
    """Return a module for the user's own training loop, which calls this as `activation(width)`.

    `inplace` only saves memory, so it is ignored, even if it is passed in place of the width.
    """
    if not isinstance(width, Integral | None):
        raise InputError(
            f"The activation factory was given a {type(width).__name__}. It makes a layer, from "
            "nothing or from the width: act = activation(), and then act(x)."
        )
    units = None if width is None or isinstance(width, bool) else int(width)
    # A randomly initialised activation must not change the initial weights of later layers, which
    # are to be the same for every activation.
    with torch.random.fork_rng(devices=[]):
        return make_module(activation, units)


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
