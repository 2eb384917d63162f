"""Blocks as Markdown, LaTeX and HTML, and rows as CSV. Users' text stays text in each."""

import csv
import html
import io
import re
from collections.abc import Callable
from typing import Any

from tabulate import LATEX_ESCAPE_RULES, tabulate

from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Bold, Curves, Table

_LATEX_LINE = 84  # characters of a table that fit the article class's line
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho
sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
_LATEX = str.maketrans(
    LATEX_ESCAPE_RULES
    | {"|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "·": r"$\cdot$"}
    | {letter: f"$\\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)}
    | {low: f"$_{digit}$" for digit, low in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {high: f"$^{digit}$" for digit, high in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {"√": r"$\surd$", "−": "$-$", "≥": r"$\ge$", "≠": r"$\ne$", "⋅": r"$\cdot$"}
    | {"±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$"}
    | {NOT_LEARNED_MARK: r"\ddag{}"}
)


def _grid(table: Table, style: str, escape: Callable[[str], str], bold: str) -> str:
    def cell(text: str) -> str:
        return bold % escape(text) if isinstance(text, Bold) else escape(text)

    rows = [list(map(cell, row)) for row in table.rows]
    header = list(map(escape, table.header))
    return tabulate(rows, header, style, colalign=table.alignments, disable_numparse=True)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", _one_line(text))


def markdown(blocks: list[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts += [f"### {_markdown_text(block.title)}", _markdown_text(block.caption)]
            parts += [
                _grid(block, "pipe", _markdown_text, "**%s**"),
                _markdown_text(block.legend_text()),
            ]
        elif not isinstance(block, Curves):
            parts.append(_markdown_text(block))
    return "\n\n".join(filter(None, parts)) + "\n"


def _latex_text(text: str) -> str:
    escaped = re.sub("-(?=-)", "-{}", _one_line(text).translate(_LATEX))
    return re.sub(r"(?:(?<![\w}-])|(?<=\[\}))-(?=\d)", "$-$", escaped)


def _latex_cell(text: str) -> str:
    """A mark hangs in the margin, so that the digits line up."""
    hung = re.sub(r"(?<=\d)\{\*\}$", r"\\rlap{*}", _latex_text(text))
    return re.sub(r"(?<=\d)\\ddag\{\}$", r"\\rlap{\\ddag}", hung)


def _latex_columns(table: Table) -> str:
    """Columns of words share the room that the numbers leave, if the table is too wide."""
    widths = [max(map(len, cells)) for cells in zip(table.header, *table.rows, strict=True)]
    wordy = [column for column in table.prose if widths[column] > 20]
    asked = sum(widths[column] for column in wordy)
    room = _LATEX_LINE - 2 * len(widths) - (sum(widths) - asked)
    kinds = [side[0] for side in table.alignments]
    for column in wordy if asked > room else ():
        share = max(room * widths[column] / asked, 12) / _LATEX_LINE
        kinds[column] = rf"p{{{share:.2f}\linewidth}}"
    return "".join(kinds)


def latex(blocks: list[Block]) -> str:
    """To `\\input` as it is: it needs no package. Commands hold local paths, and are left out."""
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            caption = _latex_text(
                f"{block.title}. {block.caption.rstrip('.')}. {block.legend_text()}"
            )
            lines = [
                r"\begin{table}[htbp]",
                rf"\caption{{{caption}}}",
                r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{4.5pt}",
                rf"\begin{{tabular}}{{{_latex_columns(block)}}}",
                _grid(block, "latex_raw", _latex_cell, r"\textbf{%s}").partition("\n")[2],
                r"\end{table}",
            ]
            parts.append("\n".join(lines))
        elif not isinstance(block, Curves):
            parts.append(_latex_text(block))
    return "\n\n".join(parts) + "\n"


def html_fragment(blocks: list[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts.append(f"<h3>{html.escape(block.title)}</h3>")
            if block.caption:
                parts.append(f"<p><small>{html.escape(block.caption)}</small></p>")
            parts.append(_grid(block, "unsafehtml", html.escape, "<strong>%s</strong>"))
            parts += [f"<p>{html.escape(block.legend_text())}</p>"] * bool(block.legend_text())
        elif not isinstance(block, Curves):
            parts.append(f"<p>{html.escape(block)}</p>")
    # The classes keep a notebook's MathJax away from dollar signs.
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def csv_text(rows: list[dict[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if formula else value  # or a spreadsheet would evaluate it

    text = io.StringIO()
    writer = csv.DictWriter(
        text, list({key: 0 for row in rows for key in row}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()
