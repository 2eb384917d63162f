"""Finds a column that marks groups of related rows, such as a patient's number.

If one patient's rows are on both sides of the split, a network can score well by recognising the
patient. The sign of such a column is that its exact value predicts the label far better than a
nearby value does: patient 17 says nothing about patient 18.

An argument called `parts` has the training part's columns, and then the test part's if there is
one.
"""

from functools import cache

import numpy as np

from fts_bench.data.questions import Answer, Question, keep
from fts_bench.data.raw import Column, column_names, has_fractions
from fts_bench.data.splitting import originals
from fts_bench.data.tabular.columns import Roles, is_headed_as_id
from fts_bench.data.tabular.encoding import comparable, side_by_side
from fts_bench.util.seeding import generator

_LEAST_VALUES = 20  # a column with fewer distinct values is an ordinary category
# "Far better": a row of the same value makes at most this share of the error of a neighbour's.
_ERROR_SHARE = 0.25
# The neighbours' errors must be spread over so many rows and values, or they could be noise.
_LEAST_ROWS_IN_ERROR, _LEAST_VALUES_IN_ERROR = 20, 3


def group_numbers(parts: list[list[Column]], group: Column) -> list[np.ndarray]:
    """Return each part's group numbers, from the column `group`. Missing values are one group."""
    pieces = _in_each_part(parts, parts[0].index(group))
    numbers = np.unique(np.concatenate(pieces), return_inverse=True)[1]
    return np.split(numbers, [len(pieces[0])])[: len(parts)]


def group_questions(
    parts: list[list[Column]], roles: Roles, copies: list[Column], labels: np.ndarray
) -> list[Question]:
    """Return a question if any column seems to mark groups.

    `copies` are columns that are asked about already. `labels` are all parts' class numbers, or
    their targets with NaN for any that should not count.
    """
    settled = {*roles.kept, *roles.dropped, *copies}
    suspects = {column for column in roles.columns if column not in settled and not column.fault}
    shares = _marks_of_groups(parts, roles, suspects, labels)
    if not shares:
        return []
    likeliest = min(shares, key=lambda column: (not is_headed_as_id(column), shares[column]))
    return [_question(likeliest, list(shares))]


def dropped_group_notes(parts: list[list[Column]], roles: Roles, labels: np.ndarray) -> list[str]:
    """Return a warning for each dropped column that marks groups: dropping it leaves the leak."""
    classes = 0 if labels.dtype.kind == "f" else len(np.unique(labels))
    # A column with no more values than there are classes was dropped as a copy of the label.
    suspects = {column for column in roles.dropped if len(np.unique(column.filled())) > classes}
    if not suspects:
        return []
    return [
        f"Rows with the same value in {column} have much the same label, and are on both sides of "
        "the split. A network may recognise them by their other inputs. To test on unseen groups, "
        "name that column in --group-column instead of --drop-column."
        for column in _marks_of_groups(parts, roles, suspects, labels)
    ]


def _marks_of_groups(
    parts: list[list[Column]], roles: Roles, suspects: set[Column], labels: np.ndarray
) -> dict[Column, float]:
    """Those of the suspects that mark groups, each with its `_error_share`."""
    rows, labels = _shuffled_rows(labels), _as_ranks(labels)

    @cache
    def first_copies() -> np.ndarray:
        inputs = comparable([roles.inputs_among(part) for part in parts])
        return originals(np.concatenate([side_by_side(part) for part in inputs]))

    shares = {}
    for index, column in enumerate(roles.columns):
        if column not in suspects:
            continue
        pieces = _in_each_part(parts, index)
        if not _could_mark_groups(column, pieces):
            continue
        values = np.concatenate(pieces)
        if _error_share(values[rows], labels[rows]) > _ERROR_SHARE:
            continue
        # Copies of a row predict each other too, but the split already keeps them together.
        contents = np.column_stack([values, labels, first_copies()])[rows]
        distinct = rows[np.sort(np.unique(contents, axis=0, return_index=True)[1])]
        if (share := _error_share(values[distinct], labels[distinct])) <= _ERROR_SHARE:
            shares[column] = share
    return shares


