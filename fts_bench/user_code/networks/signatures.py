"""What the user's function that builds a network asks for, going by its arguments' names."""

import re
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

# Each thing that a builder may ask for, with the names that people give it.
_NAMES = {
    "activation": r"(act|activation|nonlinearity)(_?(layer|fn|func|function|cls|class|factory))?",
    "shape": r"((in|input)_)?shape",
    "classes": r"((n|num|nb)_?)?(classes|outputs|vocab|tokens?)|vocab(ulary)?(_size)?",
    "context": r"context(_(length|len|size))?|block_size|(max_)?seq_len",
    "dropout": r"dropout",
}


def roles_of(build: Callable[..., Any]) -> dict[str, str]:
    """For each argument that we can supply, what it asks for."""
    asked = signature(build).parameters
    roles = {name: role for name in asked for role in _NAMES if re.fullmatch(_NAMES[role], name)}
    # torchvision's builders take it among their **kwargs.
    if getattr(build, "__module__", "").startswith("torchvision.models."):
        roles.setdefault("num_classes", "classes")
    return roles


def factory_argument(build: Callable[..., Any]) -> Parameter | None:
    """The argument that takes the activation factory, if there is one.

    It is the one that is named so, or else the first, unless its default shows it to be a setting.
    """
    asked, roles = signature(build).parameters, roles_of(build)
    named = [name for name, role in roles.items() if role == "activation"]
    if named:
        return asked.get("activation") or asked[named[0]]
    first = next(iter(asked.values()), None)
    if not first or first.name in roles or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return None
    if first.kind is first.VAR_POSITIONAL and isinstance(build, type):  # nn.Module's own __init__
        return None
    is_block = first.name in ("block", "norm", "norm_layer")
    if first.default is first.empty or (callable(first.default) and not is_block):
        return first
    return None
