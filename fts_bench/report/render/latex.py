"""Writes a report's tables as LaTeX, for a paper to `\\input` as it is. It needs no package.

Characters are counted only to choose the layout. TeX then measures the table in the document's
own font, and takes the largest type in which it fits.
"""

import re
import textwrap
from collections.abc import Sequence

from fts_bench.report.blocks import Block, Cell, Notes, Row, Table
from fts_bench.report.origin import Origin
from fts_bench.report.render.latex_text import escaped
from fts_bench.report.render.layout import parts, printable, total_width, wrapped_widths

# The characters that fit in legible type: in one of two columns, and across a narrow page.
_COLUMN, _PAGE = 66, 110
_WRAP_AT = 80  # characters; words wrap before the type gets small
_MOST_LINES = 40  # of tables in one float, so that it fits a page with its notes
_EMS_PER_CHARACTER = 0.52
_PREAMBLE = r"""\medskip\centering\footnotesize
% The rules of booktabs, if the document loads it.
\providecommand{\toprule}{\hline\noalign{\smallskip}}%
\providecommand{\midrule}{\noalign{\smallskip}\hline\noalign{\smallskip}}%
\providecommand{\bottomrule}{\noalign{\smallskip}\hline}%
% \ftsfit sets a tabular in the largest type that fits the line.
\def\ftstry#1#2#3{\ifdim\wd0>\linewidth
  \sbox0{\fontsize{#1}{\numexpr#1+2\relax}\selectfont\setlength{\tabcolsep}{#2}#3}\fi}%
\def\ftsfit#1{\sbox0{#1}\ftstry{8}{3pt}{#1}\ftstry{7}{2.5pt}{#1}%
  \ftstry{6}{2pt}{#1}\ftstry{5}{1.5pt}{#1}\leavevmode\box0\par\medskip}%"""


def latex(blocks: Sequence[Block], label: str = "results", methods: str = "") -> str:
    """Return the tables and notes as one float, or as several if one would not fit a page.

    The methods paragraph and the command that made the result go in comments.
    """
    origins = [block for block in blocks if isinstance(block, Origin)]
    comments = [printable(line.removeprefix("# ")) for origin in origins for line in origin.lines]
    if methods:
        comments += ["", "Methods, to paste into the paper:"]
        comments += textwrap.wrap(
            escaped(methods), 98, break_long_words=False, break_on_hyphens=False
        )
    notes = [line for block in blocks if isinstance(block, Notes) for line in block.lines]
    tables = [block for block in blocks if isinstance(block, Table) and block.rows]
    if not tables:
        body = [escaped(" ".join(notes))]
    elif sum(map(_height, tables)) <= _MOST_LINES:
        body = _float(tables, notes, label)
    else:
        body = _float(tables[:1], notes, label)
        for number, table in enumerate(tables[1:], 2):
            body += _float([table], [], f"{label}-{number}")
    return "\n".join([*(f"% {line}".rstrip() for line in comments), *body, ""])


def _float(tables: list[Table], notes: list[str], label: str) -> list[str]:
    """Return the lines of one `table` environment that holds these tables."""
    first = tables[0]
    narrow = all(total_width(_natural_widths(table)) <= _COLUMN for table in tables)
    environment = "table" if narrow else "table*"
    name = re.sub("[^A-Za-z0-9]+", "-", label).strip("-") or "results"
    lines = [
        rf"\begin{{{environment}}}[tp]",
        rf"\caption{{{escaped(first.title)}.}}",
        rf"\label{{tab:{name}}}",
        _PREAMBLE,
    ]
    for table in tables:
        if table is not first:
            lines.append(rf"{escaped(table.title)}\par\smallskip")
        lines += _tabulars(table)
    key = "; ".join(filter(None, dict.fromkeys(table.key_line for table in tables)))
    table_notes = [note for table in tables for note in table.notes]
    sentences = [text.rstrip(".") + "." for text in (key, *table_notes, *first.caption) if text]
    if below := " ".join([*sentences, *notes]):
        lines.append(rf"\parbox{{\linewidth}}{{\raggedright {escaped(below)}}}")
    return [*lines, rf"\end{{{environment}}}"]


def _height(table: Table) -> int:
    """Return the table's rough height in lines."""
    stacked = sum(any(cell.note for cell in row) for row in table.rows)
    widths = wrapped_widths(table, _natural_widths(table), _WRAP_AT)
    return (len(table.all_rows) + stacked + 3) * len(parts(table, widths, _PAGE))


def _natural_widths(table: Table) -> list[int]:
    """Return each column's width in characters, if nothing wraps."""
    widths = []
    for column, heading in enumerate(table.header):
        texts = [heading]
        for cell in table.column(column):
            texts += [cell.number + cell.marks, cell.verdict, cell.note]
        widths.append(max(map(len, texts)))
    return widths


def _tabulars(table: Table) -> list[str]:
    """Return the table's lines. If it is too wide even with words wrapped, it is split."""
    natural = _natural_widths(table)
    widths = wrapped_widths(table, natural, _WRAP_AT)
    wraps = {column: widths[column] for column in table.prose if widths[column] < natural[column]}
    marked = {column for column in range(len(widths)) if any(c.marks for c in table.column(column))}
    spaced = all(row[0].note for row in table.rows)  # rows of two lines need space between them
    row_end = r"\\ \noalign{\smallskip}" if spaced else r"\\"

    def line(row: Row, shown: list[int], end: str = r"\\") -> str:
        cells = [_cell(row[column], column in marked, wraps.get(column)) for column in shown]
        return f"{' & '.join(cells)} {end}"

    lines = []
    for shown in parts(table, widths, _PAGE):
        sides = "".join("l" if column in table.prose else "r" for column in shown)
        lines += [rf"\ftsfit{{\begin{{tabular}}{{@{{}}{sides}@{{}}}}", r"\toprule"]
        lines += [line([Cell(heading) for heading in table.header], shown), r"\midrule"]
        lines += [line(row, shown, row_end) for row in table.rows]
        if table.footer:
            lines += [r"\midrule", line(table.footer, shown)]
        lines += [r"\bottomrule", r"\end{tabular}}"]
    return lines


def _cell(cell: Cell, in_marked_column: bool, wrap_at: int | None) -> str:
    texts = [escaped(text) for text in (cell.number, cell.verdict, cell.note) if text]
    first, *below = texts or [""]
    if cell.bold:
        first = rf"\textbf{{{first}}}"
    if in_marked_column:  # every cell leaves the same room for a mark, so the digits line up
        mark = rf"\rlap{{{escaped(cell.marks)}}}" if cell.marks else ""
        first += mark + r"\hphantom{*}"
    text = r"\\".join([first, *below])
    if wrap_at:
        ems = wrap_at * _EMS_PER_CHARACTER
        return rf"\parbox[t]{{{ems:.1f}em}}{{\raggedright\strut {text}\strut}}"
    if below:
        return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\end{{tabular}}"
    return text
