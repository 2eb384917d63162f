"""Which of a table's columns holds the labels, if only one reading is plausible."""

import numpy as np

from fts_bench.data.choices import Choices
from fts_bench.data.columns import find_column, has_fractions, identifies_rows
from fts_bench.data.labels import could_be_classes
from fts_bench.data.raw import Column
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import listing

_SURE_HEADINGS = {"label", "labels", "target"}
LABEL_HEADINGS = {*_SURE_HEADINGS, "class", "category", "digit", "y"}  # inputs have these too


def label_column(source: str, columns: list[Column], choices: Choices) -> Column:
    if choices.label is not None:
        return find_column(source, columns, choices.label, "--label-column")
    aside = {find_column(source, columns, name, "--drop-column") for name in choices.drop}
    columns = [column for column in columns if column not in aside]
    found, sure = _quantities(columns) if choices.task == "regress" else _readings(columns)
    if len(found) == 1 and sure:
        return found[0]
    names = [*map(str, found[:5]), *["others"] * (len(found) > 5)]
    problem = f"could have its labels in {listing(names).replace(' and column', ' or column')}"
    raise InputError(
        f"{source} {problem if len(found) > 1 else 'has no label column that is beyond doubt'}. "
        "Name the right one with --label-column, or head it 'label'."
    )


def _quantities(columns: list[Column]) -> tuple[list[Column], bool]:
    """Any number could be the target, so only a heading tells."""
    sure = [column for column in columns if column.heading.lower() in _SURE_HEADINGS]
    beside_x = any(column.heading.lower() == "x" for column in columns)
    places = [columns[0], columns[-1]] if beside_x else columns  # elsewhere, it is a coordinate
    return sure or [c for c in dict.fromkeys(places) if c.heading.lower() == "y"], True


def _readings(columns: list[Column]) -> tuple[list[Column], bool]:
    """The columns that could be the label, and whether one that has no rival may be taken."""
    headings = {column.heading.lower() for column in columns}
    if sure := [column for column in columns if column.heading.lower() in _SURE_HEADINGS]:
        return sure, True
    columns = [c for c in columns if len(c.filled()) and not identifies_rows(c, columns)]
    ends = {*columns[:1], *columns[-1:]}
    likely = LABEL_HEADINGS - ({"y"} if "x" in headings else set())  # beside x, it is a coordinate
    headed = [column for column in columns if column.heading.lower() in likely]
    guesses = headed or [column for column in columns if column.words and not column.fault]
    # Labels usually stand at an end, so a guess there has only the other end as a rival.
    usual_places = ends if headed else set(columns[-1:])
    rivals = ends if set(guesses) <= usual_places else set(columns)
    found = [c for c in columns if c in guesses or (c in rivals and _looks_like_classes(c))]
    if guesses and not headed and not ends & set(guesses) and columns[-1] not in found:
        found.append(columns[-1])  # words in the middle are as likely an input to a regression
    if not found and not any(headings):  # whole numbers at one end only, such as 2, 5 and 10
        found = [c for c in columns if c in ends and _is_few_whole_numbers(c.filled())]
    says_classes = any(column.heading.lower() != "category" for column in headed)
    if (
        found
        and not says_classes
        and columns[-1] not in found
        and has_fractions(columns[-1].values)
    ):
        found.append(columns[-1])  # where a regression has its target
    if guesses and not headed:  # many words, some of them rare, are more likely places or makes
        return found, could_be_classes(guesses[0].filled())
    # Under a heading that says nothing of labels, whole numbers may be a count of rooms.
    return found, bool(headed) or not any(headings)


def _is_few_whole_numbers(values: np.ndarray) -> bool:
    return bool(not has_fractions(values) and 2 <= len(np.unique(values)) <= len(values) / 2)


def _looks_like_classes(column: Column) -> bool:
    values = column.filled()
    if column.words or not _is_few_whole_numbers(values):
        return bool(column.words) and not column.fault
    distinct = np.unique(values).astype(float)
    close = distinct[-1] - distinct[0] < 2 * len(distinct)
    return (
        close and len(values) >= min(len(distinct), 10) * len(distinct) and could_be_classes(values)
    )
