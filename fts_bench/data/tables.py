"""CSV files with a label column."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fts_bench.data.prepare import Part, Raw, require_room
from fts_bench.data.reading import head, opened
from fts_bench.errors import InputError, suggestion

_LABEL_NAMES = ("label", "labels", "class", "target", "category", "digit", "y")
_ROW_NUMBER_NAME = re.compile(r"|.*(id|index)|unnamed: 0")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|-?inf", re.IGNORECASE)
_SAMPLE_LINES = 60


@dataclass
class _Table:
    path: Path
    cells: Any  # a DataFrame, indexed by line number
    has_header: bool
    decimal: str


def read_csv(train_path: Path, test_path: Path | None, label_column: str | None) -> Raw:
    train = _read(train_path)
    label = _label_column(train, label_column)
    numbering = [name for name in train.cells if name != label and _numbers_rows(train, name)]
    inputs = [column for column in train.cells if column != label and column not in numbering]
    notes = [
        f"The column '{column}' only numbers the rows, and was left out." for column in numbering
    ]
    if not label_column and label not in _LABEL_NAMES[:-1]:
        notes.append(f"Labels were read from column '{label}'. --label-column chooses another.")
    test = test_path and _read(test_path)
    if test and test.has_header != train.has_header and test.cells.shape[1] == train.cells.shape[1]:
        test.cells.columns = train.cells.columns
    unlabelled = test and (
        label not in test.cells
        or test.cells[label].isna().all()
        or (not test.has_header and test.cells.shape[1] == len(inputs))
    )
    if test and unlabelled and test.has_header:
        for name in set(test.cells) - set(train.cells):
            if not _numbers_rows(test, name):
                raise InputError(
                    f"{test.path} has no column '{label}', but has '{name}'. "
                    "Give both parts the same columns."
                )
    test_part = _part(test, inputs, label) if test and not unlabelled else None
    return Raw(_part(train, inputs, label), test_part, notes)


def _numbers_rows(table: _Table, name: str) -> bool:
    cells = table.cells[name]
    whole = cells.dtype.kind != "f" or (cells % 1 == 0).all()
    return bool(_ROW_NUMBER_NAME.fullmatch(name) and whole and cells.is_unique)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    trimmed = (line.strip() if separator == " " else line for line in lines)
    return [
        next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in trimmed
    ]


def _layout(path: Path, lines: list[str]) -> tuple[str, int, list[str] | None, int]:
    """The separator, the lines before the data, the header if there is one, and the width."""

    def numbers_found(separator: str) -> int:
        return sum(sum(map(_is_number, row)) for row in _rows(lines, separator) if len(row) > 1)

    # A decimal comma would pass for a separator, so the comma counts only where no other does.
    others = [
        s
        for s in ";\t|"
        if 2 * sum(s in line for line in lines) > sum(map(bool, map(str.strip, lines)))
    ]
    separator = max(others or ", ", key=numbers_found)
    rows = [(n, row) for n, row in enumerate(_rows(lines, separator)) if any(map(str.strip, row))]
    counts = [sum(map(_is_number, row)) for _, row in rows]
    if not any(counts) or max(len(row) for _, row in rows) < 2:
        raise InputError(f"{path} has no rows of numbers. Give a CSV file with inputs and a label.")
    usual = Counter(filter(None, counts)).most_common(1)[0][0]
    width = len(rows[counts.index(usual)][1])

    def is_data(row: list[str], numbers: int) -> bool:
        with_gaps = numbers and len(row) == width and row[-1].strip() and not all(row)
        return bool(with_gaps) or (2 * numbers > usual and 2 * len(row) > width)

    first = next(i for i, (_, row) in enumerate(rows) if is_data(row, counts[i]))
    cells = [cell.strip().lower() for cell in rows[first][1]]
    # pandas heads unnamed columns 0, 1, 2 and so on.
    numbered = [cell for cell in cells if _is_number(cell)]
    counted = len(numbered) > 2 and any(
        numbered == [str(n + k) for n in range(len(numbered))] for k in (0, 1)
    )
    below = {cell.strip().lower() for _, row in rows[first + 1 :] for cell in row}
    counted = counted and not (set(cells) - {"", *numbered}) & below  # or that word is its label
    if counted or set(cells) & set(_LABEL_NAMES[:3]):
        return separator, rows[first][0] + 1, cells, width
    above = [cell.strip().lower() for cell in rows[first - 1][1]] if first else []
    is_header = 2 * sum(map(bool, above)) > usual + 1 or bool(set(above) & set(_LABEL_NAMES))
    if len(above) == width - 1 and cells[-1]:  # R heads no column of row names
        above.insert(0, "")
    return separator, rows[first][0], above if is_header else None, width


def _read(path: Path) -> _Table:
    import pandas as pd

    head(path)
    require_room(path, path.stat().st_size // 4, 8)
    try:
        with opened(path) as file:
            text = io.TextIOWrapper(file, encoding="utf-8-sig")  # type: ignore[type-var]
            lines = [line.rstrip("\n") for line in islice(text, _SAMPLE_LINES)]
            separator, skipped, header, width = _layout(path, lines)
            commas = separator != "," and any(re.search(r"\d,\d", line) for line in lines[skipped:])
            decimal = "," if commas else "."
            text.seek(0)
            for _ in range(skipped):
                text.readline()
            cells = pd.read_csv(
                text,
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal,
                header=None,
                names=range(max(width, len(header or ()))),
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is neither UTF-8 text nor an IDX or .npz file. If it is a table, save it as "
            "CSV UTF-8."
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(
            f"{path} has uneven rows ({cause}, counting from the first row of data). Fix that row."
        ) from None
    if not isinstance(cells.index, pd.RangeIndex):
        raise InputError(f"{path} has too many cells in line {skipped + 1}. Fix that row.")
    cells.index += skipped + 1
    names = dict(enumerate(header or ()))
    cells = cells.dropna(how="all")
    cells = cells[[c for c in cells if names.get(c) or cells[c].notna().any()]]
    cells.columns = [names.get(c, str(n)) for n, c in enumerate(cells, 1)]
    if cells.empty or not cells.columns.is_unique:
        problem = "no examples" if cells.empty else "two columns of one name"
        raise InputError(
            f"{path} has {problem}. Give it one header row, then a row for each example."
        )
    return _Table(path, cells, header is not None, decimal)


def _label_column(table: _Table, wanted: str | None) -> str:
    cells, names = table.cells, list(table.cells)
    if wanted:
        wanted = str(wanted).strip().lower()
        if wanted in names:
            return wanted
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return names[int(wanted) - 1]
        raise InputError(
            f"{table.path} has no column '{wanted}'.{suggestion(wanted, names)} "
            "Give --label-column a name from the header, or a number from 1."
        )
    found = [name for name in _LABEL_NAMES[:-1] if name in names]
    found = found or ["y"] * ("y" in names and "x" not in names)  # beside x, it is a coordinate
    found = found or [
        name
        for name in names
        if not _numbers_rows(table, name)
        and cells[name].dtype.kind == "O"
        and not cells[name].dropna().astype(str).map(_is_number).any()
    ]
    if not found and not table.has_header:
        ends = [cells[name].dropna() for name in (names[0], names[-1])]
        found = [
            end.name
            for end in ends
            if end.dtype.kind in "iuf"
            and (end % 1 == 0).all()
            and 2 <= end.nunique() <= len(end) / 2
        ]
    if len(found) != 1:
        problem = (
            f"could have its labels in column {' or '.join(found)}"
            if found
            else "has no label column"
        )
        raise InputError(
            f"{table.path} {problem}. Head the right one 'label', or name it with --label-column."
        )
    return found[0]


def _part(table: _Table, inputs: list[str], label: str) -> Part:
    import pandas as pd

    if absent := [name for name in inputs if name not in table.cells]:
        raise InputError(
            f"{table.path} lacks the column '{absent[0]}'. Give both parts the same columns."
        )
    numbers = table.cells[inputs]
    for name in (name for name, dtype in numbers.dtypes.items() if dtype.kind == "O"):
        text = numbers[name].astype(str)
        if table.decimal == ",":  # a point may then group thousands, and must not pass
            text = text.str.replace(".", "?").str.replace(",", ".")
        numbers = numbers.assign(**{name: pd.to_numeric(text, errors="coerce")})
    values = numbers.to_numpy(float)
    bad = np.column_stack([~np.isfinite(values), table.cells[label].isna()])
    if bad.any():
        row, column = divmod(int(bad.argmax()), bad.shape[1])
        name = [*inputs, label][column]
        cell = table.cells[name].iloc[row]
        style = " with a decimal comma, as elsewhere in the file" * (table.decimal == ",")
        problem = "a value is missing" if pd.isna(cell) else f"'{cell}' is not a number{style}"
        raise InputError(
            f"{table.path}, line {table.cells.index[row]}, column '{name}': {problem}. "
            "Fill in a number, or remove the row or column."
        )
    labels = table.cells[label].to_numpy()
    *others, last = map(str, labels)
    if labels.dtype == object and last not in others and any(o.startswith(last) for o in others):
        raise InputError(f"{table.path} ends in '{last}': it seems cut short. Get a fresh copy.")
    return Part(str(table.path), values, labels)
