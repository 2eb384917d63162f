"""An activation's formula and parameters, as a reader is shown them."""

import re

from fts_bench.core.activation import Activation, Learning

_LEARNED: dict[Learning, str] = {
    "fixed": "",
    "layer": ", learned",
    "unit": ", learned for each unit",
}


def formula_as_written(activation: Activation) -> str:
    """Return the formula, in which a built-in activation's sole parameter is called t."""
    if activation.entry and activation.entry.explained:
        formula = activation.entry.explained
    else:
        formula = activation.definition if activation.is_formula else "your PyTorch code"
    return f"gated({formula})" if activation.gated else formula


def formula_of(activation: Activation) -> str:
    """Return the formula, with a built-in activation's t replaced by its usual symbol, as β."""
    formula = formula_as_written(activation)
    if activation.entry and len(activation.parameters) == 1:
        return re.sub(r"\bt\b", activation.parameters[0].name, formula)
    return formula


def parameters_of(activation: Activation) -> str:
    """Return a phrase such as "a = 2; b = 1, learned"."""
    return "; ".join(
        f"{parameter.name} = {parameter.value:g}{_LEARNED[parameter.learning]}"
        for parameter in activation.parameters
    )
