"""Decides what a user's labels and inputs are, and whether the task is to classify or regress.

This comes between reading (`readers/`) and splitting (`prepare.py`). Whatever is unclear, or could
leak the labels, becomes a `Question`. All questions are raised together, so that the user can
answer them with one new command.
"""

from dataclasses import dataclass, replace

import numpy as np

from fts_bench.core.dataset import TaskName
from fts_bench.data.choices import Choices
from fts_bench.data.labels import ClassName, class_numbers, is_missing
from fts_bench.data.pixels import are_images
from fts_bench.data.questions import Question, ask
from fts_bench.data.raw import Column, Part, Raw
from fts_bench.data.readers.sheet import Tables
from fts_bench.data.standard_form import checked_parts, require_finite
from fts_bench.data.tabular.columns import Roles, column_roles, input_questions, roles_in_array
from fts_bench.data.tabular.groups import dropped_group_notes, group_numbers, group_questions
from fts_bench.data.tabular.label_column import choose_label
from fts_bench.data.tabular.leaks import copy_questions
from fts_bench.data.tabular.linear_fit import linear_fit_questions
from fts_bench.data.tabular.tables import labelled_examples, typed_columns, with_labels_apart
from fts_bench.data.targets import (
    evident_task,
    gap_codes,
    likelier_task,
    outlier_questions,
    quantities,
    task_question,
)
from fts_bench.util.errors import InputError


@dataclass(frozen=True)
class Examples:
    """Checked examples, not yet split or scaled.

    `inputs`, `labels` and `groups` each have an entry for the training part, and one for the test
    part if the user gave one.
    """

    source: str  # for messages
    inputs: list[list[Column]]
    labels: list[np.ndarray]  # class numbers, or targets
    groups: list[np.ndarray] | None  # by --group-column
    class_names: list[ClassName]  # none in regression
    shape: tuple[int, ...]  # of one example, were its inputs passed on unchanged
    are_images: bool
    label: Column | None  # where the labels came from, in a table
    left_out: dict[Column, str]  # each with its reason
    unlabelled: int  # examples that were left out because they have no label
    notes: list[str]  # on risks that remain after the user's options


def review(raw_data: Raw | Tables, choices: Choices, as_ids: bool) -> Examples:
    """Return the examples that a reader found, or raise `Unclear` with questions about them.

    `as_ids` says that the network looks its inputs up in an embedding, so id columns are inputs.
    """
    if isinstance(raw_data, Raw):
        examples, questions = _review(raw_data, choices, as_ids)
    elif raw_data.labels_apart:
        examples, questions = _review(with_labels_apart(raw_data), choices, as_ids)
    else:
        examples, questions = _review_with_label_column(raw_data, choices, as_ids)
    ask(examples.source, questions)
    return examples


def _review_with_label_column(
    tables: Tables, choices: Choices, as_ids: bool
) -> tuple[Examples, list[Question]]:
    """Review a table, after choosing which of its columns holds the labels."""
    source = tables.train.source
    (columns,) = typed_columns(tables.train)
    label = choose_label(source, columns, choices)
    if not label.question:
        return _review(labelled_examples(tables, columns, label.column), choices, as_ids)
    # Go on as if the first answer had been given, so that its own questions are asked now too.
    try:
        raw = labelled_examples(tables, columns, label.column)
        examples, questions = _review(raw, replace(choices, task=label.task), as_ids)
    except InputError:
        ask(source, [label.question])  # the fault may lie only in our suggestion
        raise
    finding = label.question.finding
    if questions:
        finding += f" The other questions assume {label.column}."
    return examples, [replace(label.question, finding=finding), *questions]


