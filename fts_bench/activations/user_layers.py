"""From whatever the user wrote, a function, a class, a factory or a module, to one fresh layer."""

import copy
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn

from fts_bench.activations.code_references import WithValue
from fts_bench.util.errors import InputError

# Only the name tells a width from a slope, and a slope must never be given the width.
_WIDTH = re.compile(
    r"((n|num|in|input|inp|out|hidden|embed)_?)?"
    r"(width|channels?|chs?|features?|dims?|units|neurons|planes|size|parameters)"
    r"|c1|d_model|n_embd|in(put)?_shape",
    re.IGNORECASE,
)


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any], *values: float, **options: float) -> None:
        super().__init__()
        self.function, self.values, self.options = function, values, options

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.values, **self.options)


def layer_from(
    definition: Callable[..., Any] | WithValue, name: str, width: int | None
) -> nn.Module:
    code, values = (
        (definition.code, [definition.value])
        if isinstance(definition, WithValue)
        else (definition, [])
    )
    if isinstance(code, nn.Module):
        _arguments([], values, name, width)
        if has_gradient_hooks(code):
            raise InputError(
                f"{name} is a finished module with a gradient hook, which its copies would lose. "
                "Give its class, or a function that makes it."
            )
        return _as_layer(_copy_of(code))
    if isinstance(code, type) and issubclass(code, torch.autograd.Function):
        return Function(code.apply, *values)
    inner = getattr(code, "func", code)  # of a functools.partial
    try:
        asked = list(inspect.signature(code).parameters.values())
    except ValueError:  # compiled code, such as torch.tanh, or arguments that a call will refuse
        return _as_layer(code(*values)) if isinstance(inner, type) else Function(code, *values)
    if isinstance(inner, type) or not asked:
        return _as_layer(code(**_arguments(asked, values, name, width)))
    # Only a call tells a factory from a function of a tensor, which fails or gives no layer.
    with suppress(Exception):
        if callable(made := code(**_arguments(asked, values, name, width))):
            return _as_layer(made)
    if _WIDTH.fullmatch(asked[0].name) and asked[0].name != "features":
        return _as_layer(code(**_arguments(asked, values, name, width)))  # to show why it failed
    if asked[0].kind is Parameter.VAR_POSITIONAL:
        return Function(code, *values)
    return Function(code, **_arguments(asked[1:], values, name, None, sized=False))


def has_gradient_hooks(module: nn.Module) -> bool:
    return any(p._backward_hooks or p._post_accumulate_grad_hooks for p in module.parameters())


def _copy_of(module: nn.Module) -> nn.Module:
    # A scripted module clones its parameters, which would otherwise stay tied to the originals.
    with torch.no_grad():
        twin = copy.deepcopy(module)
    for ours, theirs in zip(twin.parameters(), module.parameters(), strict=True):
        ours.requires_grad = theirs.requires_grad
    return twin


def _as_layer(made: Any) -> nn.Module:
    if not callable(made):
        raise TypeError(f"it made {type(made).__name__}, not a layer")
    # A scripted module takes no hooks, and its copies lose their attributes.
    plain = isinstance(made, nn.Module) and not isinstance(made, torch.jit.ScriptModule)
    return made if plain else Function(made)


def _arguments(
    asked: list[Parameter], values: list[float], name: str, width: int | None, sized: bool = True
) -> dict[str, Any]:
    """The width for an argument that requires it, and the user's value for the first other one."""
    given: dict[str, Any] = {}
    left = list(values)
    named = [p for p in asked if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    for argument in sorted(named, key=lambda p: p.default is not p.empty):
        required = argument.default is argument.empty
        if sized and _WIDTH.fullmatch(argument.name):
            if required and width is None:
                raise InputError(
                    f"{name} needs its layer's width, as '{argument.name}'. In your network, "
                    "pass that to the factory, as in activation(64)."
                )
            given |= {argument.name: width} if required else {}
        elif left and argument.name != "inplace":
            value = left.pop()
            given[argument.name] = float(value) if isinstance(argument.default, float) else value
        elif required:
            advice = (
                "Give its arguments in brackets, as in 'nn.Threshold(0.1, 0)'."
                if re.match(r"(torch\.)?nn\.[A-Z]", name)
                else "Give it a default, or one number after a colon."
                + " To get the layer's width, call it width." * sized
            )
            raise InputError(f"{name} needs a value for '{argument.name}'. {advice}")
    if left:
        raise InputError(f"{name} has no argument that could take {left[0]:g}. Leave that out.")
    return given
