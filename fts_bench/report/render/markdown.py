"""Writes a report's blocks (tables and notes) as Markdown."""

import re
from collections.abc import Sequence

from tabulate import tabulate

from fts_bench.report.blocks import Block, Cell, Notes, Table
from fts_bench.report.origin import Origin
from fts_bench.report.render.layout import printable


def markdown(blocks: Sequence[Block]) -> str:
    """Return the blocks as one document. Terminal plots are left out."""
    paragraphs = []
    for block in blocks:
        if isinstance(block, Table):
            paragraphs += [f"### {_escaped(block.title)}", *map(_escaped, block.caption)]
            paragraphs += [
                _grid(block),
                _escaped(block.key_line),
                _escaped(" ".join(block.notes)),
            ]
        elif isinstance(block, Notes):
            paragraphs += map(_escaped, block.lines)
        elif isinstance(block, Origin):
            code = "\n".join(map(printable, block.lines))
            longest_backticks = max(re.findall("`+", code), default="")
            fence = "```" + longest_backticks  # so that nothing in the code can end the block
            paragraphs.append(f"{fence}shell\n{code}\n{fence}")
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", printable(text))


def _cell(cell: Cell) -> str:
    text = _escaped(f"{cell.number} {cell.verdict}".strip() + cell.marks)
    if cell.bold:
        text = f"**{text}**"
    return f"{text}; {_escaped(cell.note)}" if cell.note else text


def _grid(table: Table) -> str:
    sides = []
    for column in range(len(table.header)):
        # If it were right-aligned, a mark such as * would push its number out of line.
        marked = any(cell.marks for cell in table.column(column))
        sides.append("left" if marked or column in table.prose else "right")
    rows = [list(map(_cell, row)) for row in table.all_rows]
    header = list(map(_escaped, table.header))
    return tabulate(rows, header, "pipe", colalign=sides, disable_numparse=True)
