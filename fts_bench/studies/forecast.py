"""How long runs take, from a few steps timed now on the workers that will train them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.execution.runner import Runner
from fts_bench.studies.schedule import Course
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import Tuning
from fts_bench.util.phrases import count

RunSeconds = Mapping[tuple[StudyTask, str], float]  # of one run, by task and activation
_USUAL_RATES = 3.5  # that a search tries
_LAPS_IN_A_RUN = 500
_TIMED_LAPS = 6  # the quickest counts, since the first ones compile and other work disturbs some


def timed(courses: Sequence[Course], runner: Runner) -> RunSeconds:
    """Without the activations whose first steps diverge or fail."""
    seconds = {}
    for course in courses:
        for run in course.design.runs([course.column], course.design.seeds[:1]):
            if pace := _seconds_per_step(run, runner):
                seconds[course.column, run.activation.name] = pace * run.steps
    return seconds


def _seconds_per_step(run: RunSpec, runner: Runner) -> float | None:
    """Each probe trains alone, since runs that share a GPU also share their time evenly."""
    examples, lap = len(run.data.train), max(run.steps // _LAPS_IN_A_RUN, 1)
    laps_per_epoch = max(run.recipe.steps_per_epoch(examples) // lap, 1)
    probe = replace(
        run,
        task=replace(run.task, data=replace(run.data, test=run.data.test[:2], validation=None)),
        recipe=replace(run.recipe, steps=_TIMED_LAPS * lap).fitted(examples, firm_warmup=False),
        plan=MeasurementPlan(laps_per_epoch, timed=True, metric="loss", pilot=True),
    )
    # A stored probe would hold the speed of another day, or of another machine.
    finished = runner.run([probe], "Timing a few steps", use_store=False)
    paces = [
        (after.seconds - before.seconds) / (after.step - before.step)
        for record in finished.records
        for before, after in pairwise(record.checkpoints)
    ]
    return min(paces, default=None)


def runs_left(course: Course, runner: Runner) -> Mapping[str, float]:
    """About how many each activation has to train, without those that --until-decided adds."""
    design, tunings = course.design, course.planned_tunings()
    left: dict[str, float] = {}
    for name, tuning in tunings.items():
        if not _replayed(tuning, runner):
            rates_to_try = len(tuning.given) or max(_USUAL_RATES - len(tuning.results), 1)
            left[name] = rates_to_try * tuning.seeds + len(design.seeds)
    rates = {name: tuning.rate for name, tuning in tunings.items() if name not in left}
    known = [each for each in design.activations if each.name not in left]
    judged = replace(design, activations=known).runs([course.column], design.seeds, rates)
    stored = zip(judged, runner.are_stored(judged), strict=True)
    return left | Counter(run.activation.name for run, is_stored in stored if not is_stored)


def _replayed(tuning: Tuning, runner: Runner) -> bool:
    """Takes a tuning as far as the store has its runs. Returns whether that is to its end."""
    while rates := tuning.next_rates():
        runs = [run for rate in rates for run in tuning.runs(rate)]
        if not all(runner.are_stored(runs)):
            return False
        tuning.take(rates, runner.run(runs, "Tuning runs").results)
    return True


def seconds_left(course: Course, run_seconds: RunSeconds, runner: Runner) -> float:
    left = runs_left(course, runner)
    if not left:
        return 0
    total = sum(runs * run_seconds.get((course.column, name), 0) for name, runs in left.items())
    first_run = course.design.runs([course.column], course.design.seeds[:1])[0]
    return total / min(runner.runs_at_once(first_run), sum(left.values()))


def in_words(seconds: float) -> str:
    if seconds < 90 * 60:
        return count(max(round(seconds / 60), 1), "minute")
    return f"{seconds / 3600:.1f} hours"
