"""Sorts the rows of a table of runs into those that are judged and those that are left out.

A score of NaN or infinity is a divergence, which counts against its activation. A run that has not
finished, or has no score, tells us nothing: it is left out, and the report says so.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from fts_bench.core.external.table import LeftOutRun
from fts_bench.data.readers.verbatim import TextTable
from fts_bench.data.run_table import cells
from fts_bench.data.run_table.columns import Columns, ScoreColumn


class TaskName(NamedTuple):
    """Either name is empty if the table has no such column."""

    dataset: str
    model: str


class NamedRow(NamedTuple):
    """A row by its index, with the names in it. A name is empty if its cell is."""

    row: int
    task: TaskName
    activation: str


class ScoredRun(NamedTuple):
    row: int
    activation: str
    seed: int | None
    score: float | None  # None if it diverged


def named_rows(table: TextTable, columns: Columns) -> list[NamedRow]:
    """Return every row with the names of its task and its activation."""

    def names(column: int | None) -> list[str]:
        return [""] * len(table.rows) if column is None else cells.names_in(table, column)

    # Each --task-column extends the model's name, as in "gpt, data=hard".
    models = names(columns.model)
    for column in columns.tasks:
        for row, name in enumerate(names(column)):
            setting = f"{table.headings[column]}={name or 'empty'}"
            if models[row]:
                models[row] += f", {setting}"
            elif columns.model is None:
                models[row] = setting

    tasks = map(TaskName, names(columns.dataset), models)
    return list(map(NamedRow, range(len(table.rows)), tasks, names(columns.activation)))


def by_task(
    table: TextTable, columns: Columns, rows: list[NamedRow]
) -> tuple[dict[TaskName, list[NamedRow]], list[LeftOutRun]]:
    """Return the rows of each task, and those that do not say which activation or task they are."""
    tasks, left_out = defaultdict(list), []
    required = [role for role in ("activation", "model", "dataset") if role in columns.by_role]
    for named in rows:
        names = {"activation": named.activation, **named.task._asdict()}
        if lacking := [role for role in required if not names[role]]:
            line = table.lines[named.row]
            left_out.append(
                LeftOutRun(*named.task, named.activation, None, line, f"no {lacking[0]}")
            )
        else:
            tasks[named.task].append(named)
    return tasks, left_out


def runs_of_task(
    table: TextTable, columns: Columns, score_column: ScoreColumn, rows: list[NamedRow]
) -> tuple[list[ScoredRun], list[LeftOutRun]]:
    """Return one task's runs that can be judged, and the rest."""
    scores = cells.scores_in(table, [named.row for named in rows], score_column.column)
    runs, left_out = [], []
    for (row, task, activation), score in zip(rows, scores, strict=True):
        seed = None if columns.seed is None else cells.seed_in(table, row, columns.seed)
        state = cells.FINISHED
        if columns.state is not None:
            state = cells.state_in(table, row, columns.state)
        is_nan = score is not None and math.isnan(score)
        if is_nan and state != cells.FINISHED and table.nan_may_be_empty:
            is_nan = False
        # A run that logged NaN and then crashed has diverged all the same.
        diverged = is_nan or state == cells.DIVERGED

        if not diverged and state != cells.FINISHED:
            reason, lost = state, state not in cells.ONGOING_STATES
        elif seed is None and columns.seed is not None:  # it may be a row of means
            reason, lost = "no seed", diverged
        elif not diverged and score is None:
            reason, lost = "no score", True
        else:
            runs.append(ScoredRun(row, activation, seed, None if diverged else score))
            continue
        left_out.append(LeftOutRun(*task, activation, seed, table.lines[row], reason, lost))

    if columns.seed is None:
        return runs, left_out
    return runs, _without_double_counting(left_out, runs)


def _without_double_counting(left_out: list[LeftOutRun], runs: list[ScoredRun]) -> list[LeftOutRun]:
    """A seed is not lost if it was run again with success, and is lost only once otherwise."""
    counted: set[tuple[str, int | None]] = {(run.activation, run.seed) for run in runs}
    corrected = []
    for run in left_out:
        if run.lost and run.seed is not None:
            run = replace(run, lost=(run.activation, run.seed) not in counted)
            counted.add((run.activation, run.seed))
        corrected.append(run)
    return corrected
