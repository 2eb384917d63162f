"""Reads a table with every cell as it was written, for `judge`.

A `Sheet` of examples makes a gap of both `nan` and an empty cell, and rounds long integers. In a
table of runs, those are a divergence, a missing score and a seed. Its header need not be guessed
either, since we know a heading that it must have.
"""

import csv
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from fts_bench.data.readers.delimited import SAMPLE_LINES, not_whole, refuse_other_formats
from fts_bench.data.readers.files import head, opened_as_text, text_encoding
from fts_bench.data.readers.frames import parquet_frame, with_index_as_columns
from fts_bench.data.readers.layout import Row, find_separator, layout_with, split_rows
from fts_bench.data.readers.sheet import plain_heading
from fts_bench.data.readers.workbook import WORKBOOK_SUFFIXES, sheets_as_csv
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import abridged

MAX_ROWS = 100_000
MAX_FILE_BYTES = 200_000_000

IsKeyHeading = Callable[[str], bool]


@dataclass(frozen=True)
class TextTable:
    """A table's headings, which may repeat, and its rows of text."""

    source: str  # for messages
    headings: list[str]
    rows: list[Row]
    lines: list[int]  # each row's number in the file
    line_word: str = "row"  # "line" in a text file
    nan_may_be_empty: bool = False  # pandas holds a missing number as NaN

    def __post_init__(self) -> None:
        if not self.rows:
            raise _no_rows(self.source)

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows]

    def place(self, row: int) -> str:
        """Where a row is, such as "runs.csv, line 7"."""
        return f"{self.source}, {self.line_word} {self.lines[row]}"


def read_text_table(given: Any, is_key_heading: IsKeyHeading) -> TextTable:
    """Return the table in a file or a DataFrame. Its header is the row with a key heading."""
    if hasattr(given, "columns") and hasattr(given, "iloc"):
        return _of_frame("the DataFrame", given)
    if not isinstance(given, str | os.PathLike):
        raise InputError("Give the table of runs: a file, or in Python a pandas DataFrame.")
    path = Path(given).expanduser()
    start = head(path)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Export fewer columns."
        )
    if start.startswith(b"PAR1"):
        return _of_frame(str(path), parquet_frame(path))
    try:
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _of_workbook(path, is_key_heading)
        with opened_as_text(path, text_encoding(path)) as text:
            first_lines = list(islice(text, SAMPLE_LINES))
            refuse_other_formats(path, "".join(first_lines))
            separator = find_separator(first_lines) or ","
            return _of_text(str(path), text, separator, is_key_heading, "line")
    except csv.Error as error:
        raise not_whole(path, error) from None


def _of_frame(source: str, frame: Any) -> TextTable:
    _require_few_enough(source, len(frame))
    frame, _ = with_index_as_columns(frame)
    rows = [
        ["" if cell is None else str(cell).strip() for cell in row]
        for row in frame.itertuples(index=False, name=None)
    ]
    headings = [plain_heading(name) for name in frame.columns]
    return TextTable(source, headings, rows, list(range(1, len(rows) + 1)), nan_may_be_empty=True)


def _of_workbook(path: Path, is_key_heading: IsKeyHeading) -> TextTable:
    sheets = sheets_as_csv(path)
    with_runs = [name for name, text in sheets.items() if _header_line(text, ",", is_key_heading)]
    if len(with_runs) > 1:
        names = abridged([f"'{name}'" for name in with_runs])
        raise InputError(
            f"{path} has runs on the sheets {names}. Save the one to judge as a file of its own."
        )
    name = with_runs[0] if with_runs else next(iter(sheets))
    return _of_text(str(path), sheets[name], ",", is_key_heading, "row")


def _header_line(text: TextIO, separator: str, is_key_heading: IsKeyHeading) -> int | None:
    """Return the line of the widest row with a key heading. A title may hold that word too."""
    text.seek(0)
    reader = split_rows(islice(text, SAMPLE_LINES), separator)
    widths = {}
    for row in reader:
        if any(is_key_heading(plain_heading(cell)) for cell in row):
            widths[reader.line_num] = sum(bool(cell.strip()) for cell in row)
    return max(widths, key=widths.__getitem__, default=None)


def _of_text(
    source: str, text: TextIO, separator: str, is_key_heading: IsKeyHeading, line_word: str
) -> TextTable:
    header_line = _header_line(text, separator, is_key_heading)
    text.seek(0)
    if header_line is None:
        # The caller will ask which column is meant, and needs the likely header for that.
        layout = layout_with(list(islice(text, SAMPLE_LINES)), separator)
        if not layout or not layout.header:
            raise _no_rows(source)
        guessed = [plain_heading(cell) for cell in layout.header]
        return TextTable(source, guessed, [[""] * len(guessed)], [0], line_word)

    reader = split_rows(text, separator)
    header = [
        cell.strip() for cell in next(row for row in reader if reader.line_num == header_line)
    ]
    while not header[-1]:
        header.pop()
    rows, lines = [], []
    for written in reader:
        row = [cell.strip() for cell in written]
        is_comment = bool(row) and row[0].startswith("#") and not any(row[1:])
        if not any(row) or is_comment or row[: len(header)] == header:  # joined files repeat it
            continue
        if len(row) < len(header) or any(row[len(header) :]):
            problem = "some are missing" if len(row) < len(header) else "it has too many"
            raise InputError(
                f"{source} has uneven rows: {line_word} {reader.line_num} should have "
                f"{len(header)} cells, but {problem}. Fix or remove that row."
            )
        rows.append(row)
        lines.append(reader.line_num)
        _require_few_enough(source, len(rows))
    return TextTable(source, [plain_heading(cell) for cell in header], rows, lines, line_word)


def _require_few_enough(source: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"There are more than {MAX_ROWS:,} rows in {source}, which is the limit. Keep one row "
            "for each run, with its final score."
        )


def _no_rows(source: str) -> InputError:
    return InputError(
        f"There are no runs in {source}. Give it a header with activation, seed and your score, "
        "and then a row for each run."
    )
