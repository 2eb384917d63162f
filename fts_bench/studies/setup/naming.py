"""Tells repeated activations or models from different ones that happen to share a name."""

from collections.abc import Container

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture


def is_same(first: Activation | Architecture, second: Activation | Architecture) -> bool:
    """Whether the user gave the same activation, or the same model, twice."""
    # Each mention of file.py:name loads the file again, so only the text can show a repeat.
    if first.argument:
        return first.argument == second.argument
    return first == second


def unused_name(name: str, taken: Container[str]) -> str:
    """Return the first of `name`, `name #2`, `name #3` and so on that is not taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name} #{number}"
    return candidate
