"""Builds a finished study from a table of runs that were trained elsewhere, for `judge`."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.core.external.score import ExternalScore, Goal
from fts_bench.core.external.table import LeftOutRun, TableReading, TableRecord
from fts_bench.core.external.task import ExternalModel, ExternalTask
from fts_bench.core.run import RunSpec
from fts_bench.data.labels import plain_word
from fts_bench.data.readers.verbatim import TextTable, read_text_table
from fts_bench.data.run_table.columns import (
    Columns,
    ScoreColumn,
    declared_score,
    find_columns,
    find_score,
    heads_activations,
)
from fts_bench.data.run_table.repeats import refuse_repeats
from fts_bench.data.run_table.rows import ScoredRun, TaskName, by_task, named_rows, runs_of_task
from fts_bench.data.run_table.settings import require_equal_training, setting_warnings
from fts_bench.data.run_table.units import require_one_unit
from fts_bench.studies.design import Design
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.util.errors import InputError, require
from fts_bench.util.phrases import abridged, count

MAX_ACTIVATIONS = 500
MAX_TASKS = 50
MAX_COMPARISONS = 10_000
_MOST_WARNINGS = 3  # each task may have its own


@dataclass(frozen=True)
class TableChoices:
    """The options that say what to judge in a table."""

    activations: list[str]  # empty for all
    baselines: list[str]
    score: str | None
    goal: Goal | None
    activation_column: str | None
    seed_column: str | None
    task_columns: list[str]
    ignored_columns: list[str]


def study_from_table(given: Any, choices: TableChoices) -> Study:
    """Return the study in a file or a DataFrame. Its design has the baselines."""
    table = read_text_table(given, lambda text: heads_activations(text, choices.activation_column))
    columns = find_columns(
        table,
        choices.activation_column,
        choices.seed_column,
        choices.task_columns,
        choices.ignored_columns,
    )
    rows = named_rows(table, columns)
    names = list(dict.fromkeys(row.activation for row in rows if row.activation))
    require(choices.baselines, "baseline", "empty", "at least one activation")
    baselines = _as_in_table(choices.baselines, names, "--baseline", table)
    picked = _as_in_table(choices.activations, names, "-a", table) or names
    names = list(dict.fromkeys([*baselines, *picked]))
    wanted = {"", *names}  # a row with no activation is reported whatever was picked
    rows_by_task, left_out = by_task(table, columns, [r for r in rows if r.activation in wanted])
    _require_within_limits(len(names), len(baselines), len(rows_by_task))
    activations = {name: Activation(name, name, source=name, typed=name) for name in names}

    tasks, warnings = [], []
    records: list[TableRecord] = []
    headings = {role: table.headings[index] for role, index in columns.by_role.items()}
    table_score = None
    for task_name, task_rows in rows_by_task.items():
        score = declared_score(table, [named.row for named in task_rows], choices.score)
        if not score:
            score = table_score = table_score or find_score(table, columns, choices.score)
        runs, unjudged = runs_of_task(table, columns, score, task_rows)
        _require_a_fair_comparison(table, columns, score, runs)
        task = _task(table, task_name, list(rows_by_task), score, choices.goal)
        tasks.append(task)
        records += _records(table, task, activations, runs)
        left_out += [replace(run, **task.names) for run in unjudged]
        warnings += _warnings(table, columns, score, runs)

    _require_runs(table, baselines, records, left_out)
    # A name that only labels a row of totals, say, is no activation.
    in_use = {run.activation for run in records}
    in_use |= {run.activation for run in left_out if run.reason != "no seed" or run.lost}
    design = Design(
        tasks=[TaskSpec(task.model) for task in tasks],
        activations=[activations[name] for name in names if name in in_use],
        seeds=range(0),  # none are to be trained
        baselines=[activations[name] for name in baselines],
    )
    left_out.sort(key=lambda run: run.line)
    warnings = list(dict.fromkeys(warnings))[:_MOST_WARNINGS]
    if ignored := [table.headings[index] for index in dict.fromkeys(columns.ignored)]:
        warnings.append(f"Differences in {abridged(ignored)} were declared irrelevant.")
    reading = TableReading(table.source, table.line_word, headings, left_out, warnings)
    return replace(Study.of(design, tasks, records), table=reading)


def _as_in_table(given: list[str], names: list[str], flag: str, table: TextTable) -> list[str]:
    """Return the given names as the table spells them, without repeats."""
    spellings = {plain_word(name): name for name in names}
    found = []
    for name in given:
        spelling = spellings.get(plain_word(str(name)))
        if spelling is None and not names:
            raise InputError(f"No row of {table.source} names an activation. Fill that column in.")
        if spelling is None:
            role = "the baseline" if flag == "--baseline" else "an activation"
            raise InputError(
                f"There are no runs of {name} in {table.source}, which has {abridged(names, 20)}. "
                f"Choose {role} from those, as in {flag} {shlex.quote(names[0])}."
            )
        found.append(spelling)
    return list(dict.fromkeys(found))


def _require_within_limits(activations: int, baselines: int, tasks: int) -> None:
    comparisons = (activations - baselines) * baselines * tasks
    for number, noun, limit, remedy in (
        (activations, "activation", MAX_ACTIVATIONS, "Pick some with -a"),
        (tasks, "task", MAX_TASKS, "Keep fewer models or data sets in the table"),
        (comparisons, "comparison", MAX_COMPARISONS, "Pick some activations with -a"),
    ):
        if number > limit:
            raise InputError(
                f"The table has {count(number, noun)}, and the limit is {limit:,}. {remedy}."
            )


def _task(
    table: TextTable, name: TaskName, every: list[TaskName], score: ScoreColumn, goal: Goal | None
) -> StudyTask:
    if goal and score.goal and goal != score.goal:
        raise InputError(
            f"--goal is {goal}, but the goal column of {table.source} says {score.goal}. Leave "
            "--goal out."
        )
    model_name = name.model if any(name) else Path(table.source).name
    return StudyTask(
        ExternalModel(model_name, description=table.source),
        ExternalTask.on(name.dataset),
        ExternalScore.named(score.name, goal or score.goal),
        shares_model=sum(other.model == name.model for other in every) > 1,
    )


def _records(
    table: TextTable, task: StudyTask, activations: dict[str, Activation], runs: list[ScoredRun]
) -> Iterable[TableRecord]:
    for run in runs:
        line = table.lines[run.row]
        seed = line if run.seed is None else run.seed
        spec = RunSpec(task.model, activations[run.activation], task.objective, task.recipe, seed)
        returned = {task.metric.name: run.score}
        yield TableRecord.of(spec, returned, line=line, has_seed=run.seed is not None)


def _require_a_fair_comparison(
    table: TextTable, columns: Columns, score: ScoreColumn, runs: list[ScoredRun]
) -> None:
    """Refuse one task's runs if something other than the activation could decide the verdict."""
    refuse_repeats(table, columns, score, runs)
    require_one_unit(table, score, runs)
    # An activation that diverged gets no test, and its runs may have stopped early.
    diverged = {run.activation for run in runs if run.score is None}
    rows = defaultdict(list)
    for run in runs:
        if run.activation not in diverged:
            rows[run.activation].append(run.row)
    require_equal_training(table, columns, score, rows)


def _warnings(
    table: TextTable, columns: Columns, score: ScoreColumn, runs: list[ScoredRun]
) -> list[str]:
    """Return sentences on what may make one task's comparisons unfair."""
    rows, scores = defaultdict(list), defaultdict(set)
    for run in runs:
        if run.score is not None:
            rows[run.activation].append(run.row)
            scores[run.activation].add(run.score)
    if not rows:
        return []
    warnings = setting_warnings(table, columns, score, rows)
    repeated = [activation for activation in rows if len(rows[activation]) > 1]
    if repeated and all(len(scores[activation]) == 1 for activation in repeated):
        warnings.insert(
            0,
            "Each activation has the same score in all its runs. If the training ignored the "
            "seed, they are one run, and no verdict holds.",
        )
    return warnings


def _require_runs(
    table: TextTable, baselines: list[str], records: list[TableRecord], left_out: list[LeftOutRun]
) -> None:
    judged = {run.activation for run in records}
    for name in baselines:
        if name not in judged:
            reasons = list(dict.fromkeys(run.reason for run in left_out if run.activation == name))
            raise InputError(
                f"No run of the baseline {name} in {table.source} can be judged "
                f"({', '.join(reasons)}). Add finished runs, or give another --baseline or --score."
            )
