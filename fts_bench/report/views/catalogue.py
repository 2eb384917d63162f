"""The result of `activations`: formulas, sources and shapes."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from fts_bench.activations.formula import CONSTANTS, FUNCTIONS
from fts_bench.core.activation import Activation, Learning
from fts_bench.report.blocks import Block, Table
from fts_bench.report.origin import Origin
from fts_bench.report.page import Section
from fts_bench.report.views.result import Result
from fts_bench.util.errors import InputError, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fts_bench.report.plots import Line

_LEARNED: dict[Learning, str] = {
    "fixed": "",
    "layer": ", learned",
    "unit": ", learned for each unit",
}


class CatalogueResult(Result):
    origin: Origin = Origin()

    def __init__(self, activations: Sequence[Activation]) -> None:
        self.activations = activations

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": row.name,
                "formula": _formula(row),
                "t": row.parameter if len(row.parameters) == 1 else None,
                "learnable": set(row.learning) != {"fixed"},
                "source": _source(row),
                "parameters": _parameters(row),
            }
            for row in self.activations
        ]

    def blocks(self) -> list[Block]:
        rows = [
            [row.name, _with_symbol(row), _parameters(row), _source(row)]
            for row in self.activations
        ]
        header = ["Name", "Formula", "Parameters", "Source"]
        return [
            Table("Activations", header, rows, prose=(0, 1, 2, 3)),
            "name:value sets the parameter, as in fts:-0.1. swish:learn(1) trains it for each "
            "layer, and swish:learn_each(1) for each unit. Your own formula may use x, named "
            "parameters as in 'a*x*sigmoid(b*x):a=2,b=learn(1)', numbers, "
            f"{', '.join(CONSTANTS)}, + - * / **, comparisons and these functions: "
            f"{', '.join(sorted(FUNCTIONS))}.",
        ]

    def for_print(self) -> list[Block]:
        return self.blocks()[:1]

    def sections(self) -> list[Section]:
        return [Section("Functions", self._signed(self.blocks()), [self._figure()])]

    def to_json(self) -> dict[str, Any]:
        rows = [
            row | {"parameters": list(map(asdict, activation.parameters))}
            for row, activation in zip(self.rows(), self.activations, strict=True)
        ]
        return self.origin.to_json() | {"activations": rows, "functions": FUNCTIONS}

    def _figure(self) -> "Figure":
        from fts_bench.report.plots import Panel, captioned, line_chart

        shapes = list(map(shape_of, self.activations))
        if len(shapes) > 8:  # too many to tell apart in one panel
            small = [
                Panel(f.label, "x", "", [replace(f, label="f(x)"), replace(slope, label="f′(x)")])
                for f, slope in shapes
            ]
            figure = line_chart(small, 4)
        else:
            values, slopes = map(list, zip(*shapes, strict=True))
            figure = line_chart([Panel("", "x", "f(x)", values), Panel("", "x", "f′(x)", slopes)])
        return captioned(figure, "The functions and their derivatives.")


def _formula(row: Activation) -> str:
    own = row.definition if row.is_formula else "your PyTorch code"
    return (row.entry and row.entry.explained) or own


def _with_symbol(row: Activation) -> str:
    """The catalogue's t, as the literature calls it."""
    return re.sub(r"\bt\b", row.entry.symbol, _formula(row)) if row.entry else _formula(row)


def _parameters(row: Activation) -> str:
    return "; ".join(f"{p.name} = {p.value:g}{_LEARNED[p.learning]}" for p in row.parameters)


def _source(row: Activation) -> str:
    return row.entry.source if row.entry else "yours"


def shape_of(activation: Activation) -> tuple["Line", "Line"]:
    """The function and its derivative."""
    import torch

    from fts_bench.activations.modules import make_module, value_and_slope
    from fts_bench.report.plots import Line, colour_of
    from fts_bench.user_code.isolation import seeded, uncompiled
    from fts_bench.user_code.python_state import rewound

    x = torch.linspace(-3.5, 3.5, 800)
    try:
        with seeded(0), uncompiled(), rewound(activation.definition):
            curves = value_and_slope(make_module(activation, len(x)).eval(), x[None])
        value, slope = (curve.reshape(x.shape).numpy() for curve in curves)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot draw {activation.family} ({summary(error)}). It must be elementwise."
        ) from error
    line = Line(activation.label, colour_of(activation), x.numpy(), value)
    return line, replace(line, y=slope)
