"""The result of `activations`: formulas, sources and shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fts_bench.activations.formula import CONSTANTS, FUNCTIONS
from fts_bench.core.activation import Activation
from fts_bench.report.blocks import Block, Table
from fts_bench.report.views.result import Result
from fts_bench.util.errors import InputError, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fts_bench.report.plots import Line


class CatalogueResult(Result):
    def __init__(self, activations: Sequence[Activation]) -> None:
        self.activations = activations

    def rows(self) -> list[dict[str, Any]]:
        def formula(row: Activation) -> str:
            own = row.definition if isinstance(row.definition, str) else "your PyTorch code"
            return (row.entry and row.entry.explained) or own

        return [
            {
                "name": row.name,
                "formula": formula(row),
                "t": row.parameter,
                "learnable": row.learnable,
                "source": row.entry.source if row.entry else "yours",
            }
            for row in self.activations
        ]

    def blocks(self) -> list[Block]:
        rows = [
            [
                row["name"],
                row["formula"],
                "" if row["t"] is None else f"{row['t']:g}{', learned' * row['learnable']}",
                row["source"],
            ]
            for row in self.rows()
        ]
        return [
            Table("Activations", ["Name", "Formula", "t", "Source"], rows, prose=(0, 1, 3)),
            "name:value sets t, as in fts:-0.1. Your own formula may use x, t, numbers, "
            f"{', '.join(CONSTANTS)}, + - * / **, comparisons and these functions: "
            f"{', '.join(sorted(FUNCTIONS))}.",
        ]

    def to_json(self) -> dict[str, Any]:
        return {"activations": self.rows(), "functions": FUNCTIONS}

    def _figure(self) -> "Figure":
        from fts_bench.report.plots import Panel, line_chart

        if len(self.activations) > 8:  # too many to tell apart in one panel
            small = [
                Panel(
                    value.label,
                    "x",
                    "",
                    [replace(value, label="f(x)"), replace(slope, label="f′(x)")],
                )
                for value, slope in map(shape_of, self.activations)
            ]
            return line_chart(small, "", 4)
        values, slopes = zip(*map(shape_of, self.activations), strict=True)
        panels = [Panel("Function", "x", "f(x)", list(values))]
        return line_chart([*panels, Panel("Derivative", "x", "f′(x)", list(slopes))], "")


def shape_of(activation: Activation) -> tuple["Line", "Line"]:
    """The function and its derivative."""
    import torch

    from fts_bench.activations.modules import make_module, value_and_slope
    from fts_bench.activations.state import rewound, seeded, uncompiled
    from fts_bench.report.plots import Line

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
    return Line(activation.label, x.numpy(), value), Line(activation.label, x.numpy(), slope)
