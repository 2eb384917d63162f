"""Read the parameter values that follow the colon after a formula or a built-in name.

fts:-0.2                        a fixed value; the only parameter needs no name
swish:learn(1)                  trained from 1, with one value for each layer
a*x + b:a=2,b=learn_each(0)     several parameters; b has one value for each unit
"""

import re
from dataclasses import replace

from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.activations.formula import syntax
from fts_bench.activations.formula.notation import name_key
from fts_bench.core.activation import LEARNING_WORDS, Activation, Parameter
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import listing

_LEARNING_BY_WORD = {word: learning for learning, word in LEARNING_WORDS.items()}
_LEARN_CALL = re.compile(rf"(?P<word>{'|'.join(_LEARNING_BY_WORD)}) *\((?P<number>.*)\)")
_EXAMPLE_VALUE = "0.5"


def assigned(activation: Activation, text: str) -> Activation:
    """Return the activation with the values in `text`, which is what follows the colon.

    A parameter that the text leaves out keeps its default, if it is a built-in activation's.
    Otherwise it stays without a value, so that a sweep can vary it.
    """
    if not activation.parameters:
        with_parameter = [name for name, entry in CATALOGUE.items() if entry.parameters]
        raise InputError(
            f"{activation.family} has no parameter to set or sweep. Activations with one are "
            f"{', '.join(with_parameter)}, and formulas that use one, as in "
            "'x*sigmoid(beta*x):beta=2'."
        )

    names = [parameter.name for parameter in activation.parameters]
    indices = _indices_by_name(activation)
    values: dict[int, str] = {}  # by the parameter's index
    problems = []
    unmatched_values = []
    for item in text.split(","):
        name, _, value = (part.strip() for part in item.rpartition("="))
        index = indices.get(name_key(name))
        if index is not None and index not in values:
            values[index] = value
            continue
        unmatched_values.append(value)
        if index is not None:
            problems.append(f"is given {names[index]} twice")
        elif name:
            problems.append(f"has no parameter '{name}', only {listing(names)}")
        else:
            problems.append(f"has the parameters {listing(names)}, so each value needs a name")

    if problems:
        # Suggest a correction that hands the unmatched values to the free parameters, in order.
        free_indices = [index for index in range(len(names)) if index not in values]
        values.update(zip(free_indices, unmatched_values, strict=False))
        correction = completed(_with_values(activation, values))
        raise InputError(f"{activation.family} {problems[0]}. Write '{correction.argument}'.")
    return _with_values(activation, values)


def completed(activation: Activation, but: str = "") -> Activation:
    """Return the activation with an example value for each unset parameter, except `but`.

    Error messages use this to show a command that can be copied whole.
    """
    examples = {
        index: _EXAMPLE_VALUE
        for index, parameter in enumerate(activation.parameters)
        if parameter.value is None and parameter.name != but
    }
    return _with_values(activation, examples)


def finite_number(text: str) -> float | None:
    """Return the number in the text, or None if it is not a finite number in float32."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if abs(number) < syntax.MAX_NUMBER else None


def _indices_by_name(activation: Activation) -> dict[str, int]:
    """Return each parameter's index, under the `name_key` of every name that it goes by."""
    # A built-in's parameter has two names: Swish's is β in the literature, and t in its formula.
    shown_names = [parameter.name for parameter in activation.parameters]
    formula_names = syntax.parameters(activation.definition)
    indices = {}
    for names in (shown_names, formula_names):
        for index, name in enumerate(names):
            indices[name_key(name)] = index
    if len(shown_names) == 1:
        indices[""] = 0  # the only parameter needs no name
    return indices


def _with_values(activation: Activation, values: dict[int, str]) -> Activation:
    parameters = list(activation.parameters)
    for index in sorted(values):
        parameters[index] = _with_value(parameters[index], values[index], activation.family)
    all_are_set = all(parameter.value is not None for parameter in parameters)
    return replace(activation, parameters=tuple(parameters), pinned=all_are_set)


def _with_value(parameter: Parameter, text: str, family: str) -> Parameter:
    """Return the parameter set from `0.5`, `learn(0.5)` or `learn_each(0.5)`."""
    if call := _LEARN_CALL.fullmatch(text.lower()):
        number = finite_number(call["number"])
        learning = _LEARNING_BY_WORD[call["word"]]
    else:
        number = finite_number(text)
        learning = parameter.learning

    name = parameter.name
    if number is None:
        raise InputError(
            f"{family} needs a finite number for {name}, not '{text}'. Write {name}=0.5, "
            f"{name}=learn(0.5) or {name}=learn_each(0.5), with commas between parameters."
        )
    return Parameter(name, number + 0.0, learning)  # adding 0.0 turns -0.0 into 0.0
