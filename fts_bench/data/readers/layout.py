"""Works out a CSV file's separator, decimal mark, header and first example from its first lines.

Rows well down the sample are surely examples. They show what each column holds (`_Body`), and the
first row that fits that pattern is the first example.

pandas must be told all of this. The sniffers of `csv`, DuckDB and CleverCSV take a title, a row of
units or a header of numbers for an example.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fts_bench.data.labels import GAPS, LABEL_HEADINGS

# Any way of showing a number, with grouped thousands, a currency or a percent sign.
_NUMBER = re.compile(r"[-+−]?[$€£¥]?[.,]?\d+([.,'’\s]\d+)*\.?(e[-+]?\d+)?\s?[%$€£¥]?|-?inf", re.I)
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_SPACED_THOUSANDS = re.compile(r"[-+]?\d{1,3}(\s\d{3})+([.,]\d+)?")
# Before exactly three digits, either mark may group thousands, so that shows nothing.
_DECIMAL_MARK = re.compile(r"(?![-+]?[1-9]\d{0,2}[.,]\d{3}$)[-+]?\d*([.,])\d+(e[-+]?\d+)?", re.I)

Row = list[str]


@dataclass(frozen=True)
class Layout:
    """What pandas must be told in order to read the file."""

    separator: str  # a space stands for any run of spaces and tabs
    decimal: str | None  # None if the lines do not show it
    skipped: int  # lines before the first example
    header: Row | None
    width: int  # the number of columns
    ignored_rows: int  # of the skipped lines, how many are neither empty nor the header


def split_rows(lines: Iterable[str], separator: str) -> Any:
    """Return a `csv.reader` over the lines. Its type has no public name, hence `Any`."""
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_layout(lines: list[str]) -> Layout | None:
    """Return the layout of a file's first lines, or None if they hold no table."""
    separator = find_separator(lines)
    return layout_with(lines, separator) if separator else None