def _review(raw: Raw, choices: Choices, as_ids: bool) -> tuple[Examples, list[Question]]:
    """Return the examples as they would be used, and any questions about them."""
    source = raw.train.source
    given_parts, shape = checked_parts(raw)
    is_flat = len(shape) == 1
    has_label = _labelled_rows(given_parts)
    parts = given_parts[: len(has_label)]
    columns = [_columns(part, rows) for part, rows in zip(parts, has_label, strict=True)]
    parts = [replace(p, labels=p.labels[rows]) for p, rows in zip(parts, has_label, strict=True)]

    # Choose the inputs. Labels that came separately are column 0, and options can name them `y`.
    label = raw.label or Column(0, "y", parts[0].labels)
    if is_flat:
        roles = column_roles(source, columns[0], label, choices, as_ids)
        shape = (roles.inputs_as_ids,)
    else:
        roles = roles_in_array(source, columns[0], label, choices)
    inputs = [roles.inputs_among(part_columns) for part_columns in columns]
    for part, part_inputs, rows in zip(parts, inputs, has_label, strict=True):
        require_finite(part.source, part_inputs, np.flatnonzero(rows) + 1)
    if is_flat and len(parts) > 1:
        _require_inputs_in_test(parts[1].source, inputs[0], inputs[1])
    images = are_images(inputs[0], shape)

    # If the task is unclear it is None, and the labels are read as numbers until it is answered.
    task = choices.task or _evident_task(raw, parts, images)
    if task == "classify":
        class_names, labels = class_numbers(parts)
    else:
        class_names, labels = [], [quantities(part) for part in parts]

    questions, notes = [], []
    all_labels = np.concatenate(labels)
    if not task:
        questions.append(task_question(all_labels, label))
    if task != "classify" and label not in roles.kept:
        questions += outlier_questions(all_labels, label)
    if is_flat:
        are_measurements = not (as_ids or images)
        questions += input_questions(roles, are_measurements)
        questions += _leak_questions(raw, columns, roles, all_labels, task, are_measurements)
        if are_measurements and not roles.group:
            notes = dropped_group_notes(columns, roles, all_labels)

    examples = Examples(
        source,
        inputs,
        labels,
        groups=group_numbers(columns, roles.group) if roles.group else None,
        class_names=class_names,
        shape=shape,
        are_images=images,
        label=raw.label,
        left_out=roles.left_out,
        unlabelled=sum(int((~rows).sum()) for rows in has_label),
        notes=notes,
    )
    return examples, questions


def _labelled_rows(parts: list[Part]) -> list[np.ndarray]:
    """Return a mask of each part's labelled examples. A test part without any gets no mask."""
    has_label = [
        ~is_missing(part.labels) if part.may_lack_labels else np.ones(len(part.labels), bool)
        for part in parts
    ]
    if not has_label[0].any():
        raise InputError(f"No example in {parts[0].source} has a label. Add the labels.")
    return [rows for rows in has_label if rows.any()]


def _columns(part: Part, rows: np.ndarray) -> list[Column]:
    """Return the masked rows of a part's inputs. An array gets one column for each feature."""
    if isinstance(part.inputs, list):
        return part.inputs if rows.all() else [column[rows] for column in part.inputs]
    table = part.inputs if rows.all() else part.inputs[rows]
    table = table.reshape(len(table), -1)
    if table.dtype == bool:
        table = table.view(np.uint8)
    return [Column(number, "", values) for number, values in enumerate(table.T, 1)]


def _require_inputs_in_test(source: str, train: list[Column], test: list[Column]) -> None:
    """Raise if the test part lacks a whole column, which would be filled in without a word."""
    for column, test_column in zip(train, test, strict=True):
        if not len(test_column.filled()) and len(column.filled()) == len(column.values):
            raise InputError(f"{source} lacks {column}. Give both parts the same columns.")


def _evident_task(raw: Raw, parts: list[Part], images: bool) -> TaskName | None:
    """Return the task that the labels show, or None if the user has to be asked."""
    if parts[0].declares_classes:
        return "classify"
    if raw.label and raw.label.fault:
        raise InputError(f"{raw.label.fault} If the labels are classes, add --task classify.")
    labels = np.concatenate([part.labels for part in parts])
    return evident_task(labels, raw.label_headings, images)


def _leak_questions(
    raw: Raw,
    columns: list[list[Column]],
    roles: Roles,
    labels: np.ndarray,
    task: TaskName | None,
    are_measurements: bool,
) -> list[Question]:
    """Return questions about inputs that may reveal the labels.

    `labels` has those of all parts, one after another.
    """
    training_rows = slice(len(columns[0][0].values))
    # If the task is unclear, check for both tasks, so that no answer leads to further questions.
    targets, classes = None, None
    if task != "classify":
        targets = np.where(np.isin(labels, gap_codes(labels)), np.nan, labels)
    if (task or likelier_task(labels)) == "classify":
        classes = np.unique(labels, return_inverse=True)[1]
    outcomes = targets if classes is None else classes
    assert outcomes is not None

    questions, copies = copy_questions(roles, outcomes[training_rows], raw.label_headings)
    if not are_measurements:
        return questions
    if targets is not None:
        questions += linear_fit_questions(roles, copies, targets[training_rows])
    if not roles.group:
        questions += group_questions(columns, roles, copies, outcomes)
    return questions
