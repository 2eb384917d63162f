"""Blocks as Rich tables. A table that is too wide is split: no number is ever cut."""

import textwrap
from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from fts_bench.report.blocks import Block, Bold, Curves, Outcome, Table, split_marks
from fts_bench.report.origin import Origin

BOLD_MARK = "†"
_GAP = 2
_NARROWEST_PROSE = 20  # the paper's longest row label fits
_LEAST_WIDTH = 30  # below this, the terminal's own wrapping does less harm than ours
_TIED_EQUALS = "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"
_TONES = {"good": "green", "bad": "red", "level": "blue", "open": ""}
_RULED_HEADER = box.Box("    \n    \n ── \n    \n    \n    \n    \n    \n")


def show(blocks: list[Block], console: Console) -> None:
    width = max(console.width, _LEAST_WIDTH)

    def say(text: str, style: str = "") -> None:
        tied = text.replace(" = ", _TIED_EQUALS)  # so that no line ends within (T = -0.20)
        lines = textwrap.fill(tied, width, break_long_words=False, break_on_hyphens=False)
        console.print(Text(lines.replace(_TIED_EQUALS, " = "), style), soft_wrap=True)

    for place, block in enumerate(blocks):
        if place and not (isinstance(block, str) and isinstance(blocks[place - 1], str)):
            console.print()
        if isinstance(block, Table):
            say(block.title, "bold")
            say(block.caption, "dim") if block.caption else None
            for number, part in enumerate(_fitted(block, width)):
                console.print() if number or block.caption else None
                for line in console.render_lines(
                    part, console.options.update_width(10**5), pad=False
                ):
                    text = Text.assemble(*((piece.text, piece.style or "") for piece in line))
                    text.rstrip()
                    console.print(text, soft_wrap=True)
            if legend := block.legend_text(lambda word: f"{word} ({BOLD_MARK})"):
                say(legend, "dim")
        elif isinstance(block, Curves):
            console.print(_drawn(block, min(width, 100)), soft_wrap=True)
        elif isinstance(block, Origin):  # never wrapped, so that it can be pasted
            console.print(Text("\n".join(block.lines)), soft_wrap=True)
        else:
            say(block)


def _fitted(table: Table, room: int) -> Iterator[RichTable]:
    columns = [_column(table, place) for place in range(len(table.header))]
    widths = [max(cell_len(cell.plain) for cell in cells) for cells in columns]

    def total(shown: list[int]) -> int:
        return sum(widths[index] + _GAP for index in shown) - _GAP

    everything = list(range(len(columns)))
    while total(everything) > room:
        widest = max(table.prose, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_PROSE:
            break
        widths[widest] -= 1
    for shown in table.parts(lambda shown: total(shown) <= room):
        grid = RichTable(box=_RULED_HEADER, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index in shown:
            grid.add_column(columns[index][0], width=widths[index], overflow="fold")
        for row in range(1, len(table.rows) + 1):
            grid.add_row(*(columns[index][row] for index in shown))
        yield grid


def _column(table: Table, place: int) -> list[Text]:
    """With its heading. Numbers are aligned here, since Rich would align their marks instead."""
    cells = [table.header[place], *table.column(place)]
    texts = [cell + BOLD_MARK * isinstance(cell, Bold) for cell in cells]
    if place not in table.prose:
        bodies = [cells[0], *(split_marks(cell)[0] for cell in cells[1:])]
        marks = [text.removeprefix(body) for text, body in zip(texts, bodies, strict=True)]
        spreads = [body.partition(" ± ")[2] for body in bodies]
        room = max(map(len, spreads))
        for row in (row for row, spread in enumerate(spreads) if spread):
            bodies[row] = bodies[row].removesuffix(spreads[row]) + spreads[row].rjust(room)
        # A heading may stand over the marks too.
        room = max(map(cell_len, ["", *bodies[1:]]))
        room = max(room, cell_len(bodies[0]) - max(map(len, marks)))
        texts = [
            " " * (room - cell_len(body)) + body + mark
            for body, mark in zip(bodies, marks, strict=True)
        ]
    return [Text(text, _style(cell)) for text, cell in zip(texts, cells, strict=True)]


def _style(cell: str) -> str:
    return _TONES[cell.tone] if isinstance(cell, Outcome) else "bold" * isinstance(cell, Bold)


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
