"""Blocks as HTML: a fragment for a notebook, and a report in one file that opens offline."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from fts_bench.report.blocks import Block, Bold, Outcome, SignKey, Table, split_marks
from fts_bench.report.origin import Origin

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
section:first-of-type > div > p:first-child { font-size: 1.1rem; padding: .7rem 1rem;
  background: #f5f7fa; border-left: 4px solid #0072b2 }
p { margin: .6rem 0; overflow-wrap: anywhere }
small, figcaption { color: #555; font-size: .85rem }
table { border-collapse: collapse; display: block; overflow-x: auto; font-size: .9rem;
  font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #e2e2e2; vertical-align: top }
th { border-bottom-color: #888 }
figure { margin: 1.5rem 0 } img { max-width: 100% }
pre { background: #f5f7fa; padding: .7rem 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
summary { cursor: pointer } summary h2 { display: inline; border: 0 } details { margin-top: 2rem }
"""


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: Sequence[Block] = ()
    figures: Sequence["Figure"] = ()
    folded: bool = False


def _cell(text: str, room: int) -> str:
    if isinstance(text, Outcome):
        style = "color: {}; background: {}; padding: .1em .45em; white-space: nowrap"
        return f'<span style="{style.format(*_TONES[text.tone])}">{escape(text.words)}</span>'
    body, marks = map(escape, split_marks(text) if room else (text, ""))
    body = f"<strong>{body}</strong>" if isinstance(text, Bold) else body
    # Every cell leaves the same room for marks, so that the digits line up.
    hung = f"display: inline-block; width: {room}ch; text-align: left; white-space: pre"
    return body + f'<span style="{hung}">{marks}</span>' * bool(room)


def _grid(table: Table) -> str:
    places = range(len(table.header))
    rooms = [
        max((len(split_marks(cell)[1]) for cell in table.column(p)), default=0)
        * (p not in table.prose)
        for p in places
    ]

    def line(tag: str, cells: list[str]) -> str:
        sides = ("left" if p in table.prose else "right; white-space: nowrap" for p in places)
        return "".join(
            f'<{tag} style="text-align: {side}">{_cell(cell, room)}</{tag}>'
            for cell, side, room in zip(cells, sides, rooms, strict=True)
        )

    body = "\n".join(f"<tr>{line('td', row)}</tr>" for row in table.rows)
    head = f"<thead><tr>{line('th', table.header)}</tr></thead>"
    return f"<table>\n{head}\n<tbody>\n{body}\n</tbody>\n</table>"


def fragment(blocks: Sequence[Block]) -> str:
    def small(text: str) -> str:
        return f"<p><small>{escape(text)}</small></p>" * bool(text)

    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts += [f"<h3>{escape(block.title)}</h3>", small(block.caption)]
            legend = (piece for piece in block.legend if not isinstance(piece, SignKey))
            parts += [_grid(block), small("".join(legend).strip())]
        elif isinstance(block, Origin):
            parts.append("<pre>{}</pre>".format(escape("\n".join(block.lines), quote=False)))
        elif isinstance(block, str):
            parts.append(f"<p>{escape(block)}</p>")
    # The classes keep a notebook's MathJax away from dollar signs.
    return "\n".join(
        ['<div class="tex2jax_ignore mathjax_ignore">', *filter(None, parts), "</div>"]
    )


def _picture(figure: "Figure") -> str:
    from fts_bench.report import plots

    source = f"data:image/svg+xml;base64,{base64.b64encode(plots.as_svg(figure)).decode()}"
    caption = escape(str(figure.get_label()))
    image = f'<img alt="{caption.partition(". ")[0]}" src="{source}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _section(section: Section) -> str:
    heading = f"<h2>{escape(section.heading)}</h2>"
    body = "\n".join([fragment(section.blocks), *map(_picture, section.figures)])
    if section.folded:
        return f"<details><summary>{heading}</summary>\n{body}</details>"
    return f"<section>{heading}\n{body}</section>"


def page(title: str, sections: Sequence[Section]) -> str:
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>",
            *(_section(section) for section in sections if section.blocks or section.figures),
            "</html>\n",
        ]
    )