def layout_with(lines: list[str], separator: str) -> Layout | None:
    """Return the layout for a known separator, or None if the lines hold no table."""
    rows = _rows_by_line(lines, separator)
    width = _usual_width(rows.values())
    if width < 2:
        return None
    full_rows = [row for row in rows.values() if len(row) == width]
    body = _Body(full_rows[min(len(full_rows) // 2, 10) :])  # well below any title or header
    first = _first_example(rows, body)
    if first is None:
        return None
    rows_above = [row for line, row in rows.items() if line < first]
    header = _header(rows_above, width)
    if header and len(header) == width - 1 and rows[first][-1]:  # R gives row names no heading
        header = ["", *header]
    examples = [row for line, row in rows.items() if line >= first]
    decimal = "." if separator == "," else _commonest_decimal_mark(examples)
    ignored_rows = len(rows_above) - 1 if header else len(rows_above)
    return Layout(separator, decimal, first, header, width, ignored_rows)


def _first_example(rows: dict[int, Row], body: "_Body") -> int | None:
    """Return the number of lines before the first example, or None if there is none."""
    filled_examples = (
        line
        for line, row in rows.items()
        if not _is_sparse(row, body.width) and body.could_hold(row)
    )
    first = next(filled_examples, None)
    if first is None:
        return None
    # A title is sparse too, so a sparse row is an example only if it has numbers and adjoins one.
    for line in reversed([line for line in rows if line < first]):
        row = rows[line]
        if len(row) != body.width or not body.shares_a_number(row) or not body.could_hold(row):
            break
        first = line
    return first


def _is_sparse(row: Row, width: int) -> bool:
    """Whether at least half of its cells are empty, including the last, as in a title."""
    ends_early = len(row) < width or not row[-1]
    return ends_early and not _is_mostly_filled(row, width)


def _rows_by_line(lines: list[str], separator: str) -> dict[int, Row]:
    """Each row that is not empty, under the number of lines before it."""
    reader, rows, start = split_rows(lines, separator), {}, 0
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            rows[start] = cells
        start = reader.line_num
    return rows


def _usual_width(rows: Iterable[Row]) -> int:
    """Return the commonest number of cells in a row. Later rows win a tie: titles come first."""
    widths = [len(row) for row in rows if not row[0].startswith("#")]
    return Counter(reversed(widths or [0])).most_common(1)[0][0]


def find_separator(lines: list[str]) -> str | None:
    """Return the mark that splits most lines and gives the most numbers, or None."""
    unquoted = re.sub(r'"[^"]*"', "quoted", "".join(lines)).splitlines()
    rows = {mark: list(_rows_by_line(unquoted, mark).values()) for mark in ";\t|, "}
    possible = [mark for mark in rows if _usual_width(rows[mark]) > 1]
    if "\t" in possible and " " in possible and _spaces_separate_too(rows["\t"]):
        return " "
    # Commas and spaces occur within cells too, so they count only where no other mark does.
    possible = [mark for mark in possible if mark not in ", "] or possible

    def numbers_found(mark: str) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for row in rows[mark] for cell in row)

    return max(possible, key=numbers_found, default=None)


def _spaces_separate_too(rows: list[Row]) -> bool:
    """Whether most rows have a cell that is itself several numbers with spaces between."""

    def is_several_numbers(cell: str) -> bool:
        pieces = cell.split()
        if len(pieces) < 2 or _SPACED_THOUSANDS.fullmatch(cell):
            return False
        return all(map(_PLAIN_NUMBER.fullmatch, pieces))

    return 2 * sum(any(map(is_several_numbers, row)) for row in rows) > len(rows)


def _commonest_decimal_mark(rows: list[Row]) -> str | None:
    matches = (_DECIMAL_MARK.fullmatch(cell) for row in rows for cell in row)
    marks = Counter(match[1] for match in matches if match)
    return marks.most_common(1)[0][0] if marks else None


def _header(rows_above: list[Row], width: int) -> Row | None:
    """Return the last row with a heading such as `label`, or else the last mostly filled one."""
    naming_a_label = [
        row for row in rows_above if len(row) > 1 and LABEL_HEADINGS & set(map(str.lower, row))
    ]
    candidates = naming_a_label or [row for row in rows_above if _could_head(row, width)]
    return candidates[-1] if candidates else None


def _could_head(row: Row, width: int) -> bool:
    # scikit-learn's files open with their counts of rows and inputs, then the classes' names.
    if re.fullmatch(rf"\d+,{width - 1}(,\D[^,]*){{2,}}", ",".join(row)):
        return False
    return len(row) >= width - 1 and _is_mostly_filled(row, width)


def _is_mostly_filled(row: Row, width: int) -> bool:
    return 2 * sum(map(bool, row)) > width


class _Body:
    """What the examples hold in each column: numbers, a few recurring words, or neither."""

    def __init__(self, rows: list[Row]) -> None:
        self.width = len(rows[0])
        self.numbers: dict[int, list[str]] = {}  # the cells of each column of numbers
        self.categories: dict[int, set[str]] = {}  # of each column whose words recur
        for index, column in enumerate(zip(*rows, strict=True)):
            cells = [cell.lower() for cell in column if cell.lower() not in GAPS]
            numbers = list(filter(_NUMBER.fullmatch, cells))
            seen_once = list(Counter(cells).values()).count(1)
            if cells and len(numbers) >= 0.9 * len(cells):
                self.numbers[index] = numbers
            elif seen_once < 0.1 * len(cells):
                self.categories[index] = set(cells)

    def shares_a_number(self, row: Row) -> bool:
        """Whether a row of full width has a number in any column of numbers."""
        return any(_NUMBER.fullmatch(row[index]) for index in self.numbers)

    def could_hold(self, row: Row) -> bool:
        """Whether the row could be an example, as opposed to a title or a header."""
        cells = {index: cell.lower() for index, cell in enumerate(row) if cell.lower() not in GAPS}
        numbers, words_for_numbers, known_words, new_words = {}, [], [], []
        for index, cell in cells.items():
            if index in self.numbers and _NUMBER.fullmatch(cell):
                numbers[index] = cell
            elif index in self.numbers:
                words_for_numbers.append(cell)
            elif cell in self.categories.get(index, ()):
                known_words.append(cell)
            elif index in self.categories:
                new_words.append(cell)

        # Its words recur below, so a word among its numbers is only a bad cell. Several words and
        # no number make a header, as one with a column 'city' that has the value 'city'.
        has_only_words = len(words_for_numbers) > 1 and not numbers
        if known_words and not new_words and not has_only_words and len(row) == self.width:
            return True
        if len(words_for_numbers) > len(numbers):
            return False
        if LABEL_HEADINGS.intersection([*words_for_numbers, *new_words]):
            return False
        if words_for_numbers or 2 * len(new_words) > len(self.categories):
            return not self._are_headings(numbers)
        return not _are_column_numbers(list(cells.values()))

    def _are_headings(self, cells: dict[int, str]) -> bool:
        """Whether a row's numbers are headings, such as years or wavelengths.

        They are if they rise in even steps, or lie far outside the values under them.
        """
        if not all(map(_PLAIN_NUMBER.fullmatch, cells.values())):
            return False
        steps = {round(b - a, 6) for a, b in pairwise(map(float, cells.values()))}
        if len(cells) > 2 and len(steps) == 1 and 0 not in steps:
            return True
        return all(self._is_far_outside(index, float(cell)) for index, cell in cells.items())

    def _is_far_outside(self, index: int, number: float) -> bool:
        """Whether it lies further from that column's numbers than their range."""
        with_points = (cell.replace(",", ".") for cell in self.numbers[index])
        below = [float(cell) for cell in with_points if _PLAIN_NUMBER.fullmatch(cell)] or [0]
        low, high = min(below), max(below)
        return not low - (high - low) <= number <= high + (high - low)


def _are_column_numbers(cells: list[str]) -> bool:
    """Whether they count from 0 or 1, as the headings that pandas gives to unnamed columns do."""
    counts = ([str(start + index) for index in range(len(cells))] for start in (0, 1))
    return len(cells) >= 3 and cells in counts
