"""An activation's formula and parameters, as a reader is shown them."""

import re

from fts_bench.core.activation import Activation, Learning

_LEARNED: dict[Learning, str] = {
    "fixed": "",
    "layer": ", learned",
    "unit": ", learned for each unit",
}


def formula_as_written(activation: Activation) -> str:
    """In the catalogue, its parameter is t."""
    if activation.entry and activation.entry.explained:
        return activation.entry.explained
    return activation.definition if activation.is_formula else "your PyTorch code"


def formula_of(activation: Activation) -> str:
    """With the catalogue's t as the literature calls it."""
    formula = formula_as_written(activation)
    return re.sub(r"\bt\b", activation.entry.symbol, formula) if activation.entry else formula


def parameters_of(activation: Activation) -> str:
    return "; ".join(
        f"{each.name} = {each.value:g}{_LEARNED[each.learning]}" for each in activation.parameters
    )