def _question(likeliest: Column, columns: list[Column]) -> Question:
    finding = (
        f"Rows with the same value in {likeliest} have much the same label, though rows with "
        "neighbouring values do not. If such rows are one patient's or one device's, a network "
        "can recognise them in the test part."
    )
    if others := [column for column in columns if column is not likeliest]:
        finding += f" The same goes for {column_names(others)}."
    answers = [
        Answer("To test on unseen groups", [("group_column", likeliest.argument)]),
        Answer("If it is a fair input", keep(columns)),
    ]
    return Question(finding, answers)


def _in_each_part(parts: list[list[Column]], index: int) -> list[np.ndarray]:
    return [part[index].values for part in parts]


def _could_mark_groups(column: Column, pieces: list[np.ndarray]) -> bool:
    """Whether it holds categories or whole numbers that would be on both sides of the split."""
    if not column.is_nominal and has_fractions(column.values):
        return False
    if len(np.unique(column.filled())) < _LEAST_VALUES:
        return False
    return len(pieces) == 1 or bool(np.isin(pieces[1], pieces[0]).any())


def _shuffled_rows(labels: np.ndarray) -> np.ndarray:
    """The rows that count, in a random order that hardly depends on the order of the file."""
    rows = np.flatnonzero(~np.isnan(labels))
    return generator(0).permutation(rows[np.argsort(labels[rows], kind="stable")])


def _as_ranks(labels: np.ndarray) -> np.ndarray:
    """Targets as ranks, so that a few extreme ones cannot decide. Classes stay as they are."""
    if labels.dtype.kind != "f":
        return labels
    _, indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[indices]


def _error_share(values: np.ndarray, labels: np.ndarray) -> float:
    """Return how well rows of the same value predict a label, relative to rows of the next value.

    It is the ratio of their errors, so near 0 means groups. It is 1 if there is too little
    evidence. The rows must come in random order.
    """
    filled = ~np.isnan(values)
    values, labels = values[filled], labels[filled]
    order = np.argsort(values, kind="stable")
    sizes = np.unique(values, return_counts=True)[1]
    labels_by_value = labels[order][np.repeat(sizes > 1, sizes)]  # of values that recur
    sizes = sizes[sizes > 1]
    if 2 * len(sizes) < _LEAST_VALUES or 2 * sizes.sum() < len(values):  # few values recur
        return 1

    # Predict each row's label twice: by the next row of its group, and by a row of the next group.
    starts = np.cumsum(sizes) - sizes
    group = np.repeat(np.arange(len(sizes)), sizes)
    position = np.arange(len(group)) - starts[group]
    neighbour = np.where(group + 1 < len(sizes), group + 1, group - 1)
    same_value = labels_by_value[starts[group] + (position + 1) % sizes[group]]
    next_value = labels_by_value[starts[neighbour] + position % sizes[neighbour]]
    same_value_errors = _errors(labels_by_value, same_value)
    neighbours_errors = _errors(labels_by_value, next_value)

    # Neighbours that predict well show a smooth dependence, which is what networks should learn.
    random_row_errors = _errors(labels, np.roll(labels, 1))
    if neighbours_errors.mean() <= random_row_errors.mean() / 2:
        return 1
    if _effective_count(neighbours_errors) < _LEAST_ROWS_IN_ERROR:
        return 1
    if _effective_count(np.bincount(group, neighbours_errors)) < _LEAST_VALUES_IN_ERROR:
        return 1
    return float(same_value_errors.mean() / neighbours_errors.mean())


def _effective_count(errors: np.ndarray) -> float:
    """Over how many items the errors are spread: n, if n are equal and the others are 0."""
    return float(errors.sum() ** 2 / np.square(errors).sum())


def _errors(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "f":
        return np.square(labels - predictions)
    return (labels != predictions).astype(float)
