"""Figures. Okabe and Ito's colours are safe for colour-blind readers, and dashes repeat them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fts_bench.util.files import replacing

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "0.55")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = {"better": "^", "worse": "v", "equivalent": "s", "inconclusive": "o"}
_PANEL = (3.9, 3.0)  # inches


@dataclass(frozen=True)
class Line:
    label: str
    x: Any
    y: Any
    band: tuple[Any, Any] | None = None
    level: bool = False  # a constant, drawn across the panel


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    bottom: float | None = None


@dataclass(frozen=True)
class Dot:
    label: str
    value: float | None
    interval: tuple[float, float] | None
    verdict: str | None


@dataclass(frozen=True)
class Dots:
    title: str
    axis: str
    dots: list[Dot]
    margin: float | None = None  # drawn as a grey band around 0


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # or Matplotlib would read it as mathematics


def _canvas(count: int, across: int, height: float, caption: str) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down, width = -(-count // across), max(across * _PANEL[0], 6.0)
    lines = [line for part in caption.split("\n") for line in textwrap.wrap(part, int(14 * width))]
    figure = Figure((width, down * height + 0.15 * len(lines) + 0.4), layout="constrained")
    figure.suptitle(_plain("\n".join(lines)), fontsize=8.5)
    axes = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25, linewidth=0.5)
    return figure, axes


def line_chart(panels: Sequence[Panel], caption: str, across: int = 2) -> Figure:
    figure, axes = _canvas(len(panels), across, _PANEL[1], caption)
    labels = list(dict.fromkeys(line.label for panel in panels for line in panel.lines))
    handles = {}
    for panel, ax in zip(panels, axes, strict=True):
        for line in panel.lines:
            place = labels.index(line.label)
            style: dict[str, Any] = {
                "color": _COLOURS[place % len(_COLOURS)],
                "linestyle": _DASHES[place % len(_DASHES)],
            }
            if line.level:
                handles[line.label] = ax.axhline(line.y, linewidth=1.1, **style)
                continue
            marker = "o" if len(line.x) <= 25 else ""
            (handles[line.label],) = ax.plot(line.x, line.y, marker=marker, markersize=3.5, **style)
            if line.band:
                ax.fill_between(line.x, *line.band, color=style["color"], alpha=0.18, linewidth=0)
        ax.set_title(_plain(panel.title), fontsize=10)
        ax.set(xlabel=_plain(panel.x_label), ylabel=panel.y_label)
        xs = np.array([x for line in panel.lines if not line.level for x in line.x])
        if len(xs):
            ax.update_datalim([(xs.min(), 0), (xs.max(), 0)], updatey=False)  # diverged points too
            ax.autoscale_view()
            ax.locator_params("x", integer=bool((xs % 1 == 0).all()), min_n_ticks=1)
        if panel.bottom is not None:
            top = max(np.max(line.band[1], initial=0) for line in panel.lines if line.band)
            if top > panel.bottom:
                room = 0.05 * (top - panel.bottom)
                ax.set_ylim(panel.bottom - room, top + room)
    if handles:
        fit = int(figure.get_figwidth() / (0.07 * max(map(len, handles)) + 0.6))
        figure.legend(
            list(handles.values()),
            list(map(_plain, handles)),
            loc="outside lower center",
            ncols=max(1, min(fit, len(handles))),
            frameon=False,
            fontsize=9,
        )
    return figure


def dot_chart(panels: Sequence[Dots], caption: str) -> Figure:
    """A value and its interval for each row."""
    rows = max(len(panel.dots) for panel in panels)
    figure, axes = _canvas(len(panels), 3, 1.0 + 0.27 * rows, caption)
    handles: dict[str, Any] = {}
    for place, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        dots, margin = panel.dots, panel.margin
        if margin is not None:
            ax.axvspan(-margin, margin, color="0.9", zorder=0)
            ax.axvline(0, color="0.3", linewidth=0.8)
        for row, dot in enumerate(dots):
            if dot.value is None:
                where = ax.get_yaxis_transform()
                ax.text(0.02, row, dot.verdict or "no result", transform=where, va="center")
                continue
            kind = list(_MARKERS).index(dot.verdict) if dot.verdict in _MARKERS else -1
            colour = ("#0072B2", "#D55E00", "#009E73", "0.35")[kind]
            if dot.interval:
                ax.plot(dot.interval, [row, row], color=colour)
            marker = _MARKERS.get(dot.verdict or "", "o")
            (point,) = ax.plot(dot.value, row, marker, color=colour)
            handles |= {dot.verdict: point} if dot.verdict else {}
        names = [_plain(textwrap.fill(dot.label, 32)) if place % 3 == 0 else "" for dot in dots]
        ax.set_yticks(range(len(dots)), names)
        ax.set_ylim(max(len(dots), 1) - 0.5, -0.5)
        ax.set_xlabel(_plain(panel.axis))
        ax.set_title(_plain(panel.title), fontsize=10)
    if handles:
        entries = list(handles.values()), list(handles)
        figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def save(figure: Figure, path: Path) -> None:
    # Publishers refuse the Type 3 fonts that Matplotlib puts in a PDF by default.
    with replacing(path) as draft, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(draft, dpi=200)
