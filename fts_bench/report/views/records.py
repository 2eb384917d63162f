"""Turns a study into dictionaries, for JSON, CSV and pandas.

The keys are public, and docs/output.md lists them. In them, `columns` are the study's tasks (each a
network with its data), and `pilots` are the runs that tuned the learning rates.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.records import RunRecord
from fts_bench.report.tables.learned import learned_parameters
from fts_bench.report.wording import caveats, table
from fts_bench.report.wording.names import Place
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import LoopTuning

_RUN_FIELDS = """dataset model activation seed status test_accuracy validation_accuracy diverged_at
engine precision device cached weights reference"""


def notes(study: Study) -> list[str]:
    """Return the distinct notes on how the data was read and how the networks were changed."""
    found = (note for task in study.tasks for note in (*task.data.notes, *task.notes))
    left_out = table.left_out_rows(study.table) if study.table else []
    return [*dict.fromkeys(found), *left_out]


def common(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return each key with the value that all the records have, or None where they differ."""
    return {
        key: value if all(other.get(key) == value for other in records) else None
        for record in records
        for key, value in record.items()
    }


def of_study(study: Study) -> dict[str, Any]:
    """Return the part of the JSON that every command has."""
    tasks = [_of_task(task) for task in study.tasks]
    at_the_top = {key: value for key, value in common(tasks).items() if key != "model"}
    return {
        **at_the_top,
        "columns": tasks,
        "models": {task.model.name: task.model.layout(task.objective) for task in study.tasks},
        "activations": {
            activation.name: activation.argument or None for activation in study.activations
        },
        "seeds": _given_seeds(study),
        "smoke_run": study.smoke,
        "partial": study.partial,
        "reused": sum(run.cached for run in study.records),
        "notes": notes(study),
        "not_learned": _names(caveats.not_learned(study)),
        "lr_at_edge": _names(caveats.at_edge(study)),
        "failures": [asdict(failure) for failure in study.failures],
        **({"left_out": list(map(asdict, study.table.left_out))} if study.table else {}),
        "runs": _runs(study),
        "pilots": _tuning_runs(study),
        "comparisons": [],
    }


def of_activation(study: Study, task: StudyTask, activation: Activation) -> dict[str, Any]:
    """Return the fields that start a line of CSV about one activation on one task."""
    runs = study.runs(task, activation)
    return {
        **task.names,
        "widths": task.model.layout(task.objective),
        "activation": activation.name,
        "weights": study.weights(task, activation),
        **(runs[0].settings if runs else {}),
        "seeds": study.seed_count(task, activation),
        "first_seed": next(iter(_given_seeds(study)), None),
        "reference_runs": sum(run.reference for run in runs),
        "device": _joined(run.device for run in runs),
        "engine": _joined(run.engine for run in runs),
        "precision": _joined(run.precision for run in runs),
        "smoke_run": study.smoke,
        "partial": study.partial,
        "has_learned": study.has_learned(task, activation),
        "lr_edge": study.learning_rate_edge(task, activation),
        **_context(task),
    }


def of_run(study: Study, run: RunRecord) -> dict[str, Any]:
    """Return one run's settings and results as a flat record."""
    if isinstance(run, ExternalRecord):
        fields = run.to_json()
        returned = {f"returned_{name}": value for name, value in fields.pop("returned").items()}
        return fields | returned | _context(study.task_of(run))
    return {
        **{name: getattr(run, name) for name in _RUN_FIELDS.split()},
        **run.settings,
        **_context(study.task_of(run)),
        "test_loss": run.test_loss,
        "validation_loss": run.validation_loss,
    }


def left_out(study: Study) -> list[dict[str, Any]]:
    """Return a flat record for each row that `judge` left out, with the reason as its status."""
    tasks = {(task.data.name, task.model.name): task for task in study.tasks}
    rows = []
    for run in study.table.left_out if study.table else ():
        fields = {
            name: getattr(run, name) for name in ("dataset", "model", "activation", "seed", "line")
        }
        task = tasks.get((run.dataset, run.model))
        rows.append(fields | {"status": run.reason} | (_context(task) if task else {}))
    return rows


def _given_seeds(study: Study) -> list[int]:
    return [] if study.table and not study.table.has_seeds else study.seeds


def _joined(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values))


def _names(places: list[Place]) -> list[dict[str, str]]:
    return [task.names | {"activation": activation.name} for task, activation in places]


def _context(task: StudyTask) -> dict[str, Any]:
    """Return the fields that a reader needs in order to judge a result on this task."""
    metric = task.metric
    if task.is_external:
        goal = "min" if metric.lower_is_better else "max"
        return {"task": task.objective.name, "metric": metric.name, "goal": goal}
    return {
        "task": task.objective.name,
        "metric": metric.name,
        "context": task.context,
        "steps": task.budget.steps,
        "recipe_steps": task.budget.recipe_steps,
        f"trivial_{metric.name}": task.trivial.level,
        "learned_below" if metric.is_loss else "learned_above": task.trivial.bar,
        "reading": task.data.reading,
        "data_fingerprint": task.data.fingerprint,
        "target_std": task.data.target_std,
    }


def _of_task(task: StudyTask) -> dict[str, Any]:
    if task.is_external:
        return task.names | _context(task)
    parts = ("train", "validation", "test")
    examples = {part: len(getattr(task.data, part) or ()) for part in parts}
    return task.names | _context(task) | {"examples": examples}


def _runs(study: Study) -> list[dict[str, Any]]:
    shown = {id(run) for _, _, runs in study.cells() for run in runs}
    return [
        run.to_json() | {"selected": id(run) in shown, "parameters": learned_parameters(study, run)}
        for run in study.records
    ]


def _tuning_runs(study: Study) -> list[dict[str, Any]]:
    records = []
    for (task, name), tuning in study.tunings.items():
        for lr, results in tuning.results.items():
            for run in results:
                if isinstance(run, RunRecord):
                    outcome = {"seed": run.seed, "held_out_loss": run.test_loss}
                    if isinstance(tuning, LoopTuning):
                        outcome = {"seed": run.seed, "score": tuning.held_out_score(run)}
                    names = task.names | {"activation": name, "lr": lr}
                    records.append(
                        names | outcome | {"cached": run.cached, "reference": run.reference}
                    )
    return records
