"""Finds which columns of a table of runs hold the activation, the seed, the task and the score."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from fts_bench.core.external.score import Goal, choose_score
from fts_bench.data.readers.verbatim import TextTable
from fts_bench.data.run_table.cells import holds_numbers, text_of
from fts_bench.data.run_table.headings import is_bookkeeping, is_setting, short_name
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import abridged

# Headings that may mean the column, and are worth a question.
_NEAR_MISSES = {
    "activation": re.compile(r"activ|nonlin|(?<![a-z])act(?![a-z])", re.IGNORECASE),
    "seed": re.compile(r"seed|random[ _]state", re.IGNORECASE),
}


@dataclass(frozen=True)
class Columns:
    """The index of each column that identifies a run, or None if the table does not have it."""

    activation: int
    seed: int | None
    model: int | None
    dataset: int | None
    state: int | None
    tasks: tuple[int, ...]  # from --task-column
    ignored: tuple[int, ...]  # from --ignore-column

    @property
    def by_role(self) -> dict[str, int]:
        return {role: index for role, index in vars(self).items() if isinstance(index, int)}


class ScoreColumn(NamedTuple):
    column: int
    name: str
    goal: Goal | None = None  # if the table itself says


def heads_activations(heading: str, requested: str | None) -> bool:
    """Whether the heading is that of the activations. `requested` is --activation-column."""
    if requested:
        return requested.casefold() in (heading.casefold(), short_name(heading).casefold())
    return _last_part(heading) == "activation"


def find_columns(
    table: TextTable,
    activation: str | None,
    seed: str | None,
    tasks: Sequence[str],
    ignored: Sequence[str],
) -> Columns:
    """Return the columns. The other arguments are the headings that the user gave, if any."""
    activation_index = _find_or_ask(table, "activation", activation)
    if activation_index is None:
        raise InputError(
            f"There is no column called activation in {table.source}, which has "
            f"{_quoted(table.headings)}. Add --activation-column with the one that names each "
            "run's activation."
        )
    states = _filled(table, _called(table, "state") + _called(table, "status"))
    seed_index = _find_or_ask(table, "seed", seed)

    def task_column(role: str) -> int | None:
        others = [index for index in _called(table, role) if index != activation_index]
        return _only_one(table, _filled(table, others), role, option=None)

    task_indices = [index for name in tasks for index in _named(table, name, "--task-column")]
    ignored_indices = [i for name in ignored for i in _named(table, name, "--ignore-column")]
    columns = Columns(
        activation=activation_index,
        seed=seed_index if seed_index is not None and _filled(table, [seed_index]) else None,
        model=task_column("model"),
        dataset=task_column("dataset"),
        state=min(states, default=None),  # a tracker's own comes before what the user logged
        tasks=tuple(dict.fromkeys(task_indices)),
        ignored=tuple(ignored_indices),
    )
    for role, index in columns.by_role.items():
        if index in columns.tasks or index in columns.ignored:
            option = "--task-column" if index in columns.tasks else "--ignore-column"
            raise InputError(
                f"{option} names '{table.headings[index]}', which already gives each run's {role}. "
                "Leave that option out."
            )
    return columns


def other_columns(table: TextTable, columns: Columns) -> list[int]:
    """Return the columns that have no role, and that the user did not declare irrelevant."""
    taken = {*columns.by_role.values(), *columns.tasks, *columns.ignored}
    return [index for index in range(len(table.headings)) if index not in taken]


def declared_score(table: TextTable, rows: list[int], requested: str | None) -> ScoreColumn | None:
    """Return the score that a task's rows name in a `metric` column, as `run_rows()` writes it."""

    def shared_value(heading: str) -> str:
        values = {table.rows[row][index] for index in _called(table, heading) for row in rows}
        return text_of(values.pop()) if len(values) == 1 else ""

    metric, goal = shared_value("metric"), shared_value("goal").lower()
    found = _called(table, "score") or _called(table, f"test_{metric}")
    if not metric or not found:
        return None
    names = {metric.casefold(), table.headings[found[0]].casefold()}
    if requested and requested.casefold() not in names:
        return None
    return ScoreColumn(found[0], metric, cast(Goal, goal) if goal in ("min", "max") else None)


