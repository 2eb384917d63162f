"""Tables with a label column: one file, or one for each part."""

from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from fts_bench.data.cells import typed
from fts_bench.data.choices import Choices
from fts_bench.data.columns import identifies_rows
from fts_bench.data.label_column import label_column
from fts_bench.data.raw import Column, Part, Raw
from fts_bench.data.sheets import Sheet, read_sheet
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count


def read_tables(train_path: Path, test_path: Path | None, choices: Choices) -> Raw:
    return labelled(read_sheet(train_path), read_sheet(test_path) if test_path else None, choices)


def labelled(train: Sheet, given_test: Sheet | None, choices: Choices) -> Raw:
    (columns,) = _typed(train)
    label = label_column(train.source, columns, choices)
    test = _aligned(given_test, train, columns, label) if given_test else None
    if not test:
        return Raw(_part(train, columns, label.number), label=label)
    first, second = _typed(train, test)
    return Raw(_part(train, first, label.number), _part(test, second, label.number), label)


def unlabelled(train: Sheet, test: Sheet | None = None) -> list[list[Column]]:
    """The columns of each part, where the labels are apart."""
    alone = _typed(train)
    aligned = _aligned(test, train, alone[0], None) if test else None
    return _typed(train, aligned) if aligned else alone


def _typed(*sheets: Sheet) -> list[list[Column]]:
    """Each sheet's columns. A column is of one kind, and a word has one number, in all of them."""
    first, starts = sheets[0], [0, *accumulate(map(len, sheets))]

    def place(row: int) -> str:
        return first.place(row) if row < len(first) else sheets[-1].place(row - len(first))

    whole = []
    for number, heading in enumerate(first.headings, 1):
        pieces = [sheet.cells[number - 1] for sheet in sheets]
        cells = np.concatenate(pieces) if pieces[1:] else pieces[0]  # one is not worth a copy
        column = replace(
            typed(Column(number, heading, cells), first.decimal, place),
            in_index=number <= first.index_levels,
            is_categorical=number in first.categorical,
        )
        whole += [column] * _is_used(column)
    return [[column[start:end] for column in whole] for start, end in pairwise(starts)]


def _is_used(column: Column) -> bool:
    """False for the margins that a spreadsheet saves."""
    return bool(column.heading or len(column.filled()))


def _aligned(
    test: Sheet, train: Sheet, columns: list[Column], label: Column | None
) -> Sheet | None:
    """The test part with its columns where the training part has them; None if it is unlabelled."""
    (own,) = _typed(test)
    if any(test.headings) and any(train.headings):
        by_heading = {column.heading.lower(): column for column in own}
        found = [by_heading.get(column.heading.lower()) for column in columns]
    elif len(own) == len(columns):
        found = list(own)
    elif label and len(own) == len(columns) - 1:
        return None
    else:
        raise InputError(
            f"{test.source} has {len(own)} columns, and {train.source} has {len(columns)}. "
            "Give both parts the same columns."
        )
    labels = label and found[columns.index(label)]
    if label and (labels is None or not len(labels.filled())):
        for stranger in (c for c in own if c not in found and not identifies_rows(c, own)):
            raise InputError(
                f"{test.source} has no labels in {label}, but has {stranger}. "
                "Give both parts the same columns."
            )
        return None
    cells = [np.full(len(test), np.nan, np.float32)] * len(train.cells)
    for column, twin in zip(columns, found, strict=True):
        if twin:
            cells[column.number - 1] = test.cells[twin.number - 1]
        elif not identifies_rows(column, columns):
            raise InputError(f"{test.source} lacks {column}. Give both parts the same columns.")
    test.headings, test.cells = train.headings, cells
    return test


def _part(sheet: Sheet, columns: list[Column], label_number: int) -> Part:
    label = next(column for column in columns if column.number == label_number)
    if (gaps := np.isnan(label.values)).any():
        raise InputError(
            f"{sheet.place(int(gaps.argmax()))}, {label}: the label is missing, as in "
            f"{count(int(gaps.sum()), 'row')} in all. Add labels or remove such rows. If NA or ? "
            "is a class, rename it."
        )
    labels = label.values
    if label.words:
        labels = np.array(label.words)[labels.astype(int)]
        last, others = str(labels[-1]), np.unique(labels[:-1])
        ends_the_file = sheet.is_text and label is columns[-1] and last not in others
        if ends_the_file and any(other.startswith(last) for other in others):
            raise InputError(
                f"{sheet.source} ends in '{last}': it seems cut short. Get a fresh copy."
            )
    return Part(sheet.source, [column for column in columns if column is not label], labels)
