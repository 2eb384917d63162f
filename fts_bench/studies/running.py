"""Runs a study from start to end: loads its tasks, follows a procedure on each, gathers results."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from fts_bench.core.recipe import LEAST_STEPS
from fts_bench.core.records import RunResult
from fts_bench.core.settings import DataSource, Machine
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.procedures import forecast
from fts_bench.studies.procedures.external import (
    with_loop_checks,
    with_metric_from_first_runs,
    with_metric_from_stored_run,
)
from fts_bench.studies.procedures.forecast import EstimateWorkload, RunSeconds
from fts_bench.studies.procedures.progress import Procedure, TaskProgress
from fts_bench.studies.procedures.rounds import RoundTrainer
from fts_bench.studies.reference import use_reference_runs
from fts_bench.studies.setup.loading import load_tasks
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.errors import Incomplete, Interrupted
from fts_bench.util.listener import Listener

Stage = list[TaskProgress]  # tasks that train side by side
# Where tasks train one at a time, it is called with the study of each that had runs to train.
OnTaskEnd = Callable[[Study], None]


def run_study(
    design: Design,
    procedure: Procedure,
    source: DataSource,
    machine: Machine,
    listener: Listener,
    check_tasks: Callable[[list[StudyTask]], None] = lambda tasks: None,
    announced_workload: EstimateWorkload | None = None,
    on_task_end: OnTaskEnd = lambda study: None,
) -> Study:
    """Load the design's tasks, train what `procedure` asks for on each, and return the study.

    `check_tasks` is called before any training, and may refuse the tasks by raising an error.
    With `announced_workload`, the study starts by saying how long it will take.
    If the study is interrupted, the exception's `result` is the study of the complete seeds.
    """
    # The runner comes first, so that a missing device is refused before any download.
    with closing(Runner(machine, listener)) as runner:
        design, tasks = prepare_tasks(design, source, listener, check_tasks)
        if announced_workload:
            (task,) = tasks
            if task.is_external:
                task = with_metric_from_stored_run(design, procedure, task, runner)
            _announce_workload(announced_workload, design, task, runner, listener)
        return train_tasks(design, procedure, tasks, runner, listener, on_task_end)


def prepare_tasks(
    design: Design,
    source: DataSource,
    listener: Listener,
    check_tasks: Callable[[list[StudyTask]], None],
) -> tuple[Design, list[StudyTask]]:
    """Load and check the tasks. Returns them, and the design as it applies to their data."""
    tasks = load_tasks(design, source, listener)
    check_tasks(tasks)
    if any(task.smoke for task in tasks):  # no number of seeds would give a verdict
        design = replace(design, max_seeds=None)
    design.require_room_for_a_verdict()
    _announce_longer_runs(tasks, listener)
    return design, tasks


def train_tasks(
    design: Design,
    procedure: Procedure,
    tasks: list[StudyTask],
    runner: Runner,
    listener: Listener,
    on_task_end: OnTaskEnd = lambda study: None,
) -> Study:
    """Follow the procedure on tasks that are already loaded, and return the study."""
    trainer = RoundTrainer(runner)
    stages: list[Stage] = []
    run_seconds: RunSeconds = {}
    reference_runs = {}
    try:
        if tasks[0].is_external:  # a training loop is a study's only task
            tasks = [with_metric_from_first_runs(design, procedure, tasks[0], trainer, listener)]
            procedure = with_loop_checks(procedure)
        if design.is_suite:
            reference_runs = use_reference_runs(design, tasks, runner, listener)
            run_seconds, ordered = _cheapest_first(design, tasks, runner, listener)
            stages = [[TaskProgress(design, task, listener)] for task in ordered]
        else:
            # Large networks start first, so that no worker is left with a long run at the end.
            ordered = sorted(tasks, key=lambda task: -task.weights)
            stages = [[TaskProgress(design, task, listener) for task in ordered]]
        for number, stage in enumerate(stages, 1):
            if len(stages) > 1:
                listener.note(f"Task {number} of {len(stages)}: {stage[0].task.label}.")
            trained_before = trainer.trained
            trainer.run_to_the_end([procedure(progress) for progress in stage])
            if len(stages) > 1 and trainer.trained > trained_before:
                on_task_end(_gather(design, [stage[0].task], [stage], trainer))
        # --until-decided can train further seeds of a study that seemed to be wholly stored.
        if design.is_suite and trainer.trained and not run_seconds:
            run_seconds = forecast.time_runs(design, tasks, runner)
    except (KeyboardInterrupt, Incomplete) as error:
        if isinstance(error, Interrupted | Incomplete):
            stop = error
        else:  # Ctrl-C between rounds
            stop = Interrupted(f"Stopped. {runner.save_after_stop()}")
        stop.result = _as_partial(_gather(design, tasks, stages, trainer))
        raise stop from None

    if trainer.changed_engine:  # a table never mixes two engines, so start again on the new one
        return train_tasks(design, procedure, tasks, runner, listener, on_task_end)
    if design.max_seeds or any(task.tuning_objective or task.is_external for task in tasks):
        listener.note(trainer.tally)  # the number of runs was not known at the start
    study = _gather(design, tasks, stages, trainer)
    return replace(study, run_seconds=run_seconds, reference_runs=reference_runs)


def _cheapest_first(
    design: Design, tasks: list[StudyTask], runner: Runner, listener: Listener
) -> tuple[RunSeconds, list[StudyTask]]:
    """Announce how long the study will take. Returns the timings, and the tasks sorted by cost."""
    # A study that is wholly stored times nothing, so that it need not import PyTorch.
    workloads = {task: forecast.standard_workload(design, task, runner) for task in tasks}
    if not any(workload.to_train for workload in workloads.values()):
        return {}, tasks
    run_seconds = forecast.time_runs(design, tasks, runner)
    seconds = {
        task: forecast.seconds_for(workload, design, task, runner, run_seconds) or 0
        for task, workload in workloads.items()
    }
    _announce_duration(sum(seconds.values()), design, listener)
    return run_seconds, sorted(tasks, key=lambda task: seconds[task])


def _announce_duration(seconds: float, design: Design, listener: Listener) -> None:
    if not seconds:
        return
    estimate = f"This will take about {forecast.duration_in_words(seconds)}"
    if design.max_seeds:
        estimate += ", and longer if comparisons stay undecided"
    listener.note(f"{estimate}. A rerun resumes it.")


def _announce_workload(
    estimate: EstimateWorkload, design: Design, task: StudyTask, runner: Runner, listener: Listener
) -> None:
    workload = estimate(design, task, runner)
    seconds = forecast.seconds_for(workload, design, task, runner)
    if seconds is None:
        full_runs = sum(runs for _, runs in workload.full_runs)
        listener.note(f"This will take about as long as {full_runs:,.0f} full runs.")
    else:
        _announce_duration(seconds, design, listener)


def _announce_longer_runs(tasks: list[StudyTask], listener: Listener) -> None:
    """On a small data set, runs get more epochs than usual. Say so before they start."""
    raised_epochs = []
    for task in tasks:
        default_epochs = task.model.default_recipe(task.objective).epochs
        is_in_epochs = not task.recipe.steps
        if is_in_epochs and not task.user_set_budget and task.recipe.epochs > default_epochs:
            raised_epochs.append(task.recipe.epochs)
    for epochs in dict.fromkeys(raised_epochs):
        listener.note(
            f"Each run takes {epochs:,} epochs, to make at least {LEAST_STEPS:,} steps. "
            "--epochs sets another number."
        )


def _gather(
    design: Design, tasks: list[StudyTask], stages: list[Stage], trainer: RoundTrainer
) -> Study:
    """Return the study of the runs that have finished."""
    if stages:  # the procedure may have chosen the activations
        design = stages[0][0].design
    results: list[RunResult] = []
    tunings = {}
    for stage in stages:
        results += _results_of_complete_seeds(design, stage, trainer)
        for progress in stage:
            for name, tuning in progress.tunings.items():
                tunings[progress.task, name] = tuning
    for tuning in tunings.values():
        if failure := tuning.failure:
            error = f"in a tuning run, {failure.error}"
            results.append(replace(failure, seed=design.seeds[0], error=error))
    return replace(Study.of(design, tasks, results), tunings=tunings)


def _results_of_complete_seeds(
    design: Design, stage: Stage, trainer: RoundTrainer
) -> list[RunResult]:
    """Leave out a seed if any of its runs is unfinished, so that all comparisons stay paired."""
    runs = [run for progress in stage for run in progress.judged_runs]
    incomplete = {run.seed for run in runs if not trainer.result(run)}
    if design.max_seeds and incomplete:  # the sequential test takes seeds in order, with no gaps
        incomplete = {run.seed for run in runs if run.seed >= min(incomplete)}
    results = (trainer.result(run) for run in runs if run.seed not in incomplete)
    return [result for result in results if result]


def _as_partial(study: Study) -> Study | None:
    """Return the study with only the tasks that have records, or None if none has."""
    begun = [task for task in study.tasks if any(map(task.holds, study.records))]
    return replace(study, tasks=begun, partial=True) if begun else None
