"""Writes a report's blocks (tables, notes and rough plots) for a terminal, using Rich.

A table that is too wide first wraps its words, then falls back on its compact form, and is then
split into parts. No number is ever cut. `room` is the width available, in characters.
"""

import io
import string
import textwrap
from collections.abc import Sequence
from itertools import cycle, zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fts_bench.report.blocks import BOLD_MARK, Block, Cell, Curves, Notes, Table
from fts_bench.report.render.layout import GAP, parts, printable, total_width, wrapped_widths

_LEAST_WIDTH = 30  # below this, the terminal's own wrapping does less harm than ours
_FILE_WIDTH = 100
_TIED_EQUALS = "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"  # so that "T = -0.20" is never broken
_TONES = {"good": "green", "bad": "red", "level": "blue", "open": ""}
# Each line of a plot has its own symbol, so that they can be told apart without colour.
_SYMBOLS = "o*+x#=" + string.ascii_uppercase + string.digits
_COLOURS = ("blue", "orange", "cyan", "magenta", "green", "red")

Lines = list[Text]  # of one cell


def as_text(blocks: Sequence[Block]) -> str:
    """Return the blocks as plain text without colour, for a file or for Python's `print`."""
    text = io.StringIO()
    show(blocks, Console(file=text, width=_FILE_WIDTH, color_system=None, force_jupyter=False))
    return text.getvalue()


def show(blocks: Sequence[Block], console: Console) -> None:
    """Print the blocks on the console, fitted to its width."""
    width = max(console.width, _LEAST_WIDTH)
    for number, block in enumerate(blocks):
        if number:
            console.print()
        if isinstance(block, Table):
            lines = _table(block, width)
        elif isinstance(block, Curves):
            lines = [_drawn(block, min(width, _FILE_WIDTH))]
        elif isinstance(block, Notes):
            lines = _paragraphs(block.lines, width)
        else:  # the command is never wrapped, so that it can be pasted
            lines = [Text(printable(line)) for line in block.lines]
        for line in lines:
            console.print(line, soft_wrap=True)


def _wrapped(text: str, width: int, break_words: bool = False) -> list[str]:
    tied = text.replace(" = ", _TIED_EQUALS)
    lines = textwrap.wrap(tied, width, break_long_words=break_words, break_on_hyphens=False)
    return [line.replace(_TIED_EQUALS, " = ") for line in lines]


def _paragraphs(texts: Sequence[str], width: int, style: str = "") -> list[Text]:
    return [Text(line, style) for text in texts for line in _wrapped(printable(text), width)]


def _table(table: Table, room: int) -> list[Text]:
    columns = [_column(table, index) for index in range(len(table.header))]
    natural = [max(line.cell_len for cell in cells for line in cell) for cells in columns]
    widths = wrapped_widths(table, natural, room)
    if table.compact and total_width(widths) > room:
        return _table(table.compact, room)

    lines = _paragraphs([table.title], room, "bold") + _paragraphs(table.caption, room, "dim")
    for part in parts(table, widths, room):
        lines.append(Text())
        lines += _grid(table, [columns[index] for index in part], [widths[index] for index in part])
    return lines + _paragraphs([*_key_lines(table, room), *table.notes], room, "dim")


def _key_lines(table: Table, room: int) -> list[str]:
    """Return the key to the table's marks, broken only between its entries."""
    lines: list[str] = []
    for mark, meaning in table.key.items():
        entry = f"{mark} {meaning}"
        if lines and len(f"{lines[-1]}; {entry}") <= room:
            entry = f"{lines.pop()}; {entry}"
        lines.append(entry)
    return lines


def _grid(table: Table, columns: list[list[Lines]], widths: list[int]) -> list[Text]:
    header, *rows = (_row(cells, widths) for cells in zip(*columns, strict=True))
    rule = Text("─" * total_width(widths))
    spaced = all(cell.note for cell in table.column(0)[: len(table.rows)])
    lines = [*header, rule]
    for number, row in enumerate(rows):
        if number == len(table.rows):  # the footer
            lines.append(rule)
        elif number and spaced:
            lines.append(Text())
        lines += row
    return lines


