"""Reads the plain arguments in `file.py:Name(width=32)`, without running any code."""

import ast
import re
from typing import Any

from fts_bench.util.errors import InputError

_FILE_WITH_ARGUMENTS = re.compile(r"(?P<reference>.*?\.py:[\w.]+)(?P<arguments>\(.*\))")


def split_arguments(text: str) -> tuple[str, str]:
    """Return `file.py:Name` and `(width=32)`. Any other text is returned whole, with ""."""
    if match := _FILE_WITH_ARGUMENTS.fullmatch(text):
        return match["reference"], match["arguments"]
    return text, ""


def parse_arguments(text: str, arguments: str, example: str) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and keyword values in "(0.1, inplace=True)".

    An error quotes the whole `text`, and gives the `example` as a remedy.
    """
    try:
        call: Any = ast.parse(f"layer{arguments}", mode="eval").body
        positional = [ast.literal_eval(argument) for argument in call.args]
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        is_plain = isinstance(call.func, ast.Name) and None not in keywords  # None is **{...}
    except (SyntaxError, ValueError, TypeError, AttributeError):
        is_plain = False
    if not is_plain:
        raise InputError(
            f"Cannot read the arguments of {text}. Give plain values, as in {example}."
        )
    return positional, keywords
