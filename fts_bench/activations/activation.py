"""One row of a table: an activation as the user named it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from fts_bench import usercode
from fts_bench.activations import formula
from fts_bench.activations.catalogue import ALIASES, CATALOGUE, Entry
from fts_bench.activations.code import TORCH_LAYERS, WithValue, load_code
from fts_bench.activations.notation import SYNONYMS, misspelling_hint
from fts_bench.errors import InputError

ActivationLike = str | Callable[..., Any]
PASTED_SIGNS = str.maketrans(dict.fromkeys("−–—‐‑‒﹣－", "-") | dict.fromkeys("×·⋅∗", "*"))


@dataclass(frozen=True)
class Activation:
    family: str  # a catalogue name, a formula, `file.py:name` or the user's short name
    definition: ActivationLike | WithValue  # a formula, or the user's function or module
    parameter: float | None = None
    entry: Entry | None = None
    source: str = ""  # the text that named the definition; empty for a Python object
    pinned: bool = field(default=False, compare=False)  # its parameter was given, not a default

    @property
    def _shows_parameter(self) -> bool:
        usual = self.entry and self.entry.usual and self.parameter == self.entry.default
        return self.parameter is not None and not usual

    @property
    def name(self) -> str:
        """As in JSON and on the command line: `fts:-0.2`."""
        return f"{self.family}:{self.parameter:.12g}" if self._shows_parameter else self.family

    @property
    def symbol(self) -> str:
        return self.entry.symbol if self.entry else "t"

    @property
    def setting(self) -> str:
        """The parameter with the paper's two decimals, or more where it has more."""
        assert self.parameter is not None
        exact = round(self.parameter, 2) == self.parameter
        return format(self.parameter, ".2f" if exact else ".12g")

    @property
    def label(self) -> str:
        """As in the paper's tables: `FTS (T = -0.20)`."""
        label = self.entry.label if self.entry else self.family
        return f"{label} ({self.symbol} = {self.setting})" if self._shows_parameter else label

    @property
    def argument(self) -> str:
        """The text that gives this row again after `-a`. Empty if there is none."""
        if self.source in ("", self.family):
            return self.source and self.name
        return f"{self.family}={self.source}{self.name.removeprefix(self.family)}"

    @property
    def learnable(self) -> bool:
        """Whether training changes the formula's t."""
        return bool(self.entry and self.entry.learnable)

    @property
    def takes_parameter(self) -> bool:
        return isinstance(self.definition, str) and formula.has_parameter(self.definition)

    def at(self, parameter: float) -> "Activation":
        if not self.takes_parameter:
            raise InputError(
                f"{self.family} has no parameter to set or sweep. Activations with one are "
                f"{', '.join(name for name, entry in CATALOGUE.items() if entry.symbol)}, "
                "and formulas that use t."
            )
        # Adding 0.0 turns -0.0 into 0.0.
        return replace(self, parameter=parameter + 0.0, pinned=True)

    def renamed(self, name: str) -> "Activation":
        if name.lower() in CATALOGUE and name.lower() != self.source:
            name = f"my {name}"  # it must not pass for the built-in one
        return replace(self, family=name, entry=self.entry and replace(self.entry, label=name))


def parse_activation(given: ActivationLike, short_name: str | None = None) -> Activation:
    """Read a name, a formula or the name of code, each with optional `short=` and `:value`."""
    if callable(given):
        return Activation("", given).renamed(short_name or usercode.name_of(given))
    if not isinstance(given, str):
        raise InputError(f"An activation is a name, a formula or a callable, not {given!r}.")
    text = given.strip()
    if named := re.fullmatch(r"([^\W\d][\w .%&#+-]*?)\s*=(?!=)\s*(.*)", text, re.DOTALL):
        short_name, text = short_name or named[1], named[2]
    if named := re.fullmatch(r"([^\W\d]\w*)\(x\)\s*:?=(?!=)\s*(.*)", text, re.DOTALL):
        short_name, text = short_name or (named[1] if len(named[1]) > 1 else None), named[2]
    if code := _code(text):
        return Activation(text, code, source=text).renamed(short_name or text)
    body, colon, value = (part.strip() for part in text.translate(PASTED_SIGNS).partition(":"))
    activation = _builtin_or_formula(body, colon + value)
    if short_name:
        activation = activation.renamed(short_name)
    return activation.at(_number(value, given)) if colon else activation


def _code(text: str) -> Callable[..., Any] | WithValue | None:
    if code := load_code(text):
        return code
    name, _, value = text.rpartition(":")
    if not (code := load_code(name)):
        return None
    number = _number(value.translate(PASTED_SIGNS), text)
    return WithValue(
        code, int(number) if re.fullmatch(r"\W*\d+", value) and number.is_integer() else number
    )


def _builtin_or_formula(text: str, setting: str) -> Activation:
    word = re.sub("[- ]", "_", text.lower())
    word = ALIASES.get(word, word)
    if entry := CATALOGUE.get(word):
        return Activation(word, entry.formula, entry.default, entry, word)
    if formula.FUNCTIONS.get(SYNONYMS.get(word, word)) == 1:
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
    formula.parse(text, setting)
    text = " ".join(text.split())
    return Activation(text, text, source=text)


def _number(text: str, given: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 3e38:
        raise InputError(f"'{given}' needs a finite number after the colon, as in fts:-0.2.")
    return number
