"""Refuses a table in which one run would be counted more than once."""

import shlex
from collections.abc import Callable, Hashable, Sequence

from fts_bench.data.readers.verbatim import TextTable
from fts_bench.data.run_table import headings
from fts_bench.data.run_table.cells import value_in
from fts_bench.data.run_table.columns import Columns, ScoreColumn, other_columns
from fts_bench.data.run_table.rows import ScoredRun
from fts_bench.data.run_table.settings import settings_that_differ
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import abridged

Repeat = tuple[ScoredRun, ScoredRun]


def refuse_repeats(
    table: TextTable, columns: Columns, score: ScoreColumn, runs: Sequence[ScoredRun]
) -> None:
    """Refuse one task's runs unless their seeds, or else their names or cells, tell them apart."""
    if columns.seed is not None:
        _refuse_repeated_seeds(table, columns, score, runs)
        return
    filled = [
        index
        for index in other_columns(table, columns)
        if all(value_in(table, run.row, index) for run in runs)
    ]
    if names := [index for index in filled if headings.names_a_run(table.headings[index])]:
        _refuse_repeated_names(table, names, runs)
        return
    _refuse_repeated_rows(table, runs)
    for index in filled:
        if index != score.column and headings.counts_steps(table.headings[index]):
            _refuse_a_learning_curve(table, index, runs)


def _refuse_repeated_seeds(
    table: TextTable, columns: Columns, score: ScoreColumn, runs: Sequence[ScoredRun]
) -> None:
    if not (repeat := _first_repeat(runs, lambda run: run.seed)):
        return
    first, second = repeat
    message = f"{first.activation} has seed {first.seed} twice in {_places(table, repeat)}."
    differences = settings_that_differ(table, columns, score, first.row, second.row)
    if not differences:
        raise InputError(f"{message} Keep one row for each activation and seed.")
    raise InputError(
        f"{message} They differ in {abridged(list(differences.values()), 3)}. Keep one setting for "
        "each activation, or judge each as a task, as in "
        f"--task-column {shlex.quote(next(iter(differences)))}."
    )


def _refuse_repeated_names(table: TextTable, names: list[int], runs: Sequence[ScoredRun]) -> None:
    """Runs may share a name if their ids differ."""
    if repeat := _first_repeat(runs, lambda run: _cells(table, run, names)):
        name = value_in(table, repeat[0].row, names[0])
        ignoring = " ".join(f"--ignore-column {shlex.quote(table.headings[i])}" for i in names)
        raise InputError(
            f"The run '{name:.40}' is twice in {_places(table, repeat)}. Keep one row for each "
            f"run, with its final score. If these are separate runs, add {ignoring}."
        )


def _refuse_repeated_rows(table: TextTable, runs: Sequence[ScoredRun]) -> None:
    compared = [i for i, name in enumerate(table.headings) if not headings.is_row_number(name)]
    scored = [run for run in runs if run.score is not None]  # two runs may well both diverge
    if repeat := _first_repeat(scored, lambda run: _cells(table, run, compared)):
        raise InputError(
            f"{repeat[0].activation} has the same row twice in {_places(table, repeat)}. Remove "
            "the copies. If these are separate runs, add a column called seed or id."
        )


def _refuse_a_learning_curve(table: TextTable, steps: int, runs: Sequence[ScoredRun]) -> None:
    first_steps: dict[str, str] = {}
    for run in runs:
        step = value_in(table, run.row, steps)
        if run.score is not None and first_steps.setdefault(run.activation, step) != step:
            heading = table.headings[steps]
            raise InputError(
                f"The rows of {run.activation} in {table.source} differ in {heading} and have no "
                "seed or id, so they may be one run's log. Keep only each run's last row. If "
                f"these are separate runs, add --ignore-column {shlex.quote(heading)}."
            )


def _first_repeat(runs: Sequence[ScoredRun], key: Callable[[ScoredRun], Hashable]) -> Repeat | None:
    """Return the first two runs of one activation that have the same key."""
    seen: dict[Hashable, ScoredRun] = {}
    for run in runs:
        first = seen.setdefault((run.activation, key(run)), run)
        if first is not run:
            return first, run
    return None


def _cells(table: TextTable, run: ScoredRun, columns: list[int]) -> tuple[str, ...]:
    return tuple(table.rows[run.row][index] for index in columns)


def _places(table: TextTable, repeat: Repeat) -> str:
    first, second = (table.lines[run.row] for run in repeat)
    return f"{table.source}: {table.line_word}s {first} and {second}"
