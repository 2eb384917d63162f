"""Draws line charts with Matplotlib, and has the colours, legends and saving of all figures.

A figure's Matplotlib label holds its caption, which is saved in the file's metadata.
"""

import io
import math
import textwrap
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric
from fts_bench.report.origin import MAKER, Origin
from fts_bench.report.render.layout import printable
from fts_bench.util.files import replacing

# From Okabe and Ito's and Tol's palettes, which are safe for colour-blind readers.
_COLOURS = {
    "relu": "#0072B2",
    "fts": "#D55E00",
    "swish": "#009E73",
    "gelu": "#CC79A7",
    "elu": "#E69F00",
    "lrelu": "#56B4E9",
    "frelu": "#332288",
    "softplus": "#888888",
}
_OTHER_COLOURS = ("#000000", "#882255", "#999933", "#AA4499", "#117733", "#663300", "#CC6677")
# As thin lines, these all look black.
_DARK_COLOURS = {"#000000", "#882255", "#117733", "#663300", "#332288"}
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)), (0, (2, 1)))
_MARKERS = "os^vPX<>p*h"
_FEW_POINTS = 25  # a line with no more points has a marker on each
PANEL = (3.4, 2.7)  # inches: two fill a page's width
_TYPE_SIZE = 9
_TICKS = 7
_WIDE = math.log(4)  # errors that differ by less than this factor can be read on a linear scale


def colour_of(activation: Activation) -> str:
    """Return the activation's colour, which is the same in every figure and for any parameters."""
    name = activation.source or activation.family
    return _COLOURS.get(name) or _OTHER_COLOURS[zlib.crc32(name.encode()) % len(_OTHER_COLOURS)]


@dataclass(frozen=True)
class Line:
    """One line of a chart, perhaps with a shaded band of (lower, upper) values."""

    label: str
    colour: str
    x: Any
    y: Any
    band: tuple[Any, Any] | None = None
    level: bool = False  # a constant, drawn across the panel
    arrivals: Sequence[tuple[float, float]] = ()  # where it reaches the panel's targets
    on_subset: Sequence[int] = ()  # the indices of points that were scored on part of the test set


@dataclass(frozen=True)
class Panel:
    """One set of axes in a figure."""

    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    stretched: Metric | None = None  # for a y axis in the log of the distance to its perfect value
    targets: Mapping[float, bool] = field(default_factory=dict)  # y: whether it is the main one


def plain(text: str) -> str:
    """Return the text escaped, so that Matplotlib does not read it as mathematics."""
    return printable(text).replace("$", r"\$")


def tidy(ax: Axes, title: str, x_label: str, y_label: str = "") -> None:
    """Give the axes their labels and our common style."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=_TYPE_SIZE - 1)
    ax.set_title(plain(title), fontsize=_TYPE_SIZE + 1)
    ax.set_xlabel(plain(x_label), fontsize=_TYPE_SIZE)
    ax.set_ylabel(plain(y_label), fontsize=_TYPE_SIZE)


def add_legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    """Add a legend under the figure, which grows to make room. `handles` are by label."""
    if not handles:
        return
    inches = [0.065 * len(label) + 0.6 for label in handles]  # of each entry, roughly
    across = len(handles)
    if sum(inches) > figure.get_figwidth():
        across = max(1, int(figure.get_figwidth() / max(inches)))
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(handles) / across))
    entries = list(handles.values()), list(map(plain, handles))
    figure.legend(
        *entries, loc="outside lower center", ncols=across, frameon=False, fontsize=_TYPE_SIZE
    )


def line_chart(panels: Sequence[Panel], across: int = 2) -> Figure:
    """Return a figure with the panels in a grid, at most `across` in each row."""
    across = min(across, len(panels))
    down = math.ceil(len(panels) / across)
    figure = Figure((max(across * PANEL[0], 4.5), down * PANEL[1]), layout="constrained")
    styles = line_styles([line for panel in panels for line in panel.lines])
    handles: dict[str, Any] = {}
    keys: dict[str, Any] = {}
    for position, panel in enumerate(panels, 1):
        ax = figure.add_subplot(down, across, position)
        tidy(ax, panel.title, panel.x_label, panel.y_label)
        for line in panel.lines:
            handles[line.label] = _draw(ax, line, styles[line.label])
        xs = np.array([x for line in panel.lines if not line.level for x in line.x])
        if len(xs):
            ax.update_datalim([(xs.min(), 0), (xs.max(), 0)], updatey=False)  # diverged points too
            ax.autoscale_view()
            ax.locator_params("x", integer=bool((xs % 1 == 0).all()), min_n_ticks=1, nbins=6)
        if panel.stretched and len(xs):
            _stretch(ax, panel, panel.stretched)
        ax.grid(axis="x" if panel.targets else "both", alpha=0.25, linewidth=0.5)
        keys |= _mark_targets(ax, panel)
        if any(line.on_subset for line in panel.lines):
            keys["On part of the test set"] = draw_hollow(ax, [], [], "0.4")
    add_legend(figure, handles | keys)
    return figure


def line_styles(lines: Sequence[Line]) -> dict[str, dict[str, Any]]:
    """Return a style for each label, so that no two look alike, in colour or in black and white.

    Of the lines that share a colour, such as the settings of one function, the first keeps it.
    The same goes for lines with dark colours.
    """
    colours = {line.label: line.colour for line in lines}
    palette = (*_OTHER_COLOURS, *_COLOURS.values())
    spare = [colour for colour in palette if colour not in colours.values()]
    styles: dict[str, dict[str, Any]] = {}
    for number, (label, colour) in enumerate(colours.items()):
        used = {style["color"] for style in styles.values()}
        alike = used | _DARK_COLOURS if used & _DARK_COLOURS else used
        distinct = [other for other in spare if other not in alike]
        unused = [other for other in spare if other not in used]
        if colour in alike and distinct:
            colour = distinct[0]
        elif colour in used and unused:
            colour = unused[0]
        repeats, dashes = divmod(number, len(_DASHES))
        styles[label] = {
            "color": colour,
            "linestyle": _DASHES[dashes],
            "marker": _MARKERS[repeats % len(_MARKERS)] if repeats else "",
            "linewidth": 1.3 + 0.5 * (repeats // len(_MARKERS)),
            "markersize": 3,
        }
    return styles


def _draw(ax: Axes, line: Line, style: dict[str, Any]) -> Any:
    if line.level:
        return ax.axhline(line.y, **style)
    colour = style["color"]
    if line.band:
        ax.fill_between(line.x, *line.band, color=colour, alpha=0.18, linewidth=0)
    for x, y in line.arrivals:
        ax.plot(x, y, "D", color=colour, markeredgecolor="white", markersize=5.5, zorder=3)
    if line.on_subset:
        xs, ys = (np.take(values, line.on_subset) for values in (line.x, line.y))
        draw_hollow(ax, xs, ys, colour)
    if len(line.x) <= _FEW_POINTS:
        style = style | {"marker": style["marker"] or _MARKERS[0]}
        return ax.plot(line.x, line.y, **style)[0]
    return ax.plot(line.x, line.y, markevery=0.1, **style)[0]


def draw_hollow(ax: Axes, xs: Any, ys: Any, colour: Any) -> Any:
    """Cover a line's markers at these points with hollow ones, and return their legend handle."""
    return ax.plot(xs, ys, "o", color=colour, markerfacecolor="white", markersize=4, zorder=2.5)[0]


