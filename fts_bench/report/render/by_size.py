"""Draws differences and their intervals against the number of weights, with better upwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fts_bench.report.render.forest import MARGIN_SHADE, Dot
from fts_bench.report.render.plots import Line, add_legend, line_styles, plain, tidy

_PANEL_INCHES = (5.0, 3.4)
_MOST_ACROSS = 2
# The dots of one size are spread over this share of the x axis, so that no interval hides another.
_SPREAD = 0.04
_REMARK_PITCH = 10  # points between the upright remarks at one size
_NARROWEST_LABEL = 0.2  # the share of the x axis that a horizontal label needs


@dataclass(frozen=True)
class SizePanel:
    """One set of axes: some activations against one baseline, at each size of a network."""

    title: str
    y_label: str
    names: list[str]  # of each size
    weights: list[int]  # of each size, in rising order
    dots: dict[str, list[Dot]]  # by the activation's label, with one for each size
    lower_is_better: bool


def size_chart(panels: Sequence[SizePanel]) -> Figure:
    """Return a figure with the panels in a grid."""
    across = min(_MOST_ACROSS, len(panels))
    down = math.ceil(len(panels) / across)
    figure = Figure((across * _PANEL_INCHES[0], down * _PANEL_INCHES[1]), layout="constrained")
    lines = [Line(label, dots[0].colour, (), ()) for label, dots in panels[0].dots.items()]
    styles = line_styles(lines)
    handles: dict[str, Any] = {}
    for position, panel in enumerate(panels, 1):
        handles |= _draw_panel(figure.add_subplot(down, across, position), panel, styles)
    add_legend(figure, handles)
    return figure


def _draw_panel(ax: Axes, panel: SizePanel, styles: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Draw the panel, and return its legend entries."""
    tidy(ax, panel.title, "Number of weights (log scale)", panel.y_label)
    ax.text(0.01, 0.99, "↑ better", transform=ax.transAxes, va="top", fontsize=8, color="0.3")
    _mark_sizes(ax, panel)
    ax.margins(x=0.12, y=0.1)
    ax.grid(axis="y", alpha=0.25, linewidth=0.5)
    ax.axhline(0, color="0.3", linewidth=0.8, zorder=1)
    if panel.lower_is_better:
        ax.invert_yaxis()

    handles: dict[str, Any] = {}
    weights = np.array(panel.weights, float)
    for index, (label, dots) in enumerate(panel.dots.items()):
        offset = _SPREAD * ((index + 0.5) / len(panel.dots) - 0.5)
        shifted = weights * (weights[-1] / weights[0]) ** offset
        handles[label] = _draw_series(ax, shifted, dots, styles[label])
    _write_remarks(ax, panel, styles)

    all_dots = [dot for dots in panel.dots.values() for dot in dots]
    if any(dot.interval for dot in all_dots):
        handles["95% interval"] = Line2D([], [], marker="|", ms=10, linestyle="", color="0.4")
    if any(dot.value is not None and not dot.filled for dot in all_dots):
        handles["Inconclusive"] = Line2D([], [], marker="o", linestyle="", color="0.4", mfc="white")
    by_size = zip(*panel.dots.values(), strict=True)
    margins = np.array([max(dot.margin or 0 for dot in dots) for dots in by_size])
    if margins.any():
        band = ax.fill_between(weights, -margins, margins, color=MARGIN_SHADE, zorder=0)
        handles["Margin of equivalence"] = band
    return handles


def _mark_sizes(ax: Axes, panel: SizePanel) -> None:
    """Put the x axis on a log scale, with each size's weights and name under its tick."""
    ax.set_xscale("log")
    ax.minorticks_off()
    sizes = zip(panel.weights, panel.names, strict=True)
    labels = [f"{weights:,}\n{plain(name)}" for weights, name in sizes]
    gaps = np.diff(np.log(panel.weights))
    is_crowded = gaps.min() < _NARROWEST_LABEL * gaps.sum()
    ax.set_xticks(panel.weights, labels, rotation=90 if is_crowded else 0)


def _draw_series(ax: Axes, xs: np.ndarray, dots: list[Dot], style: dict[str, Any]) -> Line2D:
    """Draw one activation's dots, joined by a line."""
    colour = style["color"]
    values = np.array([dot.value for dot in dots], float)  # None becomes NaN, which leaves a gap
    (line,) = ax.plot(xs, values, **style)
    for x, dot in zip(xs, dots, strict=True):
        if dot.value is None:
            ax.update_datalim([(x, 0)])
            continue
        if dot.interval:
            ax.plot([x, x], dot.interval, color=colour, linewidth=1.3)
        fill = colour if dot.filled else "white"
        ax.plot(x, dot.value, "o", color=colour, markerfacecolor=fill, markersize=4.5)
    return line


def _write_remarks(ax: Axes, panel: SizePanel, styles: dict[str, dict[str, Any]]) -> None:
    """Where activations have no value, say why, side by side at that size."""
    for size, weights in enumerate(panel.weights):
        missing = [label for label, dots in panel.dots.items() if dots[size].value is None]
        for index, label in enumerate(missing):
            shift = _REMARK_PITCH * (index - (len(missing) - 1) / 2)
            text = ax.annotate(
                plain(panel.dots[label][size].remark),
                (weights, 0.02),
                xycoords=ax.get_xaxis_transform(),
                xytext=(shift, 0),
                textcoords="offset points",
            )
            text.set(color=styles[label]["color"], fontsize=7, rotation=90, ha="center")
