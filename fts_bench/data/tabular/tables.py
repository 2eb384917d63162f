"""Turns sheets of cells into a `Raw` data set of parsed columns and labels.

If there is a test sheet, its columns are matched to the training sheet's by heading, or else by
position.
"""

from dataclasses import replace

import numpy as np

from fts_bench.data.raw import Column, Part, Raw
from fts_bench.data.readers.sheet import Sheet, Tables
from fts_bench.data.tabular.cells import typed
from fts_bench.data.tabular.columns import identifies_rows
from fts_bench.util.errors import InputError


def typed_columns(train: Sheet, test: Sheet | None = None) -> list[list[Column]]:
    """Return a list of parsed columns for each sheet.

    The sheets are parsed together, so that a column has the same type and word numbers in both.
    """

    def place(row: int) -> str:
        return test.place(row - len(train)) if test and row >= len(train) else train.place(row)

    columns = []
    for number, heading in enumerate(train.headings, 1):
        cells = train.cells[number - 1]
        if test:
            cells = np.concatenate([cells, test.cells[number - 1]])
        column = replace(
            typed(Column(number, heading, cells), train.decimal, place),
            in_index=number <= train.index_levels,
            is_categorical=number in train.categorical,
        )
        if heading or len(column.filled()):  # spreadsheets save empty margins too
            columns.append(column)
    if not test:
        return [columns]
    train_columns = [column[: len(train)] for column in columns]
    test_columns = [column[len(train) :] for column in columns]
    return [train_columns, test_columns]


def labelled_examples(tables: Tables, columns: list[Column], label: Column) -> Raw:
    """Return the tables as inputs and labels.

    `columns` are those of the training sheet, and `label` is one of them.
    """
    train = tables.train
    test = _aligned(tables.test, train, columns, label) if tables.test else None
    if not test:
        return Raw(_part(train, columns, label.number), label=label)
    train_columns, test_columns = typed_columns(train, test)
    label = next(column for column in train_columns if column.number == label.number)
    return Raw(
        _part(train, train_columns, label.number), _part(test, test_columns, label.number), label
    )


def with_labels_apart(tables: Tables) -> Raw:
    """Return the data set for DataFrames of inputs whose labels were passed separately."""
    raw = tables.labels_apart
    assert raw
    (columns,) = typed_columns(tables.train)
    if not (tables.test and raw.test):
        return replace(raw, train=replace(raw.train, inputs=columns))
    test = _aligned(tables.test, tables.train, columns, None)
    train_columns, test_columns = typed_columns(tables.train, test)
    return replace(
        raw,
        train=replace(raw.train, inputs=train_columns),
        test=replace(raw.test, inputs=test_columns),
    )


def _aligned(
    test: Sheet, train: Sheet, columns: list[Column], label: Column | None
) -> Sheet | None:
    """Return the test sheet with its columns in the training order, or None if it is unlabelled."""
    remedy = "Give both parts the same columns."
    (test_columns,) = typed_columns(test)
    test_column_of: dict[Column, Column | None]
    if any(test.headings) and any(train.headings):
        by_heading = {column.heading.lower(): column for column in test_columns}
        test_column_of = {column: by_heading.get(column.heading.lower()) for column in columns}
    elif len(test_columns) == len(columns):
        test_column_of = dict(zip(columns, test_columns, strict=True))
    elif label and len(test_columns) == len(columns) - 1:
        return None
    else:
        raise InputError(
            f"{test.source} has {len(test_columns)} columns, and {train.source} has "
            f"{len(columns)}. {remedy}"
        )

    test_label = test_column_of[label] if label else None
    if label and not (test_label and len(test_label.filled())):
        matched = set(test_column_of.values())
        for extra in test_columns:
            if extra not in matched and not identifies_rows(extra, test_columns):
                raise InputError(
                    f"{test.source} has no labels in {label}, but has {extra}. {remedy}"
                )
        return None

    gaps = np.full(len(test), np.nan, np.float32)
    cells = [gaps for _ in train.cells]
    for column, test_column in test_column_of.items():
        if test_column:
            cells[column.number - 1] = test.cells[test_column.number - 1]
        elif not identifies_rows(column, columns):
            raise InputError(f"{test.source} lacks {column}. {remedy}")
    return replace(test, headings=train.headings, cells=cells)


def _part(sheet: Sheet, columns: list[Column], label_number: int) -> Part:
    """Separate a sheet's columns into inputs and labels."""
    label = next(column for column in columns if column.number == label_number)
    labels = label.values
    if label.words:
        # A gap picks the empty word at the end.
        labels = np.array([*label.words, ""])[np.nan_to_num(labels, nan=-1).astype(int)]
        if sheet.is_text and label is columns[-1]:
            _require_whole_last_label(sheet.source, labels)
    inputs = [column for column in columns if column is not label]
    if not inputs:
        raise InputError(f"{sheet.source} has only one column. Give a table with inputs too.")
    return Part(sheet.source, inputs, labels, declares_classes=label.is_categorical)


def _require_whole_last_label(source: str, labels: np.ndarray) -> None:
    """Raise if the file seems to end within its last label, which would add a false class."""
    last, others = str(labels[-1]), np.unique(labels[:-1])
    if last and last not in others and any(other.startswith(last) for other in others):
        raise InputError(f"{source} ends in '{last}': it seems cut short. Get a fresh copy.")