def _mark_targets(ax: Axes, panel: Panel) -> dict[str, Any]:
    """Draw a level line at each target, and return their legend entries."""
    keys = {}
    for target, headline in panel.targets.items():
        name = "Best target that all runs reach" if headline else "Target"
        shade, width = ("0.15", 0.7) if headline else ("0.65", 0.5)
        keys[name] = ax.axhline(target, color=shade, linewidth=width, zorder=1)
        if headline:
            where = ax.get_yaxis_transform()
            ax.text(0.01, target, f"{target:.4g}", transform=where, va="bottom", fontsize=7)
    if any(line.arrivals for line in panel.lines):
        (keys["Median arrival"],) = ax.plot([], [], "D", color="0.4", markersize=4.5)
    return keys


def _stretch(ax: Axes, panel: Panel, metric: Metric) -> None:
    """Put the y axis on a log scale of the distance from a perfect score, if its range is wide.

    Otherwise the first steep climb would squeeze the rest of each curve flat.
    """
    values = [*(y for line in panel.lines for y in line.y), *panel.targets]
    # Within this of a perfect value the scale is linear, since 0 has no logarithm.
    linear = 2 * (metric.margin_at(min(values)) or metric.margin)

    def forward(value: Any) -> Any:
        return np.arcsinh((np.asarray(value) - metric.perfect) / linear)

    def back(height: Any) -> Any:
        return metric.perfect + np.sinh(height) * linear

    heights = forward(values)
    if np.ptp(heights) < _WIDE:
        return
    room = 0.05 * np.ptp(heights)
    low, high = heights.min() - room, heights.max() + room
    ax.set_yscale("function", functions=(forward, back))
    ticks, spacing = set(), (high - low) / _TICKS
    for height in np.linspace(low, high, _TICKS):
        # Each tick is rounded as far as the distance to its neighbours allows.
        gap = back(height + spacing / 2) - back(height - spacing / 2)
        unit = 10.0 ** math.floor(math.log10(gap))
        if gap > 5 * unit:
            unit *= 5
        ticks.add(round(round(back(height) / unit) * unit, 10) + 0.0)
    shown = sorted(t for t in ticks if t >= 0 and not metric.beats(t, metric.perfect))
    ax.set_yticks(shown, [f"{tick:g}" for tick in shown])
    ax.set_ylim(back(low), back(high))


def captioned(figure: Figure, caption: str, warnings: Sequence[str] = ()) -> Figure:
    """Attach the caption, and draw the warnings on the figure, which may be copied alone."""
    figure.set_label(printable(" ".join([caption, *warnings])))
    if lines := textwrap.wrap(" ".join(warnings), int(17 * figure.get_figwidth())):
        figure.set_figheight(figure.get_figheight() + 0.14 * len(lines))
        figure.suptitle("\n".join(map(plain, lines)), x=0.01, ha="left", fontsize=7, color="0.3")
    return figure


def as_svg(figure: Figure) -> bytes:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return drawn.getvalue()


def save(figure: Figure, path: Path, origin: Origin | None = None) -> None:
    """Write a .pdf, .png or .svg file, with the caption and the origin in its metadata."""
    origin_lines = origin.lines if origin else []
    about = "\n".join([str(figure.get_label()), *map(printable, origin_lines)])
    metadata = {
        ".pdf": {"Subject": about, "Creator": MAKER},
        ".png": {"Description": about, "Software": MAKER},
        ".svg": {"Description": about, "Creator": MAKER},
    }[path.suffix.lower()]
    # Publishers refuse the Type 3 fonts that Matplotlib puts in a PDF by default.
    with replacing(path) as draft, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(draft, format=path.suffix.lower()[1:], dpi=200, metadata=metadata)
