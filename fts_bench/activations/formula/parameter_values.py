"""What follows a formula's colon: `0.5`, `learn(1)` or `a=2,b=learn_each(1)`."""

import math
import re
from dataclasses import replace

from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.activations.formula import syntax
from fts_bench.activations.formula.notation import name_key
from fts_bench.core.activation import LEARNING_WORDS, Activation, Parameter
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import listing

_LEARNING = {word: learning for learning, word in LEARNING_WORDS.items()}
_EXAMPLE = "0.5"


def assigned(row: Activation, text: str) -> Activation:
    """A parameter that the text leaves out keeps no value, for a sweep to vary."""
    if not row.parameters:
        raise InputError(
            f"{row.family} has no parameter to set or sweep. Activations with one are "
            f"{', '.join(name for name, entry in CATALOGUE.items() if entry.symbol)}, "
            "and formulas that use one, as in 'x*sigmoid(beta*x):beta=2'."
        )
    names = [each.name for each in row.parameters]
    # The catalogue's parameter has two names: the literature's, and its formula's.
    places = {
        name_key(name): place
        for spellings in (names, syntax.parameters(row.definition))
        for place, name in enumerate(spellings)
    } | ({"": 0} if len(names) == 1 else {})
    values: dict[int, str] = {}
    misplaced: list[str] = []
    problems: list[str] = []
    for item in text.split(","):
        name, _, value = (part.strip() for part in item.rpartition("="))
        place = places.get(name_key(name))
        if place is not None and place not in values:
            values[place] = value
            continue
        misplaced.append(value)
        if place is not None:
            problems.append(f"is given {names[place]} twice")
        elif name:
            problems.append(f"has no parameter '{name}', only {listing(names)}")
        else:
            problems.append(f"has the parameters {listing(names)}, so each value needs a name")
    if problems:
        left = [place for place in range(len(names)) if place not in values]
        guess = _with_values(row, values | dict(zip(left, misplaced, strict=False)))
        raise InputError(f"{row.family} {problems[0]}. Write '{completed(guess).argument}'.")
    return _with_values(row, values)


def completed(row: Activation, but: str = "") -> Activation:
    """With an example for each missing value, for a hint that can be copied whole."""
    missing = set(row.unset) - {but}
    return _with_values(
        row, {place: _EXAMPLE for place, each in enumerate(row.parameters) if each.name in missing}
    )


def finite_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    return number if abs(number) < 3e38 else None


def _with_values(row: Activation, values: dict[int, str]) -> Activation:
    parameters = tuple(
        _set_to(each, values[place], row) if place in values else each
        for place, each in enumerate(row.parameters)
    )
    pinned = all(each.value is not None for each in parameters)
    return replace(row, parameters=parameters, pinned=pinned)


def _set_to(parameter: Parameter, text: str, row: Activation) -> Parameter:
    call = re.fullmatch(rf"({'|'.join(_LEARNING)}) *\((.*)\)", text.lower())
    number = finite_number(call[2] if call else text)
    if number is None:
        name = parameter.name
        raise InputError(
            f"{row.family} needs a finite number for {name}, not '{text}'. Write {name}=0.5, "
            f"{name}=learn(0.5) or {name}=learn_each(0.5), with commas between parameters."
        )
    learning = _LEARNING[call[1]] if call else parameter.learning
    return Parameter(parameter.name, number + 0.0, learning)  # adding 0.0 turns -0.0 into 0.0
