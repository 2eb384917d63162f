"""From what the user typed or passed to an `Activation`."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fts_bench.activations.catalogue import ALIASES, CATALOGUE
from fts_bench.activations.code_references import TORCH_LAYERS, WithValue, load_code
from fts_bench.activations.formula import syntax
from fts_bench.activations.formula.notation import SYNONYMS, misspelling_hint
from fts_bench.activations.formula.parameter_values import assigned, finite_number
from fts_bench.core.activation import Activation, Parameter
from fts_bench.util import loading
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import PASTED_SIGNS

ActivationLike = str | Callable[..., Any]
# An alias shows as it was typed, where that is not the catalogue's label.
_LABELS = {"silu": "SiLU", "leaky_relu": "Leaky ReLU", "leakyrelu": "LeakyReLU"}


def parse_activation(given: ActivationLike, short_name: str | None = None) -> Activation:
    """Read a name, a formula or the name of code, each with optional `short=` and `:values`."""
    if callable(given):
        return renamed(Activation("", given), short_name or loading.name_of(given))
    if not isinstance(given, str):
        raise InputError(f"An activation is a name, a formula or a callable, not {given!r}.")
    text = given.strip()
    if named := re.fullmatch(r"([^\W\d][\w .%&#+-]*?)\s*=(?!=)\s*(.*)", text, re.DOTALL):
        short_name, text = short_name or named[1], named[2]
    if named := re.fullmatch(r"([^\W\d]\w*)\(x\)\s*:?=(?!=)\s*(.*)", text, re.DOTALL):
        short_name, text = short_name or (named[1] if len(named[1]) > 1 else None), named[2]
    if code := _code(text):
        return renamed(Activation(text, code, source=text), short_name or text)
    body, colon, values = (part.strip() for part in text.translate(PASTED_SIGNS).partition(":"))
    activation = _builtin_or_formula(body)
    if short_name:
        activation = renamed(activation, short_name)
    return assigned(activation, values) if colon else activation


def renamed(row: Activation, name: str) -> Activation:
    if name.lower() in CATALOGUE and name.lower() != row.source:
        name = f"my {name}"  # it must not pass for the built-in one
    return replace(row, family=name, entry=row.entry and replace(row.entry, label=name))


def _code(text: str) -> Callable[..., Any] | WithValue | None:
    if code := load_code(text):
        return code
    name, _, value = text.rpartition(":")
    if not (code := load_code(name)):
        return None
    if (number := finite_number(value.translate(PASTED_SIGNS))) is None:
        raise InputError(f"'{text}' needs a finite number after the colon, as in fts:-0.2.")
    return WithValue(
        code, int(number) if re.fullmatch(r"\W*\d+", value) and number.is_integer() else number
    )


def _builtin_or_formula(text: str) -> Activation:
    typed = re.sub("[- ]", "_", text.lower())
    word = ALIASES.get(typed, typed)
    if entry := CATALOGUE.get(word):
        entry = replace(entry, label=_LABELS.get(typed, entry.label))
        return Activation(word, entry.formula, entry.parameters, entry, word)
    if syntax.FUNCTIONS.get(SYNONYMS.get(word, word)) == 1:
        return Activation(word, f"{word}(x)", source=word)
    if re.fullmatch(r"([a-z][a-z0-9_]*)?", word) and "x" not in word.split("_"):
        layer = TORCH_LAYERS.get(word.replace("_", ""))
        hint = (
            f" PyTorch's is '{layer}'." if layer else misspelling_hint(word, [*CATALOGUE, *ALIASES])
        )
        raise InputError(
            f"Unknown activation '{text}'.{hint} "
            "`fts-bench activations` lists the names; a formula in x or file.py:name works too."
        )
    text = " ".join(text.split())
    return Activation(text, text, tuple(map(Parameter, syntax.parameters(text))), source=text)
