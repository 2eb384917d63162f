"""Where a text table starts, and how its cells are written, going by its first lines.

pandas must be told all of this, and `csv.Sniffer` is misled by titles and decimal commas.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fts_bench.data.label_column import LABEL_HEADINGS
from fts_bench.data.labels import GAPS

_NUMBER = re.compile(r"[-+−]?[$€£¥]?[.,]?\d+([.,'’\s]\d+)*\.?(e[-+]?\d+)?\s?[%$€£¥]?|-?inf", re.I)
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
# Before exactly three digits, either mark may group thousands.
_DECIMAL_MARK = re.compile(r"(?![-+]?[1-9]\d{0,2}[.,]\d{3}$)[-+]?\d*([.,])\d+(e[-+]?\d+)?", re.I)


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str | None  # None if the lines do not show it
    skipped: int  # lines before the first example
    header: list[str] | None
    width: int


def split_rows(lines: Iterable[str], separator: str) -> Any:
    """A `csv.reader`, whose type has no public name."""
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_layout(lines: list[str]) -> Layout | None:
    """None if the lines hold no table."""
    if not (separator := _separator(lines)):
        return None
    rows = dict(_rows(lines, separator))
    width = _usual_width(rows.values())
    full = [row for row in rows.values() if len(row) == width]
    body = _Body(full[min(len(full) // 2, 10) :])  # below any title or header
    first = next((line for line, row in rows.items() if body.could_hold(row)), None)
    if first is None:
        return None
    above = [row for line, row in rows.items() if line < first and _could_head(row, width)]
    named = [row for row in above if LABEL_HEADINGS & set(map(str.lower, row))]
    header = (named or above)[-1] if above else None
    if header and len(header) == width - 1 and rows[first][-1]:  # R heads no column of row names
        header = ["", *header]
    cells = (cell for line, row in rows.items() if line >= first for cell in row)
    marks = Counter(match[1] for match in map(_DECIMAL_MARK.fullmatch, cells) if match)
    decimal = "." if separator == "," else max(marks, key=marks.__getitem__, default=None)
    return Layout(separator, decimal, first, header, width)


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, and the number of lines before it."""
    reader, start = split_rows(lines, separator), 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield start, cells
        start = reader.line_num


def _usual_width(rows: Iterable[list[str]]) -> int:
    """Later rows win a tie, since titles come first."""
    widths = [len(row) for row in rows if not row[0].startswith("#")]
    return Counter(reversed(widths or [0])).most_common(1)[0][0]


def _separator(lines: list[str]) -> str | None:
    unquoted = re.sub(r'"[^"]*"', "q", "".join(lines)).splitlines()
    rows = {mark: [row for _, row in _rows(unquoted, mark)] for mark in ";\t|, "}
    possible = [mark for mark in rows if _usual_width(rows[mark]) > 1]

    def numbers_found(mark: str) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for row in rows[mark] for cell in row)

    # Commas and spaces occur within cells too, so they count only where no other mark does.
    return max([m for m in possible if m not in ", "] or possible, key=numbers_found, default=None)


def _could_head(row: list[str], width: int) -> bool:
    # scikit-learn's files open with their counts of rows and inputs, then the classes' names.
    counts = re.fullmatch(rf"\d+,{width - 1}(,\D[^,]*){{2,}}", ",".join(row))
    named = LABEL_HEADINGS & set(map(str.lower, row))
    full = len(row) >= width - 1 and 2 * sum(map(bool, row)) > width
    return bool(named and len(row) > 1) or (full and not counts)


class _Body:
    """What the examples' cells are like, column by column."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.width = len(rows[0])
        self.numbers: dict[int, list[str]] = {}
        self.categories: dict[int, set[str]] = {}  # where a new word would be a surprise
        for place, column in enumerate(zip(*rows, strict=True)):
            cells = [cell.lower() for cell in column if cell.lower() not in GAPS]
            numbers = list(filter(_NUMBER.fullmatch, cells))
            if 10 * len(numbers) >= 9 * len(cells) > 0:
                self.numbers[place] = numbers
            elif 10 * list(Counter(cells).values()).count(1) < len(cells):
                self.categories[place] = set(cells)

    def could_hold(self, row: list[str]) -> bool:
        """False for a title or a header."""
        cells = {n: cell.lower() for n, cell in enumerate(row) if cell.lower() not in GAPS}
        ends_early = len(row) < self.width or not row[-1]
        if ends_early and 2 * sum(map(bool, row)) <= self.width:
            return False
        among_numbers = {n: cell for n, cell in cells.items() if n in self.numbers}
        numbers = {n: cell for n, cell in among_numbers.items() if _NUMBER.fullmatch(cell)}
        strangers = [cell for n, cell in among_numbers.items() if n not in numbers]
        new = [
            cells[n] for n, seen in self.categories.items() if n in cells and cells[n] not in seen
        ]
        if not new and cells.keys() & self.categories and len(row) == self.width:
            return True  # its words recur below, so a stranger among its numbers is a bad cell
        if len(strangers) > len(numbers) or LABEL_HEADINGS & {*strangers, *new}:
            return False
        if strangers or 2 * len(new) > len(self.categories):
            return not self._are_headings(numbers)
        # pandas heads unnamed columns 0, 1, 2 and so on.
        counting = ([str(start + n) for n in range(len(cells))] for start in (0, 1))
        return len(cells) < 3 or list(cells.values()) not in counting

    def _are_headings(self, cells: dict[int, str]) -> bool:
        """Years and wavelengths rise in even steps, or lie outside what is measured under them."""
        if not all(map(_PLAIN_NUMBER.fullmatch, cells.values())):
            return False
        steps = {round(b - a, 6) for a, b in pairwise(map(float, cells.values()))}

        def outside(place: int) -> bool:
            plain = (cell.replace(",", ".") for cell in self.numbers[place])
            below = list(map(float, filter(_PLAIN_NUMBER.fullmatch, plain))) or [0]
            low, high = min(below), max(below)
            return not 2 * low - high <= float(cells[place]) <= 2 * high - low

        return (len(cells) > 2 and len(steps) == 1 and 0 not in steps) or all(map(outside, cells))
