"""Decides which of a table's columns are inputs, and records why each other one is left out.

An index, an id or a column of names is left out, unless --keep-column names it. Doubtful columns
become questions for the user.
"""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from fts_bench.data.choices import Choices
from fts_bench.data.questions import Answer, Question, Unclear, drop, keep
from fts_bench.data.raw import Column, column_names, has_fractions
from fts_bench.data.tabular.row_numbers import looks_like_row_names, looks_like_row_numbers
from fts_bench.util.errors import InputError, suggestion

# "Id" must be a word of its own, and "index" stand alone: "amount_paid" and "price_index" measure.
_ID_HEADING = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")
_INDEX_HEADING = re.compile(r"(row.?)?index|rownames", re.IGNORECASE)
_PANDAS_INDEX_HEADING = re.compile(r"unnamed: 0(\.\d+)?|__index_level_\d+__", re.IGNORECASE)


@dataclass(frozen=True)
class Roles:
    """What each column of the training part is for. The label's column is not among `columns`."""

    columns: list[Column]
    kept: set[Column] = field(default_factory=set)  # by --keep-column, which may name the label
    dropped: set[Column] = field(default_factory=set)
    group: Column | None = None
    left_out: dict[Column, str] = field(default_factory=dict)  # each with its reason
    inputs_as_ids: int = 0  # how many inputs there would be for a network that looks them up

    @property
    def inputs(self) -> list[Column]:
        return self.inputs_among(self.columns)

    @property
    def unvouched_inputs(self) -> list[Column]:
        """The inputs that the user has not asked to keep."""
        return [column for column in self.inputs if column not in self.kept]

    def drop_or_keep(self, columns: list[Column], to_drop: str, to_keep: str) -> list[Answer]:
        """Return the answers "drop these columns" and "keep them", worded as given.

        Dropping is not offered if it would leave no input.
        """
        keeping = Answer(to_keep, keep(columns))
        if len(columns) == len(self.inputs):
            return [keeping]
        return [Answer(to_drop, drop(columns)), keeping]

    def inputs_among(self, part: list[Column]) -> list[Column]:
        """Return the inputs among the columns of the training part or of the test part."""
        pairs = zip(self.columns, part, strict=True)
        return [in_part for column, in_part in pairs if column not in self.left_out]


def find_columns(
    source: str, columns: list[Column], names: tuple[str, ...], option: str
) -> list[Column]:
    """Return the columns that an option names, by heading in any letter case or else by number."""
    by_heading = {column.heading.lower(): column for column in columns if column.heading}
    by_name = {str(column.number): column for column in columns} | by_heading
    found = []
    for written in names:
        name = " ".join(written.lower().split())
        if name not in by_name:
            raise InputError(
                f"{source} has no column '{written}'.{suggestion(name, by_heading)} "
                f"Give {option} a name from the header, or a number from 1."
            )
        found.append(by_name[name])
    return found


def column_roles(
    source: str, columns: list[Column], label: Column, choices: Choices, as_ids: bool
) -> Roles:
    """Apply the user's options to a table's columns, and leave out those that identify rows.

    With `as_ids`, the network looks its inputs up in an embedding, so ids and names stay.
    """
    labels_are_apart = label.number == 0  # they were passed separately, as in (x, y)
    if labels_are_apart and choices.label is not None:
        raise InputError(
            f"{source} has its labels apart from its inputs, so --label-column does not apply. "
            "Remove it."
        )
    named = [label, *columns]  # if an input is headed `y`, that name means the input
    dropped = set(find_columns(source, named, choices.drop, "--drop-column"))
    kept = set(find_columns(source, named, choices.keep, "--keep-column"))
    if labels_are_apart and label.heading in map(str.lower, choices.keep):
        kept.add(label)
    group = None
    if choices.group is not None:
        (group,) = find_columns(source, named, (choices.group,), "--group-column")
    _refuse_two_roles("--drop-column", dropped, label, kept)
    _refuse_two_roles("--group-column", {group} if group else set(), label, kept)

    has_header = any(column.heading for column in columns)
    left_out, identifiers = {}, {}
    for column in columns:
        if column is group:
            left_out[column] = "the groups"
        elif column in dropped:
            left_out[column] = "as asked"
        elif not len(column.filled()):
            left_out[column] = "empty"
        elif column in kept:
            continue
        elif is_index(column, has_header):
            left_out[column] = "the index"
        elif is_headed_as_id(column):
            identifiers[column] = "an id"
        elif looks_like_row_names(column):
            identifiers[column] = "row names"
    inputs_as_ids = len(columns) - len(left_out)
    if not as_ids:
        left_out |= identifiers
    roles = Roles(columns, kept, dropped, group, left_out, inputs_as_ids)
    if not roles.inputs:
        raise Unclear(
            f"{source} has no column left as an input: left out {reasons_in_words(left_out)}. "
            "Add inputs, or keep one with --keep-column."
        )
    return roles


