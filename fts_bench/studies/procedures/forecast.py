"""Estimates how long a study will take, by timing a few steps on the workers that will train it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.standard import new_tunings
from fts_bench.studies.study import TaskAndName
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import Tuning
from fts_bench.util.phrases import count

RunSeconds = Mapping[TaskAndName, float]  # how long one run takes

_TYPICAL_LEARNING_RATES = 3.5  # how many a tuning tries, on average
# A lap is 1/500 of a run's steps. Six are timed and the quickest counts, because the first ones
# include compiling, and other programs may disturb any of them.
_LAPS_IN_A_RUN = 500
_TIMED_LAPS = 6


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
    records = runner.run([probe], "Timing a few steps", use_store=False).records
    laps = [lap for record in records for lap in pairwise(record.checkpoints)]
    step_seconds = [(end.seconds - start.seconds) / (end.step - start.step) for start, end in laps]
    return min(step_seconds, default=None)


def runs_left(design: Design, task: StudyTask, runner: Runner) -> Mapping[str, float]:
    """Return about how many runs each activation, by name, has yet to train on the task.

    The seeds that --until-decided may add are not counted.
    """
    still_tuning: dict[str, float] = {}
    learning_rates = {}
    for name, tuning in new_tunings(design, task).items():
        if _finish_from_store(tuning, runner):
            learning_rates[name] = tuning.learning_rate
        else:
            to_try = len(tuning.choices) or max(_TYPICAL_LEARNING_RATES - len(tuning.results), 1)
            still_tuning[name] = to_try * tuning.seeds + len(design.seeds)

    # The judged runs of the other activations are known, and can be looked up.
    others = [other for other in design.activations if other.name not in still_tuning]
    judged = replace(design, activations=others).runs([task], design.seeds, learning_rates)
    is_stored = runner.are_stored(judged)
    missing = [run for run, stored in zip(judged, is_stored, strict=True) if not stored]
    return still_tuning | Counter(run.activation.name for run in missing)


def _finish_from_store(tuning: Tuning, runner: Runner) -> bool:
    """Advance a tuning as far as the store has its runs. Returns whether it reached its end."""
    while learning_rates := tuning.next_learning_rates():
        runs = [run for rate in learning_rates for run in tuning.runs(rate)]
        if not all(runner.are_stored(runs)):
            return False
        tuning.take(learning_rates, runner.run(runs, "Tuning runs").results)
    return True


def seconds_left(design: Design, task: StudyTask, run_seconds: RunSeconds, runner: Runner) -> float:
    """Return about how long the task's remaining runs will take on all workers together."""
    runs_by_name = runs_left(design, task, runner)
    if not runs_by_name:
        return 0
    total = sum(runs * run_seconds.get((task, name), 0) for name, runs in runs_by_name.items())
    first_run = design.runs([task], design.seeds[:1])[0]
    runs_at_once = min(runner.runs_at_once(first_run), sum(runs_by_name.values()))
    return total / runs_at_once


def duration_in_words(seconds: float) -> str:
    """Return, for example, `25 minutes` or `3.1 hours`."""
    if seconds < 90 * 60:
        return count(max(round(seconds / 60), 1), "minute")
    return f"{seconds / 3600:.1f} hours"
