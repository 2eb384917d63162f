"""Blocks as HTML: a fragment for a notebook, and a report in one file that opens offline."""

import base64
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from fts_bench.report.blocks import Block, Cell, Notes, Row, Section, Table
from fts_bench.report.origin import Origin
from fts_bench.report.render.layout import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Text and background. The words say the same, for those who cannot tell the colours apart.
_TONES = {
    "good": ("#0b4f30", "#d3f0df"),
    "bad": ("#8a2400", "#fde0d3"),
    "level": ("#0a4770", "#d8ebf8"),
    "open": ("#444", "#ececec"),
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
  max-width: 60rem; margin: auto; padding: 1rem 1.5rem 3rem }
h1 { font-size: 1.6rem; line-height: 1.25 }
h2 { font-size: 1.25rem; margin-top: 2.5rem; border-bottom: 1px solid #ccc }
h3 { font-size: 1rem; margin: 1.8rem 0 .3rem }
.answer { font-size: 1.1rem; padding: .1rem 1rem; background: #f5f7fa;
  border-left: 4px solid #0072b2 }
p { margin: .6rem 0; overflow-wrap: anywhere }
small, figcaption { color: #555; font-size: .85rem }
table { border-collapse: collapse; display: block; overflow-x: auto; font-size: .9rem;
  font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #e2e2e2; vertical-align: top }
th { border-bottom-color: #888 } tfoot td { border-top: 1px solid #888 }
figure { margin: 1.5rem 0 } img { max-width: 100% }
pre { background: #f5f7fa; padding: .7rem 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
summary { cursor: pointer } summary h2 { display: inline; border: 0 } details { margin-top: 2rem }
"""


def page(title: str, sections: Sequence[Section]) -> str:
    """Return a whole HTML document, with its styles and figures inside it."""
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f"<title>{_escaped(title)}</title>",
            f"<style>{_STYLE}</style>",
            f"<h1>{_escaped(title)}</h1>",
            *(_section(section) for section in sections if section.blocks or section.figures),
            "</html>\n",
        ]
    )


def fragment(blocks: Sequence[Block]) -> str:
    """Return the blocks as one `<div>`. Terminal plots are left out."""
    # The classes keep a notebook's MathJax away from dollar signs.
    parts = ['<div class="tex2jax_ignore mathjax_ignore">']
    for block in blocks:
        if isinstance(block, Table):
            parts += [f"<h3>{_escaped(block.title)}</h3>", _small_print(block.caption)]
            parts += [_grid(block), _small_print([block.key_line, " ".join(block.notes)])]
        elif isinstance(block, Notes):
            text = "\n".join(f"<p>{_escaped(line)}</p>" for line in block.lines)
            parts.append(f'<div class="answer">{text}</div>' if block.lead else text)
        elif isinstance(block, Origin):
            code = "\n".join(_escaped(line, quote=False) for line in block.lines)
            parts.append(f"<pre>{code}</pre>")
    return "\n".join([*filter(None, parts), "</div>"])


def _escaped(text: str, quote: bool = True) -> str:
    return escape(printable(text), quote)


def _small_print(lines: Sequence[str]) -> str:
    text = "<br>".join(_escaped(line) for line in lines if line)
    return f"<p><small>{text}</small></p>" if text else ""


def _section(section: Section) -> str:
    heading = f"<h2>{_escaped(section.heading)}</h2>"
    body = "\n".join([fragment(section.blocks), *map(_picture, section.figures)])
    if section.folded:
        return f"<details><summary>{heading}</summary>\n{body}</details>"
    return f"<section>{heading}\n{body}</section>"


def _picture(figure: "Figure") -> str:
    from fts_bench.report.render.plots import as_svg

    source = f"data:image/svg+xml;base64,{base64.b64encode(as_svg(figure)).decode()}"
    caption = _escaped(str(figure.get_label()))
    image = f'<img alt="{caption}" src="{source}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _grid(table: Table) -> str:
    """Return a `<table>`. Its styles are inline, since a notebook does not have the page's."""
    marked = [any(c.marks for c in table.column(column)) for column in range(len(table.header))]

    def line(tag: str, row: Row) -> str:
        cells = []
        for column, cell in enumerate(row):
            side = "left" if column in table.prose else "right; white-space: nowrap"
            cells.append(f'<{tag} style="text-align: {side}">{_cell(cell, marked[column])}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"

    lines = ["<table>", f"<thead>{line('th', list(map(Cell, table.header)))}</thead>"]
    lines += ["<tbody>", *(line("td", row) for row in table.rows), "</tbody>"]
    if table.footer:
        lines.append(f"<tfoot>{line('td', table.footer)}</tfoot>")
    return "\n".join([*lines, "</table>"])


def _cell(cell: Cell, in_marked_column: bool) -> str:
    text = _escaped(cell.number)
    if cell.bold:
        text = f"<strong>{text}</strong>"
    if cell.verdict:
        colour, background = _TONES[cell.tone]
        style = f"color: {colour}; background: {background}; padding: .1em .45em"
        text += f' <span style="{style}; white-space: nowrap">{_escaped(cell.verdict)}</span>'
    if in_marked_column:  # every cell leaves the same room for a mark, so the digits line up
        style = "display: inline-block; width: 1ch; text-align: left"
        text += f'<span style="{style}">{cell.marks}</span>'
    if cell.note:
        text += f"<br><small>{_escaped(cell.note)}</small>"
    return text.strip()