def roles_in_array(source: str, columns: list[Column], label: Column, choices: Choices) -> Roles:
    """Return the roles for images and the like: all values are inputs, and only `y` has a name."""
    others = tuple(name for name in choices.keep if name.lower() != label.heading)
    replace(choices, keep=others).refuse_columns(source)
    return Roles(columns, kept={label} if choices.keep else set())


def is_index(column: Column, has_header: bool) -> bool:
    """Whether it is a frame's index, in memory or as pandas and R save one."""
    if column.in_index or _PANDAS_INDEX_HEADING.fullmatch(column.heading):
        return True
    if has_header and column.number == 1 and not column.heading:
        return True
    if not _INDEX_HEADING.fullmatch(column.heading):
        return False
    values = column.filled()  # a measurement may be called "index" too
    return not has_fractions(values) and len(np.unique(values)) > 0.9 * len(values)


def is_headed_as_id(column: Column) -> bool:
    """Whether it has a heading such as `id` or `userId`, and no fractions."""
    return bool(_ID_HEADING.fullmatch(column.heading)) and not has_fractions(column.values)


def identifies_rows(column: Column, table: list[Column]) -> bool:
    """Whether it names or numbers the rows, by its heading or by its values."""
    has_header = any(other.heading for other in table)
    return (
        is_index(column, has_header)
        or is_headed_as_id(column)
        or looks_like_row_names(column)
        or looks_like_row_numbers(column, table)
    )


def input_questions(roles: Roles, are_measurements: bool) -> list[Question]:
    """Return questions about inputs that mix numbers with words, or that may be row numbers.

    `are_measurements` is False for pixels and ids, which are never taken for row numbers.
    """
    questions = []
    if faulty := [column for column in roles.unvouched_inputs if column.fault]:
        finding = faulty[0].fault
        if len(faulty) > 1:
            finding += f" The same goes for {column_names(faulty[1:])}."
        answers = roles.drop_or_keep(
            faulty, "To leave out such a column instead", "To read such a column as text"
        )
        questions.append(Question(finding, answers))
    if not are_measurements:
        return questions
    numbering = [c for c in roles.unvouched_inputs if looks_like_row_numbers(c, roles.columns)]
    if numbering:
        finding = (
            f"The whole numbers in {column_names(numbering)} do not repeat, and lie as close "
            "together as row numbers do. Row numbers can give the labels away."
        )
        answers = roles.drop_or_keep(
            numbering,
            "If they only number the rows",
            "If they measure something, such as a dose or a year",
        )
        questions.append(Question(finding, answers))
    return questions


def reasons_in_words(left_out: dict[Column, str]) -> str:
    """Return a phrase such as "column 'Name' (row names), column 1 (the index)"."""
    by_reason: dict[str, list[Column]] = {}
    for column, reason in left_out.items():
        by_reason.setdefault(reason, []).append(column)
    return ", ".join(f"{column_names(columns)} ({reason})" for reason, columns in by_reason.items())


def _refuse_two_roles(option: str, named: set[Column], label: Column, kept: set[Column]) -> None:
    for column in named & {label, *kept}:
        other = "holds the labels" if column is label else "--keep-column names too"
        raise InputError(f"{option} names {column}, which {other}. Choose one or the other.")
