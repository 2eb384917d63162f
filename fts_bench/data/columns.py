"""Which of a table's columns are inputs: none that the user dropped, and none that leaks."""

import re
from collections.abc import Iterable

import numpy as np

from fts_bench.data.choices import Choices
from fts_bench.data.raw import Column
from fts_bench.util.errors import InputError, suggestion

AS_ASKED = "as asked"
# "Id" must be a word of its own, and "index" alone: "amount_paid" and "price_index" are inputs.
_ROW_NUMBER_HEADING = re.compile(
    r"(?i:(.*[\W_])?id|(row.?)?index|unnamed: 0|__index_level_\d+__)|.*[a-z]I[dD]"
)
_ENOUGH_ROWS = 10  # fewer fit any pattern by chance
_SAMPLE_ROWS = 1000


def find_column(source: str, columns: list[Column], wanted: str, option: str) -> Column:
    """By heading, in any letter case, or else by number."""
    name = " ".join(wanted.lower().split())
    headed = {column.heading.lower(): column for column in columns if column.heading}
    if found := ({str(column.number): column for column in columns} | headed).get(name):
        return found
    raise InputError(
        f"{source} has no column '{wanted}'.{suggestion(name, headed)} "
        f"Give {option} a name from the header, or a number from 1."
    )


def choose_inputs(
    source: str,
    columns: list[Column],
    label: Column,
    labels: np.ndarray,
    label_headings: tuple[str, ...],
    choices: Choices,
    as_ids: bool,
) -> dict[Column, str]:
    """Why each column that is no input is left out."""

    def find(names: Iterable[str], option: str) -> set[Column]:
        return {find_column(source, [*columns, label], name, option) for name in names}

    dropped, kept = find(choices.drop, "--drop-column"), find(choices.keep, "--keep-column")
    for column in dropped & {label, *kept}:
        other = "holds the labels" if column is label else "--keep-column names too"
        raise InputError(f"--drop-column names {column}, which {other}. Choose one or the other.")
    left_out = {}
    for column in columns:
        if column in dropped:
            left_out[column] = AS_ASKED
        elif not len(column.filled()):
            left_out[column] = "empty"
        elif column in kept:
            continue
        elif column.in_index:
            left_out[column] = "the index"
        elif column.fault and not _is_headed_as_id(column):
            raise InputError(
                f"{column.fault}. Or {option_for('drop', column)} leaves the column out, and "
                f"{option_for('keep', column)} reads it as text."
            )
        elif not as_ids and identifies_rows(column, columns):
            if labels.dtype.kind == "f" and not column.words and not _is_headed_as_id(column):
                raise InputError(
                    f"In {source}, {column} could number the rows, or be an input such as a year. "
                    f"Add {option_for('drop', column)} or {option_for('keep', column)}."
                )
            left_out[column] = "row names" if column.words else "row numbers"
        elif leak := _leak(column, labels, label_headings):
            raise InputError(
                f"In {source}, {column} {leak}. Leave it out with {option_for('drop', column)}, "
                f"or insist with {option_for('keep', column)}."
            )
    if len(left_out) == len(columns):
        raise InputError(
            f"{source} has no column left as an input. Add some, or keep one with --keep-column."
        )
    return left_out


def is_kept(source: str, columns: list[Column], label: Column, choices: Choices) -> bool:
    """Whether --keep-column names the label, which vouches for it as classes."""
    both = [*columns, label]
    return any(find_column(source, both, name, "--keep-column") is label for name in choices.keep)


