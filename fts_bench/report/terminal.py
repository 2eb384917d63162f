"""Blocks as Rich tables. A table that is too wide is split: no number is ever cut."""

import textwrap
from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Bold, Curves, Table

BOLD_MARK = "†"
_GAP = 2
_NARROWEST_PROSE = 20  # the paper's longest row label fits
_LEAST_WIDTH = 30  # below this, the terminal's own wrapping does less harm than ours
_RULED_HEADER = box.Box("    \n    \n ── \n    \n    \n    \n    \n    \n")


def show(blocks: list[Block], console: Console) -> None:
    width = max(console.width, _LEAST_WIDTH)

    def say(text: str, style: str = "") -> None:
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        console.print(Text("\n".join(lines), style), soft_wrap=True)

    for place, block in enumerate(blocks):
        if place and isinstance(block, Table | Curves):
            console.print()
        if isinstance(block, Table):
            say(block.title, "bold")
            say(block.caption, "dim") if block.caption else None
            for part in _fitted(block, width):
                console.print()
                for line in console.render_lines(
                    part, console.options.update_width(10**5), pad=False
                ):
                    text = Text.assemble(*((piece.text, piece.style or "") for piece in line))
                    text.rstrip()
                    console.print(text, soft_wrap=True)
            if block.legend or (place + 1 < len(blocks) and isinstance(blocks[place + 1], str)):
                console.print()
            if block.legend:
                say(block.legend_text(lambda word: f"{word} ({BOLD_MARK})"))
        elif isinstance(block, Curves):
            console.print(_drawn(block, min(width, 100)), soft_wrap=True)
        else:
            say(block)


def _fitted(table: Table, room: int) -> Iterator[RichTable]:
    columns = [
        [Text(heading), *(_cell(row[index]) for row in table.rows)]
        for index, heading in enumerate(table.header)
    ]
    for cells in columns:
        _align_marks(cells)
    widths = [max(cell_len(cell.plain) for cell in cells) for cells in columns]

    def total(shown: list[int]) -> int:
        return sum(widths[index] + _GAP for index in shown) - _GAP

    everything = list(range(len(columns)))
    while total(everything) > room:
        widest = max(table.prose, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_PROSE:
            break
        widths[widest] -= 1
    parts = [[0]]
    for index in everything[1:]:
        if len(parts[-1]) > 1 and total([*parts[-1], index]) > room:
            parts.append([0])
        parts[-1].append(index)
    for shown in parts:
        grid = RichTable(box=_RULED_HEADER, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index in shown:
            side = "left" if index in table.prose else "right"
            grid.add_column(columns[index][0], width=widths[index], justify=side, overflow="fold")  # type: ignore[arg-type]
        for row in range(1, len(table.rows) + 1):
            grid.add_row(*(columns[index][row] for index in shown))
        yield grid


def _cell(text: str) -> Text:
    return Text(text + BOLD_MARK, "bold") if isinstance(text, Bold) else Text(text)


def _align_marks(cells: list[Text]) -> None:
    """Leave room for the marks in the other cells, so that the digits line up."""
    marked = [cell.plain.endswith(("*", BOLD_MARK, NOT_LEARNED_MARK)) for cell in cells]
    if any(marked):
        for cell, has_mark in zip(cells, marked, strict=True):
            cell.append("" if has_mark else "\N{NO-BREAK SPACE}")


def _drawn(curves: Curves, width: int) -> Text:
    import plotext

    # Each line has its own symbol, so that they can be told apart without colour.
    styles = list(zip("o*+x#=", ("blue", "orange", "cyan", "magenta", "green", "red"), strict=True))
    legend = Text(f"{curves.title}\n", "bold")
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(width, 16)
    for index, (label, (xs, ys)) in enumerate(curves.lines.items()):
        marker, colour = styles[index % len(styles)]
        plotext.plot(xs, ys, marker=marker, color=colour)
        legend.append(f"{marker} {label}\n", "not bold")
    last = max(xs[-1] for xs, _ in curves.lines.values())
    plotext.xticks(
        [last * part / 4 for part in range(5)], [f"{last * p / 4:.3g}" for p in range(5)]
    )
    plotext.xlim(0, last)
    if curves.bottom is not None:
        plotext.ylim(curves.bottom, max(max(ys) for _, ys in curves.lines.values()) + 0.01)
    drawing = Text.from_ansi("\n".join(map(str.rstrip, plotext.build().splitlines())))
    return Text.assemble(legend, drawing)
