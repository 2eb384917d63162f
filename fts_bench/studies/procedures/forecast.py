"""Estimates how long a study will take, by timing a few steps on the workers that will train it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from fts_bench.core.activation import Activation
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.standard import new_tunings
from fts_bench.studies.study import TaskAndName
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import Tuning
from fts_bench.util.errors import Incomplete, Interrupted
from fts_bench.util.phrases import count

RunSeconds = Mapping[TaskAndName, float]  # how long one run takes

TYPICAL_LEARNING_RATES = 3.5  # how many a tuning tries, on average
# A lap is 1/500 of a run's steps. Six are timed and the quickest counts, because the first ones
# include compiling, and other programs may disturb any of them.
_LAPS_IN_A_RUN = 500
_TIMED_LAPS = 6
_SETUP_SECONDS = 0.01  # of a run, besides its steps
_NEW_FORMULA_SECONDS = 0.3


class Workload(NamedTuple):
    """What a study has left to train on one task."""

    to_train: float  # runs, of any length
    reused: int  # runs that are in the store
    full_runs: list[tuple[Activation, float]]  # the training left for each activation to be timed
    new_formulas: int = 0  # that have yet to be traced and compiled, if they are many


EstimateWorkload = Callable[[Design, StudyTask, Runner], Workload]


def time_runs(design: Design, tasks: Sequence[StudyTask], runner: Runner) -> RunSeconds:
    """Return the seconds for one run of each activation on each task.

    An activation is left out if its first steps diverge or fail.
    """
    seconds = {}
    for task in tasks:
        for run in design.runs([task], design.seeds[:1]):
            if step_seconds := _seconds_per_step(run, runner):
                seconds[task, run.activation.name] = step_seconds * run.steps
    return seconds


def _seconds_per_step(run: RunSpec, runner: Runner) -> float | None:
    examples = len(run.data.train)
    lap_steps = max(run.steps // _LAPS_IN_A_RUN, 1)
    laps_per_epoch = max(run.recipe.steps_per_epoch(examples) // lap_steps, 1)
    # Each lap ends with an evaluation, which two test examples make almost free.
    tiny_test_set = replace(run.data, test=run.data.test[:2], validation=None)
    recipe = replace(run.recipe, steps=_TIMED_LAPS * lap_steps)
    probe = replace(
        run,
        task=replace(run.task, data=tiny_test_set),
        recipe=recipe.fitted(examples, firm_warmup=False),
        plan=MeasurementPlan(laps_per_epoch, timed=True, metric="loss", pilot=True),
    )
    # It trains alone, because runs that share a GPU also share their time. It is not stored,
    # because a stored timing could come from another day or another machine.
    try:
        records = runner.run([probe], "Timing a few steps", use_store=False).records
    except (Interrupted, Incomplete) as stop:
        stop.result = None  # the probe is no result of the study
        raise
    laps = [lap for record in records for lap in pairwise(record.checkpoints)]
    step_seconds = [(end.seconds - start.seconds) / (end.step - start.step) for start, end in laps]
    return min(step_seconds, default=None)


def standard_workload(design: Design, task: StudyTask, runner: Runner) -> Workload:
    """Return what `tune_then_train` has left. Seeds that --until-decided adds are not counted."""
    to_train: dict[str, float] = {}  # by the activation's name
    learning_rates = {}
    reused = 0
    for name, tuning in new_tunings(design, task).items():
        if finish_from_store(tuning, runner):
            learning_rates[name] = tuning.learning_rate
        else:
            to_try = len(tuning.choices) or max(TYPICAL_LEARNING_RATES - len(tuning.results), 1)
            if tuning.is_fine and not tuning.choices:
                to_try += 2
            to_train[name] = to_try * tuning.seeds + len(design.seeds)
        reused += len(tuning.results) * tuning.seeds

    # The judged runs of the other activations are known, and can be looked up.
    others = [other for other in design.activations if other.name not in to_train]
    judged = replace(design, activations=others).runs([task], design.seeds, learning_rates)
    for run, is_stored in zip(judged, runner.are_stored(judged), strict=True):
        if is_stored:
            reused += 1
        else:
            to_train[run.activation.name] = to_train.get(run.activation.name, 0) + 1
    full_runs = [(own, to_train[own.name]) for own in design.activations if own.name in to_train]
    return Workload(sum(to_train.values()), reused, full_runs)


def finish_from_store(tuning: Tuning, runner: Runner) -> bool:
    """Advance a tuning as far as the store has its runs. Returns whether it reached its end."""
    while learning_rates := tuning.next_learning_rates():
        runs = [run for rate in learning_rates for run in tuning.runs(rate)]
        if not all(runner.are_stored(runs)):
            return False
        tuning.take(learning_rates, runner.run(runs, "Tuning runs").results)
    return True


def seconds_for(
    workload: Workload,
    design: Design,
    task: StudyTask,
    runner: Runner,
    run_seconds: RunSeconds | None = None,
) -> float | None:
    """Return about how long the workload takes on all workers together.

    The runs are timed now, unless `run_seconds` is given. Returns None if they cannot be timed.
    """
    if not workload.full_runs:
        return 0
    if task.is_external:  # a training loop has no steps for us to time
        return None
    design = replace(design, activations=[activation for activation, _ in workload.full_runs])
    if run_seconds is None:
        run_seconds = time_runs(design, [task], runner)
    timed = [seconds for (own_task, _), seconds in run_seconds.items() if own_task is task]
    if not timed:
        return None
    total = sum(
        runs * run_seconds.get((task, activation.name), fmean(timed))
        for activation, runs in workload.full_runs
    )
    first_run = design.runs([task], design.seeds[:1])[0]
    # Scoring a batch takes about a third as long as training on it.
    evaluation_steps = len(first_run.data.test) / first_run.batch_size / 3
    total += workload.to_train * (
        fmean(timed) * evaluation_steps / first_run.steps + _SETUP_SECONDS
    )
    total += workload.new_formulas * _NEW_FORMULA_SECONDS
    return total / min(runner.runs_at_once(first_run), workload.to_train)


def duration_in_words(seconds: float) -> str:
    """Return, for example, `40 seconds`, `25 minutes` or `3.1 hours`."""
    if seconds < 60:
        return count(max(round(seconds), 1), "second")
    if seconds < 90 * 60:
        return count(max(round(seconds / 60), 1), "minute")
    return f"{seconds / 3600:.1f} hours"
