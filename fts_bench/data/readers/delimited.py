"""Reads CSV files with any separator. `layout.py` finds the separator and the header."""

import csv
import re
from array import array
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from fts_bench.data.labels import GAPS
from fts_bench.data.raw import require_room
from fts_bench.data.readers.files import opened_as_text, text_encoding
from fts_bench.data.readers.layout import Layout, find_layout, split_rows
from fts_bench.data.readers.sheet import Sheet, compact, plain_heading
from fts_bench.util.errors import InputError

SAMPLE_LINES = 120  # from which the layout is worked out
_CHUNK_CELLS = 4_000_000
_GAP_CELLS = {*GAPS, *map(str.upper, GAPS), "NaN"}
# Formats that would pass for CSV and be misread: their suffixes, and a pattern in their text.
_OTHER_FORMATS = {
    "ARFF": ({".arff"}, r"(?im)^@relation\s"),
    "LIBSVM": ({".libsvm", ".svm", ".svmlight"}, r"(?m)(^[-+\d.,]+( +\d+:[-+\d.e]+)+ *\n){3}"),
    "JSON": ({".json", ".jsonl"}, r'\A\s*(\[\s*)?\{\s*"'),
}


def read_csv(path: Path) -> Sheet:
    """Return the file's headings and cells. Titles above the header are skipped."""
    with opened_as_text(path, text_encoding(path)) as text:
        first_lines = list(islice(text, SAMPLE_LINES))
        refuse_other_formats(path, "".join(first_lines))
        try:
            layout = find_layout(first_lines)
        except csv.Error as error:
            raise not_whole(path, error) from None
        if not layout:
            raise InputError(
                f"{path} has no rows of examples. Give a table with inputs and a label."
            )
        return read_rows(path, text, layout)


def read_rows(path: Path, text: TextIO, layout: Layout) -> Sheet:
    """Return the table in `text`, whose layout is known. `path` is only for messages."""
    try:
        lines = _checked_lines(path, _from_first_example(text, layout), layout)
        require_room(path, len(lines) * layout.width, 1)
        cells = _parse(_from_first_example(text, layout), layout)
    except csv.Error as error:
        raise not_whole(path, error) from None
    headings = [plain_heading(cell) for cell in (layout.header or [])[: layout.width]]
    headings += [""] * (layout.width - len(headings))
    return Sheet(
        str(path), headings, cells, lines, layout.decimal, ignored_rows=layout.ignored_rows
    )


def not_whole(path: Path, error: csv.Error) -> InputError:
    return InputError(f"{path} is not whole CSV ({error}). Look for an open quote.")


def refuse_other_formats(path: Path, start: str) -> None:
    for name, (suffixes, pattern) in _OTHER_FORMATS.items():
        if suffixes.intersection(map(str.lower, path.suffixes)) or re.search(pattern, start):
            raise InputError(
                f"{path} is in {name} format, which is not read. Save it as CSV, Parquet or .npz."
            )


def _from_first_example(text: TextIO, layout: Layout) -> TextIO:
    """Move the stream to the line of the first example, and return it."""
    text.seek(0)
    for _ in range(layout.skipped):
        text.readline()
    return text


def _checked_lines(path: Path, text: TextIO, layout: Layout) -> Sequence[int]:
    """Return each example's line number, and raise if a row has too few or too many cells.

    pandas would silently pad a short row with missing values.
    """
    lines, reader = array("q"), split_rows(text, layout.separator)
    # Headings beyond the usual row's end mean that every row is short.
    extra_headings = [cell for cell in (layout.header or [])[layout.width :] if cell]
    width = layout.width + len(extra_headings)
    for row in reader:
        if all(cell.strip() in _GAP_CELLS for cell in row):
            continue
        lines.append(layout.skipped + reader.line_num)
        if len(row) < width or any(map(str.strip, row[width:])):
            problem = "some are missing" if len(row) < width else "it has too many"
            raise InputError(
                f"{path} has uneven rows: line {lines[-1]} should have {width} cells, but "
                f"{problem}. Fix or remove that row."
            )
    return lines


def _parse(text: TextIO, layout: Layout) -> list[np.ndarray]:
    """Return the cells by column. Each chunk of rows is narrowed as it is read, to save memory."""
    import pandas as pd

    pieces: list[list[np.ndarray]] = [[] for _ in range(layout.width)]
    try:
        for chunk in pd.read_csv(
            text,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=layout.decimal or ".",
            header=None,
            names=range(layout.width),
            usecols=range(layout.width),
            index_col=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=_GAP_CELLS,
            low_memory=False,
            chunksize=max(1, _CHUNK_CELLS // layout.width),
        ):
            for column_pieces, (_, column) in zip(
                pieces, chunk.dropna(how="all").items(), strict=True
            ):
                column_pieces.append(compact(column))
    except pd.errors.ParserError as error:
        # The file was read to its end a moment ago, so a read that fails now has run out of memory.
        if re.search("out of memory|on source failed|IO callback", str(error)):
            raise MemoryError from None
        raise csv.Error(str(error).rpartition("error: ")[2].strip()) from None
    # Popping frees each column's pieces before the next column is joined.
    return [np.concatenate(pieces.pop(0)) for _ in range(layout.width)]
