"""Turn the value of `-a`, or of `activation=` in Python, into an `Activation`.

Text has the form `[short_name=]definition[:values]`. For example:

    fts:-0.2                         a built-in activation, with its parameter's value
    mine=x*sigmoid(b*x):b=learn(1)   a formula with a short name and a learned parameter
    f(x) = x*tanh(x)                 a formula as a paper prints it
    acts.py:mish, nn.CELU:0.5        the user's code, or PyTorch's
    gated(mish), swiglu              any of these in a gated feed-forward block

In Python, the value may also be a function, a module or a module's class.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fts_bench.activations.catalogue import ALIAS_LABELS, ALIASES, CATALOGUE, NAMED_GATED
from fts_bench.activations.code_references import WithValue, load_code
from fts_bench.activations.formula import syntax
from fts_bench.activations.formula.notation import SYNONYMS
from fts_bench.activations.formula.parameter_values import assigned, finite_number
from fts_bench.activations.formula.typos import misspelling_hint
from fts_bench.activations.gated import gated, inside_gated, under_own_name
from fts_bench.core.activation import Activation, Parameter
from fts_bench.util import loading
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import PASTED_SIGNS

ActivationLike = str | Callable[..., Any]

# "name=rest" and "name(x) = rest". A name starts with a letter, and == is a comparison.
_SHORT_NAME = re.compile(r"(?P<name>[^\W\d][\w .%&#+-]*?)\s*=(?!=)\s*(?P<rest>.*)", re.DOTALL)
# The gated form of an activation that has a short name is written "gated(name)=gated(rest)".
_GATED_SHORT_NAME = re.compile(r"(?P<name>gated\([\w .%&#+-]+\))=(?P<rest>gated\(.*)", re.DOTALL)
_EQUATION = re.compile(r"(?P<name>[^\W\d]\w*)\(x\)\s*:?=(?!=)\s*(?P<rest>.*)", re.DOTALL)

# Activations in torch.nn that are not built in here. An error can name one without importing torch.
_TORCH_LAYERS = (
    "CELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardtanh",
    "LogSigmoid",
    "RReLU",
    "Softshrink",
    "Softsign",
    "Tanhshrink",
    "Threshold",
)


def parse_activation(
    value: ActivationLike, short_name: str | None = None, listed: Sequence[Activation] = ()
) -> Activation:
    """Return the activation that a value stands for. `short_name` overrides one in the text.

    In `gated(NAME)`, the name may be the short name of one of the `listed` activations.
    """
    if callable(value):
        return renamed(
            Activation(family="", definition=value), short_name or loading.name_of(value)
        )
    if not isinstance(value, str):
        raise InputError(f"An activation is a name, a formula or a callable, not {value!r}.")

    name_in_text, text = _split_short_name(value.strip())
    short_name = short_name or name_in_text
    if inside := inside_gated(text):
        activation = gated(_with_short_name(inside, listed) or parse_activation(inside))
        return renamed(activation, short_name) if short_name else activation
    if code := _load_code_with_value(text):
        return renamed(Activation(text, code, source=text), short_name or text)

    # Text pasted from a paper may have typographic signs, such as − for -.
    definition, colon, values = text.translate(PASTED_SIGNS).partition(":")
    activation = _builtin_or_formula(definition.strip())
    if short_name:
        activation = renamed(activation, short_name)
    if colon:
        activation = assigned(activation, values.strip())
    return activation


def renamed(activation: Activation, name: str) -> Activation:
    """Return the activation under another name, which reports also show."""
    is_built_in_name = name.lower() in CATALOGUE or name.lower() in NAMED_GATED
    if is_built_in_name and name.lower() != activation.source:
        name = f"my {name}"  # so that nobody mistakes it for the built-in activation
    entry = replace(activation.entry, label=name) if activation.entry else None
    return replace(activation, family=name, entry=entry)


def _with_short_name(name: str, activations: Sequence[Activation]) -> Activation | None:
    for activation in activations:
        if activation.family == name and activation.source != name:
            return activation
    return None


def _split_short_name(text: str) -> tuple[str | None, str]:
    """Return the name before an equals sign, if there is one, and the rest of the text."""
    name = None
    if match := _SHORT_NAME.fullmatch(text) or _GATED_SHORT_NAME.fullmatch(text):
        name, text = match["name"], match["rest"]
    if match := _EQUATION.fullmatch(text):
        text = match["rest"]
        if name is None and len(match["name"]) > 1:  # the f in f(x) is only a placeholder
            name = match["name"]
    return name, text


def _load_code_with_value(text: str) -> Callable[..., Any] | WithValue | None:
    """Load the code that the text names, with any `:number` after it. None if it names no code."""
    if code := load_code(text):
        return code
    reference, _, value = text.rpartition(":")
    code = load_code(reference)
    if not code:
        return None

    number = finite_number(value.translate(PASTED_SIGNS))
    if number is None:
        raise InputError(f"'{text}' needs a finite number after the colon, as in fts:-0.2.")
    # The argument may be a count, so pass "3" as an int. "3.0" stays a float.
    typed_as_integer = re.fullmatch(r"\W*\d+", value) and number.is_integer()
    return WithValue(code, int(number) if typed_as_integer else number)


def _builtin_or_formula(text: str) -> Activation:
    typed_name = re.sub("[- ]", "_", text.lower())
    name = ALIASES.get(typed_name, typed_name)

    if entry := CATALOGUE.get(name):
        entry = replace(entry, label=ALIAS_LABELS.get(typed_name, entry.label))
        return Activation(name, entry.formula, entry.parameters, entry, source=name)

    if name in NAMED_GATED:
        _, function = NAMED_GATED[name]
        return under_own_name(gated(_builtin_or_formula(function)), name)

    # The bare name of a formula's function stands for a call: softsign is softsign(x).
    if syntax.FUNCTIONS.get(SYNONYMS.get(name, name)) == 1:
        return Activation(name, f"{name}(x)", source=name)

    is_word = not name or re.fullmatch(r"[a-z][a-z0-9_]*", name)
    mentions_x = "x" in name.split("_")  # the formula "x - a" has become x___a
    if is_word and not mentions_x:
        raise InputError(
            f"Unknown activation '{text}'.{_hint_for_unknown_name(name)} "
            "`fts-bench activations` lists the names. A formula in x or file.py:name works too."
        )

    formula = " ".join(text.split())
    parameters = tuple(Parameter(name) for name in syntax.parameters(formula))
    return Activation(formula, formula, parameters, source=formula)


def _hint_for_unknown_name(name: str) -> str:
    """Return a sentence with a leading space, or an empty string."""
    for layer in _TORCH_LAYERS:
        if layer.lower() == name.replace("_", ""):
            return f" PyTorch's is 'torch.nn.{layer}'."
    return misspelling_hint(name, [*CATALOGUE, *NAMED_GATED, *ALIASES])