def find_score(table: TextTable, columns: Columns, requested: str | None) -> ScoreColumn:
    """Return the column that --score names, or the only one that can be the score."""
    taken = set(columns.by_role.values())
    candidates = [
        index
        for index in other_columns(table, columns)
        if not is_setting(table.headings[index])
        and not is_bookkeeping(table.headings[index])
        and not table.headings[index].lower().startswith(("params.", "config.", "tags."))
        and table.headings[index].lower() != "group"
        and holds_numbers(table, index)
    ]
    names = [short_name(table.headings[index]) for index in candidates]
    if requested:
        found = [index for index in _called(table, requested) if index not in taken]
        if not found:
            raise InputError(
                f"--score is '{requested}', but no score in {table.source} has that name. Give "
                f"one of {_quoted(names or table.headings)}."
            )
    elif not candidates:
        raise InputError(
            f"No column of {table.source} looks like a score. It has {_quoted(table.headings)}. "
            "Add a column of numbers, or name it with --score."
        )
    else:
        try:
            chosen = choose_score(dict.fromkeys(names), None)
        except InputError:
            likely = [name for name in names if re.search("loss|acc", name, re.IGNORECASE)]
            raise InputError(
                f"The score in {table.source} could be any of {_quoted(names)}. Say which one to "
                f"judge, as in --score {shlex.quote((likely or names)[-1])}."
            ) from None
        found = [index for index, name in zip(candidates, names, strict=True) if name == chosen]
    # MLflow may have both a parameter and a metric called `loss`.
    numeric = [index for index in found if holds_numbers(table, index)]
    index = _only_one(table, numeric or found, "score", "--score")
    assert index is not None
    return ScoreColumn(index, short_name(table.headings[index]))


def _find_or_ask(table: TextTable, role: str, requested: str | None) -> int | None:
    """Return the column of the activations or the seeds, or None if nothing resembles one."""
    option = f"--{role}-column"
    if requested:
        return _only_one(table, _named(table, requested, option), role, option)

    # A nested configuration is exported as `model.activation`.
    nested = [index for index, name in enumerate(table.headings) if _last_part(name) == role]
    if nested:
        plain = _filled(table, _called(table, role))
        return _only_one(table, plain or _filled(table, nested) or nested, role, option)
    if near := [heading for heading in table.headings if _NEAR_MISSES[role].search(heading)]:
        raise InputError(
            f"There is no column called {role} in {table.source}, but it has {_quoted(near)}. "
            f"Say which holds the {role}, as in {option} {shlex.quote(near[0])}."
        )
    return None


def _named(table: TextTable, name: str, option: str) -> list[int]:
    """Return the columns that an option names. Refuses a name that the table does not have."""
    if found := _called(table, name):
        return found
    raise InputError(
        f"{option} is '{name}', but {table.source} has no such column. Give one of "
        f"{_quoted(table.headings)}."
    )


def _called(table: TextTable, name: str) -> list[int]:
    """Return the columns with this heading in any letter case, or else with it after a prefix."""
    wanted = name.casefold()
    headings = [heading.casefold() for heading in table.headings]
    exact = [index for index, heading in enumerate(headings) if heading == wanted]
    return exact or [index for index, text in enumerate(headings) if short_name(text) == wanted]


def _only_one(table: TextTable, found: list[int], role: str, option: str | None) -> int | None:
    """Return the column among `found`. Several are refused, unless their cells are the same."""
    if all(table.column(index) == table.column(found[0]) for index in found[1:]):
        return found[0] if found else None
    headings = [table.headings[index] for index in found]
    remedy = "Rename or remove all but one"
    if option and len({heading.casefold() for heading in headings}) == len(headings):
        remedy = f"Say which, as in {option} {shlex.quote(headings[0])}"
    raise InputError(
        f"Several columns of {table.source} could hold the {role}: {_quoted(headings)}. {remedy}."
    )


def _filled(table: TextTable, indices: list[int]) -> list[int]:
    return [index for index in indices if any(text_of(row[index]) for row in table.rows)]


def _last_part(heading: str) -> str:
    return re.split(r"[./]", heading.casefold())[-1]


def _quoted(headings: list[str]) -> str:
    return abridged([f"'{heading:.40}'" for heading in headings if heading], 20)