def _row(cells: Sequence[Lines], widths: list[int]) -> list[Text]:
    folded = [_folded(cell, width) for cell, width in zip(cells, widths, strict=True)]
    lines = []
    for pieces in zip_longest(*folded, fillvalue=Text()):
        line = Text()
        for piece, width in zip(pieces, widths, strict=True):
            line.append_text(piece)
            line.append(" " * (width + GAP - piece.cell_len))
        line.rstrip()
        lines.append(line)
    return lines


def _folded(cell: Lines, width: int) -> Lines:
    """Return the cell's lines, wrapped to the column's width."""
    lines = []
    for line in cell:
        if line.cell_len <= width:
            lines.append(line)
        else:
            lines += [Text(part, line.style) for part in _wrapped(line.plain, width, True)]
    return lines


def _column(table: Table, index: int) -> list[Lines]:
    """Return the lines of a column's heading, and of each of its cells."""
    heading, cells = printable(table.header[index]), table.column(index)
    if index in table.prose:
        numbers = [printable(cell.number) for cell in cells]
    else:
        heading, numbers = _aligned(heading, cells)
    return [[Text(heading, "bold")], *map(_cell, cells, numbers)]


def _aligned(heading: str, cells: list[Cell]) -> tuple[str, list[str]]:
    """A heading and its numbers, padded so that their last digits line up."""
    spreads = [cell.spread for cell in cells if cell.spread]
    same_decimals = len({len(spread.partition(".")[2]) for spread in spreads}) == 1
    spread_width = max(map(len, spreads)) if same_decimals else 0
    numbers = [
        f"{cell.value} ± {cell.spread.rjust(spread_width)}" if cell.spread else cell.value
        for cell in cells
    ]
    # A wide heading may stand over the marks too.
    mark_width = max((len(_marks(cell)) for cell in cells), default=0)
    width = max([cell_len(heading) - mark_width, *map(len, numbers)])
    padded = [number.rjust(width) if number else "" for number in numbers]
    return " " * (width - cell_len(heading)) + heading, padded


def _marks(cell: Cell) -> str:
    return cell.marks + BOLD_MARK if cell.bold else cell.marks


def _cell(cell: Cell, number: str) -> Lines:
    lines = []
    if number:
        lines.append(Text(number + _marks(cell), "bold" if cell.bold else ""))
    if cell.verdict:
        marks = "" if number else cell.marks
        lines.append(Text(cell.verdict + marks, _TONES[cell.tone]))
    if cell.note:
        lines.append(Text(cell.note, "dim"))
    return lines or [Text()]


def _drawn(curves: Curves, width: int) -> Text:
    """Return the curves as a plot made of characters, under their legend."""
    import plotext

    legend = Text(f"{printable(curves.title)}\n", "bold")
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(width, 16)
    styles = zip(cycle(_SYMBOLS), cycle(_COLOURS))
    for (label, (xs, ys)), (symbol, colour) in zip(curves.lines.items(), styles, strict=False):
        plotext.plot(xs, ys, marker=symbol, color=colour)
        legend.append(f"{symbol} {printable(label)}\n", "not bold")
    last = max(xs[-1] for xs, _ in curves.lines.values())
    ticks = [last * quarter / 4 for quarter in range(5)]
    plotext.xticks(ticks, [f"{tick:,.0f}" if tick >= 100 else f"{tick:.3g}" for tick in ticks])
    plotext.xlim(0, last)
    if curves.bottom is not None:
        plotext.ylim(curves.bottom, max(max(ys) for _, ys in curves.lines.values()) + 0.01)
    drawing = Text.from_ansi("\n".join(map(str.rstrip, plotext.build().splitlines())))
    return Text.assemble(legend, drawing)
