"""A study from start to end: load its columns, take each through its course, gather the runs."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from fts_bench.core.recipe import BUDGETS, LEAST_STEPS
from fts_bench.core.records import RunResult
from fts_bench.core.settings import DataSource, Machine
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.forecast import RunSeconds, in_words, runs_left, seconds_left, timed
from fts_bench.studies.loading import load_columns
from fts_bench.studies.rounds import Rounds
from fts_bench.studies.schedule import Course
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.errors import Incomplete, Interrupted
from fts_bench.util.listener import Listener


def run_study(
    design: Design,
    source: DataSource,
    machine: Machine,
    listener: Listener,
    check: Callable[[list[StudyTask]], None] = lambda columns: None,
) -> Study:
    """If it is stopped, the exception holds the study of the seeds that are complete.

    `check` may refuse the columns, before any training.
    """
    # First, so that a missing device is refused before a download.
    with closing(Runner(machine, listener)) as runner:
        columns = load_columns(design, source, listener)
        check(columns)
        if any(column.smoke for column in columns):  # which no number of seeds could decide
            design = replace(design, most_seeds=None)
        design.require_room_for_a_verdict()
        for note in dict.fromkeys(filter(None, map(_longer_budget, columns))):
            listener.note(note)
        return carry_out(design, columns, runner, listener)


def carry_out(
    design: Design, columns: list[StudyTask], runner: Runner, listener: Listener
) -> Study:
    rounds, stages = Rounds(runner), list[list[Course]]()
    courses = [Course(design, column, listener) for column in columns]
    try:
        # A study that is all in the store times nothing, so that it need not start PyTorch.
        will_train = design.in_turn and any(runs_left(course, runner) for course in courses)
        run_seconds = timed(courses, runner) if will_train else {}
        stages = _stages(courses, run_seconds, runner, listener)
        for place, stage in enumerate(stages, 1):
            if len(stages) > 1:
                listener.note(f"Task {place} of {len(stages)}: {stage[0].column.label}.")
            rounds.carry_out([course.procedure() for course in stage])
        if design.in_turn and rounds.trained and not will_train:  # as --until-decided may
            run_seconds = timed(courses, runner)
    except (KeyboardInterrupt, Incomplete) as error:
        worded = error if isinstance(error, Interrupted | Incomplete) else None
        stop = worded or Interrupted(f"Stopped. {runner.save_after_stop()}")
        study = _gathered(design, columns, stages, rounds)
        begun = [column for column in columns if any(map(column.holds, study.records))]
        stop.result = replace(study, tasks=begun, partial=True) if begun else None
        raise stop from None
    if rounds.changed_engine:  # one gave out on the way, and a table never mixes two
        return carry_out(design, columns, runner, listener)
    if design.most_seeds or any(column.tuning_objective for column in columns):
        listener.note(rounds.tally)
    return replace(_gathered(design, columns, stages, rounds), run_seconds=run_seconds)


def _stages(
    courses: list[Course], run_seconds: RunSeconds, runner: Runner, listener: Listener
) -> list[list[Course]]:
    """Those that train together. Large models come first, to fill the cores."""
    design = courses[0].design
    if not design.in_turn:
        return [sorted(courses, key=lambda course: -course.column.weights)]
    seconds = {course: seconds_left(course, run_seconds, runner) for course in courses}
    if total := sum(seconds.values()):
        further = ", and longer if comparisons stay undecided" if design.most_seeds else ""
        listener.note(f"This will take about {in_words(total)}{further}. A rerun resumes it.")
    return [[course] for course in sorted(courses, key=seconds.__getitem__)]


def _longer_budget(column: StudyTask) -> str:
    recipe, usual = column.recipe, column.model.default_recipe(column.objective)
    if column.given.keys() & BUDGETS or recipe.steps or recipe.epochs <= usual.epochs:
        return ""
    return (
        f"Each run takes {recipe.epochs:,} epochs, to make at least {LEAST_STEPS:,} steps. "
        "--epochs sets another number."
    )


def _gathered(
    design: Design, columns: list[StudyTask], stages: list[list[Course]], rounds: Rounds
) -> Study:
    results: list[RunResult] = []
    for courses in stages:
        asked = [(run.seed, rounds.ending(run)) for course in courses for run in course.asked]
        unfinished = {seed for seed, ending in asked if not ending}
        if design.most_seeds and unfinished:  # its test takes the seeds in order, with no gap
            unfinished = {seed for seed, _ in asked if seed >= min(unfinished)}
        results += [ending for seed, ending in asked if ending and seed not in unfinished]
    tunings = {
        (course.column, row): tuning
        for courses in stages
        for course in courses
        for row, tuning in course.tunings.items()
    }
    results += [
        replace(failure, seed=design.seeds[0], error=f"in a tuning run, {failure.error}")
        for tuning in tunings.values()
        if (failure := tuning.failure)
    ]
    return replace(Study.of(design, columns, results), tunings=tunings)
