"""What all renderers share: safe text, and how a wide table wraps and splits."""

import re
from collections.abc import Sequence

from fts_bench.report.blocks import Table

GAP = 2  # characters between two columns
_NARROWEST_PROSE = 20  # characters; the paper's longest label fits
_MOST_NAMING_COLUMNS = 3
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


def printable(text: str) -> str:
    """Return the text with control characters escaped, as they could corrupt a file or terminal."""
    return _CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text)


def total_width(widths: Sequence[int]) -> int:
    """Return the width of these columns side by side, with the gaps between them."""
    return sum(widths) + GAP * (len(widths) - 1)


def wrapped_widths(table: Table, widths: Sequence[int], room: int) -> list[int]:
    """Return the widths, with the widest columns of words narrowed to fit `room` characters."""
    widths = list(widths)
    while total_width(widths) > room and table.prose:
        widest = max(table.prose, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_PROSE:
            break
        widths[widest] -= 1
    return widths


def parts(table: Table, widths: Sequence[int], room: int) -> list[list[int]]:
    """Split a wide table into parts that fit `room` characters, each a list of column indices.

    Every part repeats the first columns, which name the rows.
    """
    naming = list(range(_naming_columns(table)))
    groups = [list(naming)]
    for column in range(len(naming), len(widths)):
        too_wide = total_width([widths[index] for index in (*groups[-1], column)]) > room
        if too_wide and groups[-1] != naming:
            groups.append(list(naming))
        groups[-1].append(column)
    return groups


def _naming_columns(table: Table) -> int:
    """How many of the first columns it takes to tell each row from the others."""
    for columns in range(1, _MOST_NAMING_COLUMNS):
        names = {tuple(row[:columns]) for row in table.rows}
        if columns not in table.prose or len(names) == len(table.rows):
            return columns
    return _MOST_NAMING_COLUMNS
