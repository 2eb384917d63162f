"""Works out what to pass to a user's builder, going by the names of its arguments.

A *builder* is a function or class that returns an `nn.Module`. It may ask for the activation
*factory*, which it calls to make each activation layer, and for facts about the data.
"""

import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any

from fts_bench.util.errors import InputError

# Each thing that a builder may ask for, with the names that people give it.
_NAMES = {
    "activation": r"(act|activation|nonlinearity)(_?(layer|fn|func|function|cls|class|factory))?",
    "shape": r"((in|input)_)?shape",
    "classes": r"((n|num|nb)_?)?(classes|outputs|vocab|tokens?)|vocab(ulary)?(_size)?",
    "context": r"context(_(length|len|size))?|block_size|(max_)?seq_len",
    "dropout": r"dropout",
}
# Where the value for each of them comes from.
_SUPPLIERS = {
    "activation": "-a",
    "shape": "the data",
    "classes": "the data",
    "context": "--context",
    "dropout": "--dropout",
}


def with_arguments(
    build: Callable[..., Any], keywords: dict[str, Any], name: str
) -> Callable[..., Any]:
    """Return the builder with the user's arguments filled in. Errors call it by `name`."""
    roles = roles_of(build)
    for keyword in keywords:
        if keyword in roles:
            raise InputError(
                f"{name} gets its argument '{keyword}' from {_SUPPLIERS[roles[keyword]]}. Leave it "
                "out of the brackets."
            )
    try:
        signature(build).bind_partial(**keywords)
    except TypeError as error:
        settings = [argument for argument in signature(build).parameters if argument not in roles]
        raise InputError(
            f"Cannot call {name} ({error}). The arguments that you can set are: "
            f"{', '.join(settings) or 'none'}."
        ) from None
    return partial(build, **keywords)


def without_arguments(build: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function or class itself, if the builder is a `functools.partial` of one."""
    return build.func if isinstance(build, partial) else build


def roles_of(build: Callable[..., Any]) -> dict[str, str]:
    """Map the name of each argument that we can supply to its role, a key of `_NAMES`."""
    roles = {}
    for name in signature(build).parameters:
        for role, pattern in _NAMES.items():
            if re.fullmatch(pattern, name):
                roles[name] = role
    # torchvision's builders take it among their **kwargs.
    if getattr(without_arguments(build), "__module__", "").startswith("torchvision.models."):
        roles.setdefault("num_classes", "classes")
    return roles


def factory_argument(build: Callable[..., Any]) -> Parameter | None:
    """Return the argument that takes the activation factory, or None.

    It is the one that is named so, or else the first, unless its default shows it to be a setting.
    """
    asked, roles = signature(build).parameters, roles_of(build)
    named = [name for name, role in roles.items() if role == "activation"]
    if named:
        return asked.get("activation") or asked[named[0]]
    first = next(iter(asked.values()), None)
    if not first or first.name in roles or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return None
    is_class = isinstance(without_arguments(build), type)
    if first.kind is first.VAR_POSITIONAL and is_class:  # nn.Module's own __init__
        return None
    # A default such as nn.ReLU suggests a factory, unless the name says that it makes other layers.
    is_block = first.name in ("block", "norm", "norm_layer")
    if first.default is first.empty or (callable(first.default) and not is_block):
        return first
    return None
