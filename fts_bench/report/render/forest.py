"""Draws a forest plot: one value and its interval on each line, with better to the right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fts_bench.report.render.plots import PANEL, add_legend, plain, tidy

_LINE_HEIGHT = 0.2  # inches
MARGIN_SHADE = "0.88"
_LONGEST_LABEL = 48
# An interval that reaches this many times as far as most do is cut, or it would squeeze them all.
_FAR = 3
# With this few intervals, a far one is probably the main result, so it may reach much further.
_FEW, _FAR_AMONG_FEW = 6, 20


@dataclass(frozen=True)
class Dot:
    """One line of the plot. With no `value`, only its label and remark are shown."""

    label: str
    colour: str
    value: float | None
    remark: str  # text to the right of the panel
    interval: tuple[float, float] | None = None
    margin: float | None = None  # the margin of equivalence, drawn as a band around 0
    filled: bool = True


@dataclass(frozen=True)
class Scale:
    """One panel: dots that share a unit. `axis` is the label of its x axis."""

    axis: str
    groups: dict[str, list[Dot]]  # by heading, which may be empty
    lower_is_better: bool

    @property
    def lines(self) -> list[Dot | str]:
        """The headings and the dots, from top to bottom."""
        lines: list[Dot | str] = []
        for heading, dots in self.groups.items():
            lines += [heading, *dots] if heading else dots
        return lines

    @property
    def dots(self) -> list[Dot]:
        return [dot for dots in self.groups.values() for dot in dots]


def forest(scales: Sequence[Scale]) -> Figure:
    """Return a figure with one panel for each scale, one above another."""
    heights = [len(scale.lines) + 0.4 for scale in scales]
    size = 2 * PANEL[0], _LINE_HEIGHT * sum(heights) + 0.75 * len(scales)
    figure = Figure(size, layout="constrained")
    axes = figure.subplots(len(scales), squeeze=False, height_ratios=heights)[:, 0]
    for ax, scale in zip(axes, scales, strict=True):
        _draw_panel(ax, scale)
    if any(dot.margin for scale in scales for dot in scale.dots):
        add_legend(figure, {"Margin of equivalence": Patch(color=MARGIN_SHADE)})
    return figure


def _draw_panel(ax: Axes, scale: Scale) -> None:
    tidy(ax, "", scale.axis)
    ax.set_title("better →", loc="right", fontsize=8, color="0.3", pad=2)
    ax.grid(axis="x", alpha=0.25, linewidth=0.5)
    limits = None
    if any(dot.margin or dot.interval for dot in scale.dots):
        ax.axvline(0, color="0.3", linewidth=0.8, zorder=1)
        limits = _limits(scale.dots)
        ax.set_xlim(limits)
    for y, line in enumerate(scale.lines):
        if isinstance(line, Dot):
            _draw_dot(ax, y, line)
            if limits:
                _draw_arrows(ax, y, line, limits, scale.lower_is_better)
    if scale.lower_is_better:
        ax.invert_xaxis()

    labels = [line if isinstance(line, str) else line.label for line in scale.lines]
    ax.set_yticks(range(len(labels)), [plain(_shortened(label)) for label in labels])
    for line, text in zip(scale.lines, ax.get_yticklabels(), strict=True):
        text.set_fontweight("bold" if isinstance(line, str) else "normal")
    ax.set_ylim(len(labels) - 0.3, -0.7)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def _shortened(label: str) -> str:
    """Cut the middle out of a long label. The end stays, as it names the parameter or baseline."""
    return label if len(label) <= _LONGEST_LABEL else f"{label[:25]}…{label[-22:]}"


def _limits(dots: list[Dot]) -> tuple[float, float]:
    """Return limits for the x axis that show the margin and all but the farthest intervals."""
    margin = max(dot.margin or 0 for dot in dots)
    spans = [dot.interval or (dot.value, dot.value) for dot in dots if dot.value is not None]
    ends = np.array(spans or [(0, 0)], float)
    usual_reach = float(np.quantile(abs(ends).max(axis=1), 0.8, method="lower"))
    farthest = (_FAR if len(ends) > _FEW else _FAR_AMONG_FEW) * max(usual_reach, margin)
    shown = [-margin, margin, *ends[abs(ends) <= farthest]]
    room = 0.06 * np.ptp(shown)
    return min(shown) - room, max(shown) + room


def _draw_dot(ax: Axes, y: int, dot: Dot) -> None:
    beside = ax.get_yaxis_transform()
    ax.text(1.02, y, plain(dot.remark), transform=beside, va="center", fontsize=8)
    if dot.margin:
        ax.barh(y, 2 * dot.margin, 1, -dot.margin, color=MARGIN_SHADE, zorder=0)
    if dot.value is None:
        return
    ax.plot(dot.interval or (dot.value, dot.value), [y, y], color=dot.colour, linewidth=1.3)
    fill = dot.colour if dot.filled else "white"
    ax.plot(dot.value, y, "o", color=dot.colour, markerfacecolor=fill, markersize=4.5)


def _draw_arrows(ax: Axes, y: int, dot: Dot, limits: tuple[float, float], inverted: bool) -> None:
    """Draw an arrowhead at each edge of the panel that the interval goes beyond."""
    if dot.value is None:
        return
    low, high = dot.interval or (dot.value, dot.value)
    downwards, upwards = (">", "<") if inverted else ("<", ">")
    if low < limits[0]:
        ax.plot(limits[0], y, downwards, color=dot.colour, markersize=5, clip_on=False)
    if high > limits[1]:
        ax.plot(limits[1], y, upwards, color=dot.colour, markersize=5, clip_on=False)
