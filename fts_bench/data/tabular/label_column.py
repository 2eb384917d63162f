"""Picks the column of a table that holds the labels, or asks the user if that is not certain."""

import re
from typing import NamedTuple

import numpy as np

from fts_bench.core.dataset import TaskName
from fts_bench.data.choices import Choices
from fts_bench.data.labels import LABEL_HEADINGS, SURE_LABEL_HEADINGS, counts_from_0_or_1
from fts_bench.data.pixels import are_images, is_headed_as_pixel
from fts_bench.data.questions import Answer, Question, Setting
from fts_bench.data.raw import Column, column_names
from fts_bench.data.tabular.columns import find_columns, identifies_rows, is_headed_as_id, is_index
from fts_bench.data.targets import evident_task, likelier_task
from fts_bench.util.errors import InputError

# These only order the suggestions.
_HINTS = LABEL_HEADINGS | {"outcome", "response", "price", "value"}
_MOST_SUGGESTIONS = 3


class LabelChoice(NamedTuple):
    """The label's column, and the question to ask if it is only a suggestion."""

    column: Column
    question: Question | None = None  # if there is one, the column is only its first answer
    task: TaskName | None = None  # that goes with that answer


def choose_label(source: str, columns: list[Column], choices: Choices) -> LabelChoice:
    """Return the column that --label-column names, or that is plainly the label.

    That is the only one headed `label` or `target`, or the one beside an image's pixels. Otherwise
    the result has a question with the likeliest columns.
    """
    if choices.label is not None:
        (named,) = find_columns(source, columns, (choices.label,), "--label-column")
        return LabelChoice(named)
    excluded = find_columns(source, columns, choices.drop, "--drop-column")
    if choices.group is not None:
        excluded += find_columns(source, columns, (choices.group,), "--group-column")
    candidates = [column for column in columns if column not in excluded]
    if not candidates:
        raise InputError(f"{source} has no column left for the labels. Drop fewer.")

    headed = [column for column in candidates if column.heading.lower() in SURE_LABEL_HEADINGS]
    if len(headed) == 1:
        return LabelChoice(headed[0])
    if headed:
        finding = f"The labels could be in any of {column_names(headed)}."
        return _suggest(finding, headed, choices.task)
    if label := _beside_an_image(candidates):
        return LabelChoice(label)
    likeliest = _likeliest(candidates, choices.task)
    if not likeliest:
        raise InputError(
            f"{source} has too few examples, or no column that looks like labels. Give it a row "
            "for each example, and name the labels' column with --label-column."
        )
    finding = "Which column holds the labels? None is headed 'label' or 'target'."
    return _suggest(finding, likeliest, choices.task)


def _beside_an_image(columns: list[Column]) -> Column | None:
    """The one column at an end that is no pixel, if all the others make an image."""
    has_header = any(column.heading for column in columns)
    columns = [c for c in columns if not is_index(c, has_header) and not is_headed_as_id(c)]
    unlike_pixels = [column for column in columns if not is_headed_as_pixel(column)]
    if len(columns) < 2 or not unlike_pixels:
        return None
    if len(unlike_pixels) == 1:
        return unlike_pixels[0]
    ends = [column for column in (columns[0], columns[-1]) if _names_classes(column)]
    if len(ends) != 1:
        return None
    others = [column for column in columns if column is not ends[0]]
    return ends[0] if are_images(others, (len(others),)) else None


def _names_classes(column: Column) -> bool:
    distinct = np.unique(column.filled())
    return len(distinct) > 1 and (column.is_nominal or counts_from_0_or_1(distinct))


def _likeliest(columns: list[Column], task: TaskName | None) -> list[Column]:
    """Return the columns to suggest, the likeliest first.

    They are one with a heading such as `outcome`, the last, the last numeric one, and the first.
    """

    def is_possible(column: Column) -> bool:
        if task == "regress" and column.words:
            return False
        if 2 * len(column.filled()) < len(column.values):  # as a last column of comments is
            return False
        return len(np.unique(column.filled())) > 1 and not identifies_rows(column, columns)

    def first_possible(candidates: list[Column]) -> list[Column]:
        found = next(filter(is_possible, candidates), None)
        return [found] if found else []

    hinted = [c for c in columns if _HINTS.intersection(re.split(r"[\W_]+", c.heading.lower()))]
    numeric = [column for column in columns if not column.words]
    ranked = []
    for candidates in (hinted[::-1], columns[::-1], numeric[::-1], columns):
        ranked += first_possible(candidates)
    return list(dict.fromkeys(ranked))[:_MOST_SUGGESTIONS]


def _suggest(finding: str, columns: list[Column], given_task: TaskName | None) -> LabelChoice:
    """Ask which column is the label. An answer includes --task if that would be asked next."""
    answers = []
    for column in columns:
        settings: list[Setting] = [("label_column", column.argument)]
        condition = f"If it is {column}"
        if not given_task and (task := _task_to_suggest(column)):
            settings.append(("task", task))
            condition += " and holds classes" if task == "classify" else " and holds a quantity"
        answers.append(Answer(condition, settings))
    task = given_task or _task_to_suggest(columns[0])
    return LabelChoice(columns[0], Question(finding, answers), task)


def _task_to_suggest(column: Column) -> TaskName | None:
    """Return the likelier task for this label, or None if the task is evident without asking."""
    labels = column.filled()
    if column.is_nominal or evident_task(labels, (column.heading.lower(),), are_images=False):
        return None
    return likelier_task(labels)
