"""A study that trains every row on the same seeds, in one round."""

from collections.abc import Callable
from contextlib import closing

from fts_bench.core.recipe import BUDGETS, LEAST_STEPS
from fts_bench.core.settings import DataSource, Machine
from fts_bench.execution.batch import Outcome
from fts_bench.execution.runner import Runner
from fts_bench.studies.column import Column
from fts_bench.studies.design import Design
from fts_bench.studies.problem import load_columns
from fts_bench.studies.study import Study
from fts_bench.util.errors import Incomplete, Interrupted
from fts_bench.util.listener import Listener


def run_study(
    design: Design,
    source: DataSource,
    machine: Machine,
    listener: Listener,
    check: Callable[[list[Column]], None] = lambda columns: None,
) -> Study:
    """If it is stopped, the exception holds the study of the seeds that are complete.

    `check` may refuse the columns, before any training.
    """
    # First, so that a missing device is refused before a download.
    with closing(Runner(machine, listener)) as runner:
        columns = load_columns(design, source, listener)
        check(columns)
        for note in dict.fromkeys(note for column in columns for note in _notes(column)):
            listener.note(note)
        try:
            return _whole_seeds(design, columns, runner.run(design.runs(columns, design.seeds)))
        except (Interrupted, Incomplete) as stop:
            study = stop.result and _whole_seeds(design, columns, stop.result)
            stop.result = study if study and study.records else None
            raise


def _notes(column: Column) -> list[str]:
    recipe, usual = column.recipe, column.model.usual_recipe(column.task)
    if column.given.keys() & BUDGETS or recipe.steps or recipe.epochs <= usual.epochs:
        return [*column.notes]
    longer = (
        f"Each run takes {recipe.epochs:,} epochs, to make at least {LEAST_STEPS:,} steps. "
        "--epochs sets another number."
    )
    return [*column.notes, longer]


def _whole_seeds(design: Design, columns: list[Column], outcome: Outcome) -> Study:
    unfinished = {run.seed for run in outcome.unfinished}
    rows = {row.name: place for place, row in enumerate(design.activations)}
    records = [record for record in outcome.records if record.seed not in unfinished]
    records.sort(key=lambda r: (rows[r.activation], r.protocol.lr, r.seed))
    records = [record for column in columns for record in records if column.holds(record)]
    failures = [failure for failure in outcome.failures if failure.seed not in unfinished]
    return Study(design, columns, records, failures, bool(unfinished))
