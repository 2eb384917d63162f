"""The cells of a CSV file, a Parquet file or a pandas frame, before any column has a meaning."""

import csv
import io
import re
from array import array
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from fts_bench.data.labels import GAPS
from fts_bench.data.layout import Layout, find_layout, split_rows
from fts_bench.data.raw import require_room
from fts_bench.data.reading import head, opened
from fts_bench.util.errors import InputError, summary

_SAMPLE_LINES = 120
_CHUNK_CELLS = 4_000_000
_GAP_CELLS = {*GAPS, *map(str.upper, GAPS), "NaN"}
_OTHER_FORMATS = {
    "ARFF": ({".arff"}, r"(?im)^@relation\s"),
    "LIBSVM": ({".libsvm", ".svm", ".svmlight"}, r"(?m)(^[-+\d.,]+( +\d+:[-+\d.e]+)+ *\n){3}"),
    "JSON": ({".json", ".jsonl"}, r'\A\s*(\[\s*)?\{\s*"'),
}


@dataclass
class Sheet:
    source: str  # for messages
    headings: list[str]  # all empty if there is no header
    cells: list[np.ndarray]  # by column: numbers, or objects where some are text
    lines: Sequence[int]  # of each row, for messages
    decimal: str | None = "."
    is_text: bool = True  # which has lines, and can be cut short within a cell
    index_levels: int = 0  # how many of the first columns were a frame's index
    categorical: Container[int] = ()  # the numbers of a frame's unordered categoricals

    def __post_init__(self) -> None:
        named = [heading.lower() for heading in self.headings if heading]
        if not (self.lines and self.cells) or len(set(named)) < len(named):
            problem = "two columns of one name" if self.lines and self.cells else "no examples"
            raise InputError(
                f"{self.source} has {problem}. Give it one header row, then a row for each example."
            )

    def __len__(self) -> int:
        return len(self.cells[0])

    def place(self, row: int) -> str:
        unit = "line" if self.is_text else "row"
        return f"{self.source}, {unit} {self.lines[min(row, len(self.lines) - 1)]}"


def read_sheet(path: Path) -> Sheet:
    return _read_parquet(path) if head(path).startswith(b"PAR1") else _read_csv(path)


def frame_sheet(source: str, frame: Any) -> Sheet:
    """The named levels of its index become columns, so that they can be asked for."""
    levels = [level for level, name in enumerate(frame.index.names) if name and name not in frame]
    frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame
    cells = []
    for name, column in frame.items():
        try:
            cells.append(_compact(column))
        except TypeError:  # of a cell that cannot be hashed
            raise InputError(
                f"{source} has lists or records in column '{name}'. Put one number or word in "
                "each cell, or give the examples as arrays, such as a .npz file."
            ) from None
    names = (" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame)
    return Sheet(
        source,
        list(map(plain_heading, names)),
        cells,
        range(1, len(frame) + 1),
        is_text=False,
        index_levels=len(levels),
        categorical={
            number
            for number, kind in enumerate(frame.dtypes, 1)
            if kind.name == "category" and not kind.ordered
        },
    )


def _read_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    with opened(path) as file:
        try:
            stored = pyarrow.parquet.ParquetFile(file)
            require_room(path, stored.metadata.num_rows * stored.metadata.num_columns, 8)
            frame = stored.read().to_pandas()
        except MemoryError:
            raise
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is cut short or damaged ({summary(error)}). Get a fresh copy."
            ) from None
    return frame_sheet(str(path), frame)


def _read_csv(path: Path) -> Sheet:
    try:
        with opened(path) as file:
            text = io.TextIOWrapper(file, encoding="utf-8-sig")  # type: ignore[type-var]
            layout = _layout(path, list(islice(text, _SAMPLE_LINES)))
            lines = _checked_lines(path, _from_first_example(text, layout), layout)
            require_room(path, len(lines) * layout.width, 1)
            cells = _parse(_from_first_example(text, layout), layout)
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is neither UTF-8 text nor a Parquet, IDX or .npz file. If it is a table, save "
            "it as CSV UTF-8."
        ) from None
    except csv.Error as error:
        raise InputError(f"{path} is not whole CSV ({error}). Look for an open quote.") from None
    headings = [*map(plain_heading, layout.header or ()), *[""] * layout.width][: layout.width]
    return Sheet(str(path), headings, cells, lines, layout.decimal)


def plain_heading(cell: object) -> str:
    return re.sub(r"^'(.*)'$", r"\1", " ".join(str(cell).split()))


def _layout(path: Path, lines: list[str]) -> Layout:
    for name, (suffixes, pattern) in _OTHER_FORMATS.items():
        if suffixes & set(map(str.lower, path.suffixes)) or re.search(pattern, "".join(lines)):
            raise InputError(
                f"{path} is in {name} format, which is not read. Save it as CSV, Parquet or .npz."
            )
    if not (layout := find_layout(lines)):
        raise InputError(f"{path} has no rows of examples. Give a table with inputs and a label.")
    return layout


def _from_first_example(text: TextIO, layout: Layout) -> TextIO:
    text.seek(0)
    for _ in range(layout.skipped):
        text.readline()
    return text


def _checked_lines(path: Path, text: TextIO, layout: Layout) -> Sequence[int]:
    """Each example's line. pandas would pad a short row with gaps, and those would be filled in."""
    lines, reader = array("q"), split_rows(text, layout.separator)
    # Headings beyond the usual row's end mean that every row is short.
    width = layout.width + sum(map(bool, (layout.header or [])[layout.width :]))
    for row in reader:
        if any(cell.strip() not in _GAP_CELLS for cell in row):
            lines.append(layout.skipped + reader.line_num)
            if len(row) < width or any(map(str.strip, row[width:])):
                problem = "some are missing" if len(row) < width else "it has too many"
                raise InputError(
                    f"{path} has uneven rows: line {lines[-1]} should have {width} cells, but "
                    f"{problem}. Fix or remove that row."
                )
    return lines


def _parse(text: TextIO, layout: Layout) -> list[np.ndarray]:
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
            for found, (_, column) in zip(pieces, chunk.dropna(how="all").items(), strict=True):
                found.append(_compact(column))
    except pd.errors.ParserError as error:
        # The file was read to its end a moment ago, so a read that fails now has found no room.
        if re.search("out of memory|on source failed|IO callback", str(error)):
            raise MemoryError from None
        raise csv.Error(str(error).rpartition("error: ")[2].strip()) from None
    return [np.concatenate(pieces.pop(0)) for _ in range(layout.width)]


def _compact(column: Any) -> np.ndarray:
    """A pandas column in the narrowest type that loses nothing: pixels take one byte, not eight."""
    if column.dtype.kind == "m":  # a duration is a quantity
        column = column.dt.total_seconds()
    if column.dtype.kind not in "iuf":
        codes, distinct = column.factorize()  # so that equal cells share one string
        return np.array([*distinct, np.nan], object)[codes]
    numbers = column.to_numpy(float, na_value=np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.uint8, np.float32):
            if np.array_equal(narrow := numbers.astype(dtype), numbers, equal_nan=True):
                return narrow
    return numbers.copy()  # a view would keep its whole chunk alive
