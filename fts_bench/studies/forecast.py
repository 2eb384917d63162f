"""About how long a column will take, from a few timed steps on the workers that will train it."""

from dataclasses import replace
from statistics import fmean

from fts_bench.core.records import Plan
from fts_bench.core.run import RunSpec
from fts_bench.execution.runner import Runner
from fts_bench.studies.course import Course
from fts_bench.studies.tuning import SEARCHING, within_reach
from fts_bench.util.phrases import count

_USUAL_PILOTS = 18  # for each row: the first grid, a rate or two more, and some confirming
_TIMED_SHARE = 500  # a lap is this part of a run
_LAPS = 3  # the first ones compile and warm up


def seconds_left(course: Course, runner: Runner) -> float:
    """Without the seeds that open rows will get."""
    judged, tunings = course.design.runs([course.column], course.design.seeds), course.pilots()
    pilots = [
        tuning.run(rate, number)
        for tuning in tunings.values()
        for rate in tuning.grid
        for number in range(SEARCHING)
    ]

    def is_stored(run: RunSpec) -> bool:
        """At any rate that its pilots could choose."""
        rates = course.design.rates or within_reach(run.recipe.lr)
        choices = [replace(run, recipe=replace(run.recipe, lr=rate)) for rate in rates]
        return any(runner.are_stored(choices if tunings else [run]))

    runs: float = sum(not is_stored(run) for run in judged)
    if pilots:
        runs += (1 - fmean(runner.are_stored(pilots))) * _USUAL_PILOTS * len(tunings)
    if not runs:
        return 0
    return runs * _seconds(judged[0], runner) / min(runner.width(judged[0]), max(runs, 1))


def _seconds(run: RunSpec, runner: Runner) -> float:
    examples, lap = len(run.data.train), max(run.steps // _TIMED_SHARE, 1)
    laps_per_epoch = max(run.recipe.steps_per_epoch(examples) // lap, 1)
    probe = replace(
        run,
        task=replace(run.task, data=replace(run.data, test=run.data.test[:2], validation=None)),
        recipe=replace(run.recipe, steps=_LAPS * lap).fitted(examples, firm_warmup=False),
        plan=Plan(laps_per_epoch, timed=True, metric="loss", pilot=True),
    )
    paces = [
        (after.seconds - before.seconds) / (after.step - before.step)
        for record in runner.run([probe], "Timing a few steps").records
        for before, after in zip(record.checkpoints, record.checkpoints[1:], strict=False)
    ]
    return min(paces, default=0) * run.steps


def in_words(seconds: float) -> str:
    if seconds < 90 * 60:
        return count(max(round(seconds / 60), 1), "minute")
    return f"{seconds / 3600:.1f} hours"
