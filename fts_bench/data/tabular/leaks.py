"""Finds an input column that is a copy of the label, judging by its values or its heading."""

import numpy as np

from fts_bench.data.questions import Question
from fts_bench.data.raw import Column, column_names, sample_rows
from fts_bench.data.tabular.columns import Roles

_ENOUGH_ROWS = 10  # fewer could match by coincidence


def copy_questions(
    roles: Roles, labels: np.ndarray, label_headings: tuple[str, ...]
) -> tuple[list[Question], list[Column]]:
    """Return questions about inputs that copy the label, and the columns that they are about.

    `labels` are class numbers, or targets with NaN for any that should not count.
    """
    by_cause: dict[str, list[Column]] = {}
    for column in roles.unvouched_inputs:
        if cause := _how_it_copies(column, labels, label_headings):
            by_cause.setdefault(cause, []).append(column)
    questions = []
    for cause, columns in by_cause.items():
        subject = "The input in" if len(columns) == 1 else "Each of the inputs in"
        answers = roles.drop_or_keep(
            columns, "If it gives the label away", "If it is known before the label is"
        )
        questions.append(Question(f"{subject} {column_names(columns)} {cause}.", answers))
    return questions, [column for columns in by_cause.values() for column in columns]


def _how_it_copies(column: Column, labels: np.ndarray, label_headings: tuple[str, ...]) -> str:
    """Return the end of a sentence on how the column copies the label, or "" if it does not."""
    heading = column.heading.lower()
    are_targets = labels.dtype.kind == "f"
    repeats = _equals_targets if are_targets else _has_a_value_for_each_class
    if repeats(column.values, labels):
        return "merely repeats the label, so any network could be perfect"
    if heading in label_headings:
        return "has the label's name"
    # A legitimate feature can identify one class, so its heading must point to the label too.
    prefixes = tuple(f"{name}_" for name in label_headings)
    if not are_targets and heading.startswith(prefixes) and _marks_one_class(column, labels):
        return "is a one-hot column of the label, which identifies one class"
    return ""


def _equals_targets(values: np.ndarray, targets: np.ndarray) -> bool:
    filled = ~np.isnan(values) & ~np.isnan(targets)
    if filled.sum() < _ENOUGH_ROWS:
        return False
    return np.allclose(values[filled], targets[filled], rtol=1e-7, atol=0)


def _has_a_value_for_each_class(values: np.ndarray, classes: np.ndarray) -> bool:
    """Whether each class has one value of its own, wherever the column is filled."""
    sample = sample_rows(len(values))  # which usually settles it
    if _varies_within_a_class(values[sample], classes[sample]):
        return False
    filled = ~np.isnan(values)
    if values[filled].min() == values[filled].max():  # ticks and blanks, so the gaps are a value
        values, filled = filled.astype(float), np.ones_like(filled)
    values, classes = values[filled], classes[filled]
    if _varies_within_a_class(values, classes):
        return False
    seen = len(np.unique(classes))
    has_enough_rows = len(values) >= max(_ENOUGH_ROWS, 2 * seen)
    return has_enough_rows and seen > 1 and len(np.unique(values)) == seen


def _varies_within_a_class(values: np.ndarray, classes: np.ndarray) -> bool:
    filled = ~np.isnan(values)
    value_of_class = np.zeros(classes.max() + 1, values.dtype)
    value_of_class[classes[filled]] = values[filled]
    return bool((value_of_class[classes[filled]] != values[filled]).any())


def _marks_one_class(column: Column, classes: np.ndarray) -> bool:
    """Whether the column has two values, and the higher one picks out exactly one class."""
    distinct = np.unique(column.filled())
    if len(distinct) > 2:
        return False
    marked = column.values == distinct[-1]
    return marked.sum() > 1 and np.array_equal(marked, classes == classes[marked][0])
