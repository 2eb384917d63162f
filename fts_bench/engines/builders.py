"""Call the user's function that builds a network, with the arguments that it asks for."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import nn

from fts_bench.errors import InputError
from fts_bench.phrases import count
from fts_bench.spec import Model


def build_body(model: Model, factory: Callable[..., nn.Module], **offered: Any) -> nn.Module:
    assert model.build
    asked = inspect.signature(model.build).parameters
    given = {name: value for name, value in offered.items() if name in asked}
    first = next(iter(asked.values()), None)
    if "activation" in asked and not (first and first.kind is first.POSITIONAL_ONLY):
        body = model.build(activation=factory, **given)
    elif (
        not first or first.name in offered or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
    ):
        raise InputError(
            f"{model.name} takes no activation factory{_held(model.build, given)}. Give it a first "
            "argument, and call that for each activation layer."
        )
    else:
        try:
            body = model.build(factory, **given)
        except Exception as error:
            error.add_note(f"Its first argument, '{first.name}', is given the activation factory.")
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
