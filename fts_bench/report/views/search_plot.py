"""The figure of `search`: the best candidate's shape, and heat maps of two-parameter grids."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric
from fts_bench.report.render.plots import PANEL, Line, add_legend, line_styles, plain, tidy
from fts_bench.report.views.catalogue import shape_of
from fts_bench.studies.search.candidates import Grid
from fts_bench.studies.search.race import Race
from fts_bench.util.errors import InputError

_MAX_HEAT_MAPS = 4
_MAX_LABELLED_CELLS = 64


def search_figure(
    activations: Sequence[Activation], title: str, grids: Sequence[Grid], race: Race, metric: Metric
) -> Figure | None:
    """Return the figure, or None if there is nothing to draw."""
    shapes = []
    for activation in activations:
        if not activation.typed:  # text for a training loop may mean anything
            with suppress(InputError):  # it is not elementwise
                shapes.append(shape_of(activation))
    mapped = [grid for grid in grids if len(grid.axes) == 2 and race.stages][:_MAX_HEAT_MAPS]
    panels = len(mapped) + (2 if shapes else 0)
    if not panels:
        return None

    across = 2 if panels == 4 else min(panels, 3)
    down = math.ceil(panels / across)
    figure = Figure((max(across * PANEL[0], 4.5), down * PANEL[1]), layout="constrained")
    axes = [figure.add_subplot(down, across, position + 1) for position in range(panels)]
    if shapes:
        values, slopes = zip(*shapes, strict=True)
        _draw_lines(axes[1], "f′(x)", slopes)
        add_legend(figure, _draw_lines(axes[0], "f(x)", values))
        axes[0].set_title(title, fontsize=10)
    for ax, grid in zip(axes[panels - len(mapped) :], mapped, strict=True):
        _draw_heat_map(figure, ax, grid, race, metric)
    return figure


def _draw_lines(ax: Axes, y_label: str, lines: Sequence[Line]) -> dict[str, object]:
    """Draw the lines, and return their legend entries."""
    tidy(ax, "", "x", y_label)
    ax.grid(alpha=0.25, linewidth=0.5)
    styles = line_styles(lines)
    return {line.label: ax.plot(line.x, line.y, **styles[line.label])[0] for line in lines}


def _draw_heat_map(figure: Figure, ax: Axes, grid: Grid, race: Race, metric: Metric) -> None:
    """Draw the first stage's scores, since only there all candidates have runs of one length."""
    entrants = {entrant.activation.name: entrant for entrant in race.entrants}
    (y_name, y_values), (x_name, x_values) = grid.axes
    scores = np.full((len(y_values), len(x_values)), np.nan)
    for (y, x), name in grid.candidates.items():
        entrant = entrants.get(race.screening.same_as.get(name, name))
        row, column = y_values.index(y), x_values.index(x)
        if entrant and entrant.first_score is not None:
            scores[row, column] = entrant.first_score
        if entrant and entrant.stage > len(race.stages):  # a finalist
            corner = column - 0.5, row - 0.5
            ax.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="red", zorder=3))

    # The colours span the better three quarters, so that a few collapsed runs do not flatten them.
    merits = metric.merit(scores[np.isfinite(scores)])
    ends = sorted(metric.merit(np.percentile(merits, [25, 100]))) if merits.size else [0, 1]
    colours = "viridis_r" if metric.lower_is_better else "viridis"
    image = ax.imshow(scores, colours, vmin=ends[0], vmax=ends[1], origin="lower", aspect="auto")
    figure.colorbar(image, ax=ax).ax.tick_params(labelsize=7)
    tidy(ax, f"Stage 1 {metric.title}; finalists in red", x_name, y_name)
    for set_ticks, values in ((ax.set_xticks, x_values), (ax.set_yticks, y_values)):
        stride = len(values) // 9 + 1
        set_ticks(range(0, len(values), stride), list(map(plain, values[::stride])))
    if scores.size <= _MAX_LABELLED_CELLS:
        for (row, column), score in np.ndenumerate(scores):
            is_dark = np.isfinite(score) and sum(image.cmap(image.norm(score))[:3]) < 1.4
            text = metric.spell(score) if np.isfinite(score) else "none"
            colour = "white" if is_dark else "black"
            ax.text(column, row, text, ha="center", va="center", fontsize=6, color=colour)
