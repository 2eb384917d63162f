"""Make a new activation layer from the user's code, whatever form that code takes.

The code may be:

- a module, which is copied;
- a module's class, or a factory function, which is called to make the layer;
- a function of a tensor, or a `torch.autograd.Function`, which is wrapped in a module.

Besides the input tensor, it can be given two things: the layer's width, and the number that the
user wrote after a colon, as in `nn.CELU:0.5`.
"""

import copy
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from fts_bench.activations.code_references import WithValue
from fts_bench.util.errors import InputError

# The names of arguments that get the layer's width. Nothing but its name distinguishes
# `num_features` from, say, `slope`, which must never be given the width.
_WIDTH_NAME = re.compile(
    r"""
    ( (n|num|in|input|inp|out|hidden|embed) _? )?
    ( width|channels?|chs?|features?|dims?|units|neurons|planes|size|parameters )
    | c1 | d_model | n_embd | in(put)?_shape
    """,
    re.IGNORECASE | re.VERBOSE,
)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Function(nn.Module):
    """A module that computes `function(x, *values, **options)`."""

    # The names of this class and its attributes are hashed into the keys of stored runs.
    def __init__(self, function: Callable[..., Any], *values: float, **options: float) -> None:
        super().__init__()
        self.function = function
        self.values = values
        self.options = options

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.values, **self.options)


def layer_from(
    definition: Callable[..., Any] | WithValue, name: str, width: int | None
) -> nn.Module:
    """Return a new layer from the user's code. `name` is what error messages call the code."""
    # `values` holds the number after the colon, or is empty.
    if isinstance(definition, WithValue):
        code, values = definition.code, [definition.value]
    else:
        code, values = definition, []

    if isinstance(code, nn.Module):
        _require_none_left(values, name)
        return _as_module(_copy_module(code, name))
    if isinstance(code, type) and issubclass(code, torch.autograd.Function):
        return Function(code.apply, *values)

    is_class = isinstance(getattr(code, "func", code), type)  # `func` unwraps a functools.partial
    try:
        arguments = list(inspect.signature(code).parameters.values())
    except ValueError:
        # Compiled code such as torch.tanh has no signature, nor has a partial with bad arguments.
        return _as_module(code(*values)) if is_class else Function(code, *values)

    def call_as_factory() -> Any:
        return code(**_keywords(arguments, values, name, width, is_factory=True))

    if is_class or not arguments or _is_surely_width(arguments[0].name):
        return _as_module(call_as_factory())

    # It may be a factory or a function of a tensor, and only a call can tell. Called without a
    # tensor, a function of a tensor fails or returns something that is not a layer.
    with suppress(Exception):
        return _as_module(call_as_factory())
    if arguments[0].kind is inspect.Parameter.VAR_POSITIONAL:
        return Function(code, *values)
    return Function(code, **_keywords(arguments[1:], values, name, width=None, is_factory=False))


def has_gradient_hooks(module: nn.Module) -> bool:
    """Return whether any of the module's parameters has a hook on its gradient."""
    return any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters())


def _is_surely_width(argument_name: str) -> bool:
    # `features` is also a common name for an input tensor.
    return bool(_WIDTH_NAME.fullmatch(argument_name)) and argument_name != "features"


def _copy_module(module: nn.Module, name: str) -> nn.Module:
    if has_gradient_hooks(module):
        raise InputError(
            f"{name} is a finished module with a gradient hook, which its copies would lose. "
            "Give its class, or a function that makes it."
        )
    # Copying a TorchScript module clones its parameters. With autograd on, gradients of the clones
    # would flow back to the originals.
    with torch.no_grad():
        copied = copy.deepcopy(module)
    for new, original in zip(copied.parameters(), module.parameters(), strict=True):
        new.requires_grad = original.requires_grad
    return copied


def _as_module(layer: Any) -> nn.Module:
    if not callable(layer):
        raise TypeError(f"it made {type(layer).__name__}, not a layer")
    # A TorchScript module is wrapped too: it accepts no hooks, and its copies lose attributes.
    if isinstance(layer, nn.Module) and not isinstance(layer, torch.jit.ScriptModule):
        return layer
    return Function(layer)


def _keywords(
    arguments: Sequence[inspect.Parameter],
    values: list[float],
    name: str,
    width: int | None,
    is_factory: bool,
) -> dict[str, Any]:
    """Choose the keyword arguments for a call of the user's code.

    A factory's required width argument gets the width. The first other argument gets the number in
    `values`, if there is one. Required arguments come first.
    """
    named = [argument for argument in arguments if argument.kind not in _VARIADIC]
    required = [argument for argument in named if argument.default is argument.empty]
    optional = [argument for argument in named if argument.default is not argument.empty]

    keywords: dict[str, Any] = {}
    unused_values = list(values)
    for argument in required + optional:
        is_required = argument.default is argument.empty
        if is_factory and _WIDTH_NAME.fullmatch(argument.name):
            if not is_required:
                continue
            if width is None:
                raise InputError(
                    f"{name} needs its layer's width, as '{argument.name}'. In your network, "
                    "pass that to the factory, as in activation(64)."
                )
            keywords[argument.name] = width
        elif unused_values and argument.name != "inplace":
            value = unused_values.pop()
            keywords[argument.name] = float(value) if isinstance(argument.default, float) else value
        elif is_required:
            raise _missing_argument(name, argument.name, is_factory)
    _require_none_left(unused_values, name)
    return keywords


def _missing_argument(name: str, argument_name: str, is_factory: bool) -> InputError:
    is_torch_layer = re.match(r"(torch\.)?nn\.[A-Z]", name)
    if is_torch_layer:
        advice = "Give its arguments in brackets, as in 'nn.Threshold(0.1, 0)'."
    else:
        advice = "Give it a default, or one number after a colon."
        if is_factory:
            advice += " To get the layer's width, call it width."
    return InputError(f"{name} needs a value for '{argument_name}'. {advice}")


def _require_none_left(unused_values: list[float], name: str) -> None:
    if unused_values:
        raise InputError(
            f"{name} has no argument that could take {unused_values[0]:g}. Leave that out."
        )
