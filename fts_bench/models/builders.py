"""Call the user's function that builds a network, with the arguments that it asks for."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import nn

from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

# Each thing that a builder may ask for, with the names that people give it.
_NAMES = {
    "activation": r"(act|activation|nonlinearity)(_?(layer|fn|func|function|cls|class|factory))?",
    "shape": r"((in|input)_)?shape",
    "classes": r"((n|num|nb)_?)?classes",
    "dropout": r"dropout",
}


def call_builder(
    title: str,
    build: Callable[..., Any],
    factory: Callable[..., nn.Module],
    offered: dict[str, Any],
) -> nn.Module:
    asked = inspect.signature(build).parameters
    roles = {name: role for name in asked for role in _NAMES if re.fullmatch(_NAMES[role], name)}
    given = {name: offered[role] for name, role in roles.items() if role in offered}
    named = [name for name in roles if name not in given]
    taker = asked.get("activation") or next(map(asked.get, named or asked), None)
    if (
        not taker
        or taker.name in given
        or (not named and taker.kind in (taker.KEYWORD_ONLY, taker.VAR_KEYWORD))
    ):
        raise InputError(
            f"{title} takes no activation factory{_held(build, given)}. Give it a first "
            "argument, and call that for each activation layer."
        )
    called = False

    def watched(*arguments: Any, **options: Any) -> nn.Module:
        nonlocal called
        called = True
        return factory(*arguments, **options)

    try:
        if taker.kind in (taker.POSITIONAL_ONLY, taker.VAR_POSITIONAL):
            body = build(watched, **given)
        else:
            body = build(**given, **{taker.name: watched})
    except Exception as error:
        if not called:
            error.add_note(
                f"Its argument '{taker.name}' is given the activation factory, and {taker.name}() "
                "makes a layer. Only shape, classes and dropout are passed besides."
            )
        raise
    if not isinstance(body, nn.Module):
        raise TypeError(f"it returned {type(body).__name__}, not a torch.nn.Module")
    return body


def _held(build: Callable[..., Any], given: dict[str, Any]) -> str:
    with suppress(Exception):
        held = sum(
            type(module).__module__ == nn.ReLU.__module__
            and not isinstance(module, nn.MultiheadAttention | nn.Softmax | nn.LogSoftmax)
            for module in build(**given).modules()
        )
        if held:
            return f", so no row would replace its {count(held, 'activation layer')}"
        return ", and holds no activation layer of torch.nn"
    return ""
