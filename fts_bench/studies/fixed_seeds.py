"""A study that trains every row on the same seeds, in one round."""

from contextlib import closing

from fts_bench.core.recipe import BUDGETS, LEAST_STEPS, Recipe
from fts_bench.core.settings import DataSource, Machine
from fts_bench.core.task import Task
from fts_bench.execution.batch import Outcome
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.problem import load_task
from fts_bench.studies.study import Study
from fts_bench.util.errors import Incomplete, Interrupted
from fts_bench.util.listener import Listener


def run_study(design: Design, source: DataSource, machine: Machine, listener: Listener) -> Study:
    """If it is stopped, the exception holds the study of the seeds that are complete."""
    with closing(
        Runner(machine, listener)
    ) as runner:  # a missing device is refused before a download
        task = load_task(design, source, listener)
        epochs = max(design.recipes(model, task)[0].epochs for model in design.models)
        if task.own_data and not design.given.keys() & BUDGETS and epochs > Recipe.epochs:
            listener.note(
                f"Each run takes {epochs:,} epochs, to make at least {LEAST_STEPS:,} steps. "
                "--epochs sets another number."
            )
        try:
            return _whole_seeds(design, task, runner.run(design.runs(task, design.seeds)))
        except (Interrupted, Incomplete) as stop:
            study = stop.result and _whole_seeds(design, task, stop.result)
            stop.result = study if study and study.records else None
            raise


def _whole_seeds(design: Design, task: Task, outcome: Outcome) -> Study:
    unfinished = {run.seed for run in outcome.unfinished}
    models = {model.name: place for place, model in enumerate(design.models)}
    rows = {row.name: place for place, row in enumerate(design.activations)}
    records = [record for record in outcome.records if record.seed not in unfinished]
    records.sort(key=lambda r: (models[r.model], rows[r.activation], r.protocol.lr, r.seed))
    failures = [failure for failure in outcome.failures if failure.seed not in unfinished]
    return Study(design, task, records, failures, bool(unfinished))
