"""Blocks as Markdown, and rows as CSV. Users' text stays text in each."""

import csv
import io
import re
from typing import Any

from tabulate import tabulate

from fts_bench.report.blocks import Block, Bold, Table, split_marks
from fts_bench.report.origin import Origin


def _text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))
    return f"**{escaped}**" if isinstance(text, Bold) else escaped


def _grid(table: Table) -> str:
    # A mark cannot hang here, so its column goes left, where the digits line up.
    sides = [
        "left"
        if place in table.prose or any(split_marks(cell)[1] for cell in table.column(place))
        else "right"
        for place in range(len(table.header))
    ]
    rows, header = [list(map(_text, row)) for row in table.rows], list(map(_text, table.header))
    return tabulate(rows, header, "pipe", colalign=sides, disable_numparse=True)


def markdown(blocks: list[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts += [f"### {_text(block.title)}", _text(block.caption)]
            parts += [_grid(block), _text(block.legend_text())]
        elif isinstance(block, Origin):
            code = "\n".join(block.lines)
            fence = "```" + max(re.findall("`+", code), default="")
            parts.append(f"{fence}shell\n{code}\n{fence}")
        elif isinstance(block, str):
            parts.append(_text(block))
    return "\n\n".join(filter(None, parts)) + "\n"


def csv_text(rows: list[dict[str, Any]], origin: Origin | None = None) -> str:
    def inert(value: Any) -> Any:
        formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if formula else value  # or a spreadsheet would evaluate it

    text, made = io.StringIO(), origin.to_csv() if origin else {}
    names = [*{key: 0 for row in rows for key in row}, *made]
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: inert(value) for key, value in (row | made).items()} for row in rows)
    return text.getvalue()
