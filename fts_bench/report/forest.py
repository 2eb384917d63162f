"""A forest plot: a value and its interval on each line, and one scale for each metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fts_bench.report.plots import PANEL, add_legend, plain, tidy

_LINE_HEIGHT = 0.2  # inches
_FEW, _FAR_AMONG_FEW = 6, 20  # among so few, a far line is likely the main result
_FAR = 3  # times the reach of most lines: one beyond that is cut, or it would squeeze them all


@dataclass(frozen=True)
class Dot:
    label: str
    colour: str
    value: float | None
    interval: tuple[float, float] | None = None
    remark: str = ""  # beside its line
    decided: bool = True  # or else it is hollow


@dataclass(frozen=True)
class Scale:
    axis: str
    groups: dict[str, list[Dot]]  # by heading, which may be empty
    margin: float | None = None  # of differences, drawn as a band around 0

    @property
    def lines(self) -> list[Dot | str]:
        lines: list[Dot | str] = []
        for heading, dots in self.groups.items():
            lines += [heading, *dots] if heading else dots
        return lines


def forest(scales: Sequence[Scale]) -> Figure:
    counts = [len(scale.lines) + 0.4 for scale in scales]
    size = 2 * PANEL[0], _LINE_HEIGHT * sum(counts) + 0.6 * len(scales)
    figure, handles = Figure(size, layout="constrained"), dict[str, Any]()
    axes = figure.subplots(len(scales), squeeze=False, height_ratios=counts)[:, 0]
    for ax, scale in zip(axes, scales, strict=True):
        tidy(ax, "", scale.axis)
        ax.grid(axis="x", alpha=0.25, linewidth=0.5)
        if scale.margin:
            band = ax.axvspan(-scale.margin, scale.margin, color="0.9", zorder=0)
            handles["Margin of equivalence"] = band
            ax.axvline(0, color="0.3", linewidth=0.8, zorder=1)
            ax.set_xlim(_limits(scale.lines, scale.margin))
        for place, line in enumerate(scale.lines):
            if isinstance(line, Dot):
                _draw(ax, place, line, cut=bool(scale.margin))
        names = [line if isinstance(line, str) else line.label for line in scale.lines]
        # Its end has the parameter or the baseline.
        short = (n if len(n) <= 48 else f"{n[:25]}…{n[-22:]}" for n in names)
        ax.set_yticks(range(len(names)), list(map(plain, short)))
        for line, text in zip(scale.lines, ax.get_yticklabels(), strict=True):
            text.set_fontweight("bold" if isinstance(line, str) else "normal")
        ax.set_ylim(len(names) - 0.3, -0.7)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
    add_legend(figure, handles)
    return figure


def _limits(lines: list[Dot | str], margin: float) -> tuple[float, float]:
    dots = [line for line in lines if isinstance(line, Dot) and line.value is not None]
    ends = np.array([dot.interval or (dot.value, dot.value) for dot in dots] or [(0, 0)], float)
    usual = np.quantile(abs(ends).max(axis=1), 0.8, method="lower")
    most = (_FAR if len(ends) > _FEW else _FAR_AMONG_FEW) * max(float(usual), margin)
    near = [-margin, margin, *ends[abs(ends) <= most]]
    room = 0.06 * np.ptp(near)
    return min(near) - room, max(near) + room


def _draw(ax: Axes, place: int, dot: Dot, cut: bool) -> None:
    where = ax.get_yaxis_transform()
    ax.text(1.02, place, plain(dot.remark), transform=where, va="center", fontsize=8)
    if dot.value is None:
        return
    ends = dot.interval or (dot.value, dot.value)
    ax.plot(ends, [place, place], color=dot.colour, linewidth=1.3)
    fill = dot.colour if dot.decided else "white"
    ax.plot(dot.value, place, "o", color=dot.colour, markerfacecolor=fill, markersize=4.5)
    low, high = ax.get_xlim()
    for edge, arrow, beyond in ((low, "<", ends[0] < low), (high, ">", ends[1] > high)):
        if cut and beyond:
            ax.plot(edge, place, arrow, color=dot.colour, markersize=5, clip_on=False)
