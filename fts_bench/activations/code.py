"""PyTorch code named in text: `file.py:name` or `torch.nn.CELU`, with an optional `:value`."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fts_bench import usercode
from fts_bench.errors import InputError, summary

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
    if usercode.is_reference(text):
        return usercode.load(text)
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
    try:
        call: Any = ast.parse(f"layer{named[3]}", mode="eval").body
        options = {option.arg: ast.literal_eval(option.value) for option in call.keywords}
        return code(*map(ast.literal_eval, call.args), **options)
    except Exception as error:
        raise InputError(
            f"Cannot make {text} ({summary(error)}). Give plain values, as in nn.CELU(alpha=0.5)."
        ) from error
