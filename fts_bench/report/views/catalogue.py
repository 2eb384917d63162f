"""The result of the `activations` command: each function's formula, source and graph."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from fts_bench.activations.formula.syntax import CONSTANTS, FUNCTIONS
from fts_bench.core.activation import Activation
from fts_bench.report.blocks import Block, Cell, Notes, Section, Table
from fts_bench.report.origin import Origin
from fts_bench.report.views.result import Result
from fts_bench.report.wording.formulas import formula_as_written, formula_of, parameters_of
from fts_bench.util.errors import InputError, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fts_bench.report.render.plots import Line

_MOST_IN_A_PANEL = 8


class CatalogueResult(Result):
    """A list of activations. Nothing is trained for it."""

    origin: Origin = Origin()

    def __init__(self, activations: Sequence[Activation]) -> None:
        self.activations = activations

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": activation.name,
                "formula": formula_as_written(activation),
                "t": activation.parameter if len(activation.parameters) == 1 else None,
                "learnable": set(activation.learning) != {"fixed"},
                "source": _source(activation),
                "parameters": parameters_of(activation),
            }
            for activation in self.activations
        ]

    def blocks(self) -> list[Block]:
        rows = []
        for activation in self.activations:
            formula, parameters = formula_of(activation), parameters_of(activation)
            texts = activation.name, formula, parameters, _source(activation)
            rows.append([Cell(text) for text in texts])
        header = ["Name", "Formula", "Parameters", "Source"]
        usage = [
            "name:value sets the parameter, as in fts:-0.1. swish:learn(1) trains it for each "
            "layer, and swish:learn_each(1) for each unit.",
            "gated(f) multiplies f by a second projection of the layer's input, in a GPT. It "
            "takes any activation, as in 'gated(mish)' or 'gated(x*tanh(x))'.",
            f"Your own formula may use x, numbers, {', '.join(CONSTANTS)}, + - * / ** and "
            "comparisons. Name its parameters as in 'a*x*sigmoid(b*x):a=2,b=learn(1)'.",
            f"It may call these functions: {', '.join(sorted(FUNCTIONS))}.",
        ]
        return [Table("Activations", header, rows, prose=(0, 1, 2, 3)), Notes(usage)]

    def for_print(self) -> list[Block]:
        return self.blocks()[:1]

    def sections(self) -> list[Section]:
        return [Section("Functions", self._with_origin(self.blocks()), [self._figure()])]

    def to_json(self) -> dict[str, Any]:
        rows = [
            row | {"parameters": list(map(asdict, activation.parameters))}
            for row, activation in zip(self.rows(), self.activations, strict=True)
        ]
        return self.origin.to_json() | {"activations": rows, "functions": FUNCTIONS}

    def _figure(self) -> "Figure":
        from fts_bench.report.render.plots import Panel, captioned, line_chart

        shapes = list(map(shape_of, self.activations))
        if len(shapes) > _MOST_IN_A_PANEL:
            panels = []
            for function, slope in shapes:
                lines = [
                    replace(function, label="f(x)", colour="black"),
                    replace(slope, label="f′(x)", colour="grey"),
                ]
                panels.append(Panel(function.label, "x", "", lines))
            figure = line_chart(panels, across=4)
        else:
            values, slopes = map(list, zip(*shapes, strict=True))
            figure = line_chart([Panel("", "x", "f(x)", values), Panel("", "x", "f′(x)", slopes)])
        return captioned(figure, "The functions and their derivatives.")


def _source(activation: Activation) -> str:
    return activation.entry.source if activation.entry else "yours"


def shape_of(activation: Activation) -> tuple["Line", "Line"]:
    """Return lines for a plot of the function and of its derivative."""
    import torch

    from fts_bench.activations.modules import make_ungated_module, value_and_slope
    from fts_bench.report.render.plots import Line, colour_of
    from fts_bench.user_code.isolation import seeded, uncompiled
    from fts_bench.user_code.python_state import rewound

    x = torch.linspace(-3.5, 3.5, 800)
    try:
        with seeded(0), uncompiled(), rewound(activation.definition):
            curves = value_and_slope(make_ungated_module(activation, len(x)).eval(), x[None])
        value, slope = (curve.reshape(x.shape).numpy() for curve in curves)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot draw {activation.family} ({summary(error)}). It must be elementwise."
        ) from error
    label = f"{activation.label}, before its gate" if activation.gated else activation.label
    line = Line(label, colour_of(activation), x.numpy(), value)
    return line, replace(line, y=slope)
