"""--dry-run: what a study would train on each task, and about how long that would take."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from fts_bench.core.settings import DataSource, Machine
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.procedures import forecast
from fts_bench.studies.procedures.external import with_metric_from_stored_run
from fts_bench.studies.procedures.forecast import EstimateWorkload
from fts_bench.studies.procedures.progress import Procedure
from fts_bench.studies.reference import use_reference_runs
from fts_bench.studies.running import prepare_tasks
from fts_bench.studies.task import StudyTask
from fts_bench.util.listener import Listener


@dataclass(frozen=True)
class TaskForecast:
    task: StudyTask
    to_train: int  # runs; an estimate where tuning, --until-decided or a search decides it
    reused: int  # runs that are in the store
    seconds: float | None  # None for a user's training loop, which a dry run never starts


def forecast_study(
    design: Design,
    procedure: Procedure,
    estimate_workload: EstimateWorkload,
    source: DataSource,
    machine: Machine,
    listener: Listener,
    check_tasks: Callable[[list[StudyTask]], None],
) -> list[TaskForecast]:
    """Check the study as a real one would be, and time a few steps of it. Nothing is stored."""
    with closing(Runner(machine, listener)) as runner:
        design, tasks = prepare_tasks(design, source, listener, check_tasks)
        use_reference_runs(design, tasks, runner, listener, store_replays=False)
        forecasts = []
        for task in tasks:
            if task.is_external:
                task = with_metric_from_stored_run(design, procedure, task, runner)
            workload = estimate_workload(design, task, runner)
            seconds = forecast.seconds_for(workload, design, task, runner)
            forecasts.append(TaskForecast(task, round(workload.to_train), workload.reused, seconds))
        return forecasts
