"""`Sheet` holds a table's cells as they were read from CSV, Excel, Parquet or a DataFrame.

No column has been chosen as the label yet: that is left to `tabular/`.
"""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fts_bench.data.raw import Raw
from fts_bench.util.errors import InputError


@dataclass(frozen=True)
class Sheet:
    """One table's headings and cells. It must have examples, and no heading twice."""

    source: str  # for messages
    headings: list[str]  # all empty if there is no header
    cells: list[np.ndarray]  # by column: numbers, or objects where some are text
    lines: Sequence[int]  # each row's line number in the file, for messages
    decimal: str | None = "."  # None if the file does not show its decimal mark
    is_text: bool = True  # a text file has lines, and can be cut short within a cell
    index_levels: int = 0  # how many of the first columns were a frame's index
    categorical: Container[int] = ()  # the numbers of a frame's unordered categoricals
    ignored_rows: int = 0  # above the examples, such as a title or a row of units

    def __post_init__(self) -> None:
        remedy = "Give it one header row, then a row for each example."
        if not (self.lines and self.cells):
            raise InputError(f"{self.source} has no examples. {remedy}")
        names = [heading.lower() for heading in self.headings if heading]
        if len(set(names)) < len(names):
            raise InputError(f"{self.source} has two columns of one name. {remedy}")

    def __len__(self) -> int:
        return len(self.cells[0])

    def place(self, row: int) -> str:
        """Where a row is, such as "train.csv, line 7"."""
        unit = "line" if self.is_text else "row"
        return f"{self.source}, {unit} {self.lines[min(row, len(self.lines) - 1)]}"


@dataclass(frozen=True)
class Tables:
    """A data set of one sheet, or of one for each part."""

    train: Sheet
    test: Sheet | None = None
    labels_apart: Raw | None = None  # if the sheets hold only inputs: the parts with their labels


def plain_heading(cell: object) -> str:
    """Return the cell as a heading: without single quotes around it, and with single spaces."""
    return re.sub(r"^'(.*)'$", r"\1", " ".join(str(cell).split()))


def compact(column: Any) -> np.ndarray:
    """Return a pandas column in the narrowest type that loses nothing, such as bytes for pixels."""
    if column.dtype.kind == "m":  # a duration is a quantity
        column = column.dt.total_seconds()
    if column.dtype.kind not in "iuf":
        codes, distinct = column.factorize()  # so that equal cells share one string
        return np.array([*distinct, np.nan], object)[codes]
    numbers = column.to_numpy(float, na_value=np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.uint8, np.float32):
            narrow = numbers.astype(dtype)
            if np.array_equal(narrow, numbers, equal_nan=True):
                return narrow
    return numbers.copy()  # a view would keep its whole chunk alive