def identifies_rows(column: Column, table: list[Column]) -> bool:
    """Goes by the values alone, never by their order, which must not reach the result."""
    sample = _sample(column.values)
    if has_fractions(column.values[sample]):
        return False
    values = column.filled()
    if not len(values) or has_fractions(values):
        return False
    distinct = np.unique(values).astype(float)
    if column.words or _is_headed_as_id(column):
        share = 0.5 if column.words and len(distinct) >= _ENOUGH_ROWS else 0.9
        if len(distinct) > share * max(len(values), 2):
            return True
    if column.words or len(distinct) < _ENOUGH_ROWS or np.abs(distinct).max() > 2**53:
        return False
    # A measurement whose values lay this close together would repeat about so many of them.
    steps = np.diff(distinct).astype(np.int64)
    repeats_by_chance = len(distinct) / (3 * np.median(steps) / np.gcd.reduce(steps))
    if repeats_by_chance < 10 and steps.min() < steps.max():
        return False
    repeats = len(values) - len(distinct)
    return repeats <= repeats_by_chance / 20 or all(
        _repeats_only_in_copies(column, table, rows) for rows in (sample, slice(None))
    )


def _sample(values: np.ndarray) -> slice:
    """What must hold of all rows mostly fails on a few, which spares a wide table many passes."""
    return slice(None, None, 1 + len(values) // _SAMPLE_ROWS)


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((np.floor(values) < values).any())


def _is_headed_as_id(column: Column) -> bool:
    return bool(_ROW_NUMBER_HEADING.fullmatch(column.heading))


def _repeats_only_in_copies(column: Column, table: list[Column], rows: slice) -> bool:
    _, first, which = np.unique(column.values[rows], return_index=True, return_inverse=True)
    twin = first[which]
    # Its neighbours first, since an image starts with a blank margin, in which all rows agree.
    others = (other.values[rows] for other in table[column.number :] + table[: column.number])
    return len(table) > 2 and all(np.array_equal(v[twin], v, equal_nan=True) for v in others)


def _leak(column: Column, labels: np.ndarray, label_headings: tuple[str, ...]) -> str:
    """How it gives the label away, if it does."""
    heading = column.heading.lower()
    if _repeats(column.values, labels):
        return "merely repeats the label, so any network could be perfect"
    if heading in label_headings:
        return "has the label's name, so it may give the labels away"
    # Only under such a heading, as feathers may fairly mark the birds.
    prefixes = tuple(f"{name}_" for name in label_headings)
    if heading.startswith(prefixes) and _marks_one_class(column, labels):
        return "is a one-hot column of the label, and gives one class away"
    return ""


def _marks_one_class(column: Column, classes: np.ndarray) -> bool:
    if classes.dtype.kind == "f" or len(distinct := np.unique(column.filled())) > 2:
        return False
    marked = column.values == distinct[-1]
    return marked.sum() > 1 and np.array_equal(marked, classes == classes[marked][0])


def _repeats(values: np.ndarray, classes: np.ndarray) -> bool:
    """Whether each class has one value of its own, wherever the column is filled."""
    if classes.dtype.kind == "f":  # a quantity
        filled = ~np.isnan(values)
        return filled.sum() >= _ENOUGH_ROWS and np.allclose(
            values[filled], classes[filled], 1e-7, 0
        )
    sample = _sample(values)
    if _varies_within(values[sample], classes[sample]):
        return False
    filled = ~np.isnan(values)
    if values[filled].min() == values[filled].max():  # a tick or a blank, so the gaps tell too
        values, filled = filled.astype(float), np.ones_like(filled)
    values, classes = values[filled], classes[filled]
    if _varies_within(values, classes):
        return False
    seen = len(np.unique(classes))
    return len(values) >= max(_ENOUGH_ROWS, 2 * seen) and len(np.unique(values)) == seen > 1


def _varies_within(values: np.ndarray, classes: np.ndarray) -> bool:
    """Whether a class has two values, gaps aside."""
    filled = ~np.isnan(values)
    by_class = np.zeros(classes.max() + 1, values.dtype)
    by_class[classes[filled]] = values[filled]
    return bool((by_class[classes[filled]] != values[filled]).any())


def option_for(verb: str, column: Column) -> str:
    plain = re.fullmatch(r"\w[\w.-]*", column.heading)
    return f"--{verb}-column {column.heading if plain else column.number}"
