"""PyTorch code named in text: `file.py:name` or `torch.nn.CELU`, with optional arguments."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from fts_bench.util import loading
from fts_bench.util.errors import InputError, summary

_LAYERS = """CELU Hardshrink Hardsigmoid Hardtanh LogSigmoid RReLU Softshrink Softsign Tanhshrink
Threshold"""
# So that a hint can give the exact name, without importing torch.
TORCH_LAYERS = {name.lower(): f"torch.nn.{name}" for name in _LAYERS.split()}
_PREFIXES = {"torch": "", "nn": "nn.", "F": "nn.functional."}
_IN_TORCH = re.compile(r"(torch|nn|F)\.((?:\w+\.)*(?:\w+|[A-Z]\w*(?=\()))(\([^()]*\))?")


@dataclass(frozen=True)
class WithValue:
    """Code, and the number that the user gave for its first free argument."""

    code: Callable[..., Any]
    value: float


def load_code(text: str) -> Callable[..., Any] | None:
    """None if the text names no code, and so may be a formula."""
    if loading.is_reference(text):
        return loading.load(text)
    if (called := re.fullmatch(r"(.*?\.py:[\w.]+)(\(.*\))", text)) is not None:
        written = loading.load(called[1])
        values, options = _plain_arguments(text, called[2])
        if values and not isinstance(written, type):  # the first would take the input's place
            raise InputError(f"Name each argument in {text}, as in {called[1]}(beta=2).")
        return partial(written, *values, **options)
    named = _IN_TORCH.fullmatch(text)
    if not named or (named[3] and re.search(r"\bx\b", named[3])):
        return None
    import torch

    path = (_PREFIXES[named[1]] + named[2]).split(".")
    code: Any = torch
    for name in path:
        code = getattr(code, name, None)
    if not callable(code):
        raise InputError(f"PyTorch has no {text.partition('(')[0]}. Check its letter case.")
    if not named[3]:
        return code
    if not (isinstance(code, type) and issubclass(code, torch.nn.Module)):
        raise InputError(f"{text} is no layer. Give a function's name without brackets.")
    values, options = _plain_arguments(text, named[3])
    try:
        return code(*values, **options)
    except Exception as error:
        raise InputError(f"Cannot make {text} ({summary(error)}).") from error


def _plain_arguments(text: str, brackets: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        call: Any = ast.parse(f"layer{brackets}", mode="eval").body
        options = {option.arg: ast.literal_eval(option.value) for option in call.keywords}
        return [ast.literal_eval(value) for value in call.args], options
    except (SyntaxError, ValueError, TypeError, AttributeError):
        raise InputError(
            f"Cannot read the arguments of {text}. Give plain values, as in nn.CELU(alpha=0.5)."
        ) from None
