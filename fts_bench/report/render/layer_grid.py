"""Draws the figure of --layers: a column of panels for each activation, a line for each layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fts_bench.report.render.plots import draw_hollow, plain, tidy

_PANEL = (2.1, 1.45)  # inches
_MARGINS = (1.2, 0.7)  # for the labels and the colour bar
_TITLE_CHARACTERS = 24
_WIDE_RANGE = 30  # a row whose sizes differ by a larger factor gets a log scale

Series = tuple[Sequence[float], Sequence[float | None]]  # x and y


@dataclass(frozen=True)
class GridRow:
    """One quantity, such as the gradient's norm."""

    heading: str
    panels: list[list[Series]]  # [activation][layer]
    by_layer: bool = True  # otherwise each panel has one line, for the whole network
    is_percentage: bool = False
    # For each activation, the indices of points that were scored on part of the test set.
    on_subset: Sequence[Sequence[int]] = ()


@dataclass(frozen=True)
class GridColumn:
    """One activation. A row's panels share a y axis, so that they can be compared."""

    title: str
    own_scale: bool  # this one does not, as its huge values would flatten the others' lines


@dataclass(frozen=True)
class Grid:
    """The panels of one task."""

    title: str
    x_label: str
    activations: list[GridColumn]
    rows: list[GridRow]


def layer_chart(grids: Sequence[Grid]) -> Figure:
    """Return a figure with the grids one under another."""
    width = _MARGINS[0] + _PANEL[0] * max(2, *(len(grid.activations) for grid in grids))
    heights = [_MARGINS[1] + _PANEL[1] * len(grid.rows) for grid in grids]
    figure = Figure((width, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(grids), 1, squeeze=False, height_ratios=heights)
    for part, grid in zip(parts.flat, grids, strict=True):
        _draw_grid(part, grid)
    return figure


def _draw_grid(part: SubFigure, grid: Grid) -> None:
    depth = max(len(lines) for row in grid.rows for lines in row.panels)
    # Viridis ends in a yellow that is too pale for a line.
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, depth))
    shape = len(grid.rows), len(grid.activations)
    axes: Any = part.subplots(*shape, sharex=True, squeeze=False)
    for row, row_axes in zip(grid.rows, axes, strict=True):
        for ax, column, lines in zip(row_axes, grid.activations, row.panels, strict=True):
            title = fill(column.title, _TITLE_CHARACTERS) if row is grid.rows[0] else ""
            x_label = grid.x_label if row is grid.rows[-1] else ""
            tidy(ax, "", x_label, row.heading if ax is row_axes[0] else "")
            ax.set_title("\n".join(map(plain, title.splitlines())), fontsize=10)
            ax.grid(alpha=0.25, linewidth=0.5)
            for (x, y), colour in zip(lines, colours, strict=False):
                style = {"color": colour if row.by_layer else "black", "linewidth": 1.2}
                ax.plot(x, np.array(y, float), marker="o", markersize=1.8, **style)
        for ax, lines, indices in zip(row_axes, row.panels, row.on_subset, strict=False):
            x, y = lines[0]
            if indices:
                draw_hollow(ax, [x[i] for i in indices], [y[i] for i in indices], "black")
        _set_scales(row_axes, grid.activations, row)
    axes[0, 0].locator_params("x", nbins=4, steps=[1, 2, 5, 10])

    bands = BoundaryNorm(np.arange(depth + 1) + 0.5, depth)
    bar = part.colorbar(ScalarMappable(bands, ListedColormap(colours)), ax=axes, shrink=0.5)
    bar.set_ticks(MaxNLocator(integer=True, min_n_ticks=1))
    bar.minorticks_off()
    bar.set_label("Layer, counted from the input", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    if grid.title:
        part.suptitle(plain(grid.title), fontsize=11)


def _set_scales(row_axes: Sequence[Axes], columns: list[GridColumn], row: GridRow) -> None:
    shared = []
    for ax, column in zip(row_axes, columns, strict=True):
        if column.own_scale:
            _set_scale([ax], row.is_percentage)
        else:
            shared.append(ax)
    if shared:
        for ax in shared[1:]:
            ax.sharey(shared[0])
        _set_scale(shared, row.is_percentage)


def _set_scale(panels: list[Axes], is_percentage: bool) -> None:
    """Choose the y axis that these panels share."""
    first = panels[0]
    if is_percentage:
        first.set_ylim(-4, 104)
        first.yaxis.set_major_formatter(PercentFormatter())
        return
    values = np.hstack([line.get_ydata() for ax in panels for line in ax.lines])
    values = values[np.isfinite(values) & (values != 0)]
    if len(values) and values.min() > 0 and values.max() > _WIDE_RANGE * values.min():
        first.set_yscale("log", nonpositive="mask")
    first.autoscale(axis="y")
