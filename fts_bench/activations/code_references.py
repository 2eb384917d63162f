"""Load the PyTorch code that the text after `-a` names.

The text can take these forms:

    acts.py:mish                  a function, class or module in the user's file
    acts.py:mish(beta=2)          the same, with arguments
    torch.tanh, F.gelu, nn.CELU   something in PyTorch
    nn.CELU(alpha=0.5)            a PyTorch layer, with arguments
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from fts_bench.util import loading
from fts_bench.util.arguments import parse_arguments, split_arguments
from fts_bench.util.errors import InputError, summary

_EXAMPLE = "nn.CELU(alpha=0.5)"
_TORCH_NAME = re.compile(
    r"""
    (?P<prefix> torch | nn | F ) \.
    (?P<path> (?:\w+\.)* \w+ )
    (?P<arguments> \( [^()]* \) )?
    """,
    re.VERBOSE,
)
# The attributes that lead from the `torch` package to each prefix.
_PREFIX_PATHS = {"torch": [], "nn": ["nn"], "F": ["nn", "functional"]}


@dataclass(frozen=True)
class WithValue:
    """Code together with the number after its colon, as in `nn.CELU:0.5`.

    The number is passed as the first argument that is neither the input nor the layer's width.
    """

    code: Callable[..., Any]
    value: float


def load_code(text: str) -> Callable[..., Any] | None:
    """Return the code that the text names, or None if it names none and may be a formula."""
    if loading.is_reference(text):
        return loading.load(text)
    reference, arguments = split_arguments(text)
    if arguments:
        return _load_with_arguments(text, reference, arguments)
    if match := _TORCH_NAME.fullmatch(text):
        arguments = match["arguments"] or ""
        if re.search(r"\bx\b", arguments):  # torch.tanh(x) is a formula
            return None
        path = _PREFIX_PATHS[match["prefix"]] + match["path"].split(".")
        return _load_from_torch(text, path, arguments)
    return None


def _load_with_arguments(text: str, reference: str, arguments: str) -> Callable[..., Any]:
    code = loading.load(reference)
    positional, keywords = parse_arguments(text, arguments, _EXAMPLE)
    # A function's first positional argument must stay free for the input tensor.
    if positional and not isinstance(code, type):
        raise InputError(f"Name each argument in {text}, as in {reference}(beta=2).")
    return partial(code, *positional, **keywords)


def _load_from_torch(text: str, path: list[str], arguments: str) -> Callable[..., Any]:
    import torch

    code: Any = torch
    for attribute in path:
        code = getattr(code, attribute, None)
    if not callable(code):
        name = text.removesuffix(arguments)
        raise InputError(f"PyTorch has no {name}. Check its spelling and letter case.")
    if not arguments:
        return code

    is_layer_class = isinstance(code, type) and issubclass(code, torch.nn.Module)
    if not is_layer_class:
        raise InputError(f"{text} is not a layer. Give a function's name without brackets.")
    positional, keywords = parse_arguments(text, arguments, _EXAMPLE)
    try:
        return code(*positional, **keywords)
    except Exception as error:
        raise InputError(f"Cannot make {text} ({summary(error)}).") from error
