"""Lets `suite` use reference runs, which ship with the package, in place of training baselines.

A candidate is trained on the user's machine, so it can be compared with a reference run only if
that machine computes the same thing. A *replay* checks that for each task: it is a run of a few
steps, whose losses the reference file also has.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.activation import Activation
from fts_bench.core.metric import LOSS
from fts_bench.core.records import MeasurementPlan, RunRecord, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.execution import reference_runs
from fts_bench.execution.planning import PlannedRun
from fts_bench.execution.reference_runs import ReferenceRuns
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.util.errors import Incomplete, Interrupted
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import listing

_REPLAY_STEPS = 10
# Another instruction set or engine changed a replay's losses by at most a twentieth of this share.
_ROUNDING = 1e-4


def use_reference_runs(
    design: Design,
    tasks: Sequence[StudyTask],
    runner: Runner,
    listener: Listener,
    store_replays: bool = True,
) -> dict[StudyTask, list[RunRecord]]:
    """Let the runner take the baselines' runs from the reference file, wherever that is valid.

    Returns the file's judged runs on each of those tasks, from which the leaderboard is made.
    """
    if not design.is_suite or not runner.has_store:  # --no-cache trains everything
        return {}
    reference = ReferenceRuns(reference_runs.FILE)
    standard_tasks = [
        task
        for spec, task in zip(design.tasks, tasks, strict=True)
        if _has_standard_recipe(design, spec, task)
    ]
    valid_tasks = _tasks_that_replay(standard_tasks, reference, runner, listener, store_replays)

    baselines = {baseline.name for baseline in design.baselines}
    objectives = {
        (task.model.name, objective)
        for task in valid_tasks
        for objective in (task.objective, task.tuning_objective)
    }

    def find(planned: PlannedRun) -> RunRecord | None:
        run = planned.run
        if run.activation.name in baselines and (run.model.name, run.task) in objectives:
            return reference.find(planned)
        return None

    runner.find_reference_run = find
    return {task: list(filter(task.holds, reference.judged)) for task in valid_tasks}


def _has_standard_recipe(design: Design, spec: TaskSpec, task: StudyTask) -> bool:
    sets_learning_rates = design.learning_rates or design.tuning_start
    is_tuned_as_usual = bool(task.tuning_objective) == spec.tune_by_default
    return spec.is_standard and is_tuned_as_usual and not sets_learning_rates and not task.smoke


def _tasks_that_replay(
    tasks: list[StudyTask],
    reference: ReferenceRuns,
    runner: Runner,
    listener: Listener,
    store_replays: bool,
) -> list[StudyTask]:
    """Return the tasks whose replay agrees with the file's. Warns of those where it differs."""
    expected = {}
    for task in tasks:
        # The file has no replay for a GPU, another engine or other data.
        if record := reference.find(*runner.planner.plan([replay_of(task)])):
            expected[task] = record
    try:
        replays = [replay_of(task) for task in expected]
        results = runner.run(replays, "Checking the published runs", use_store=store_replays)
    except (Interrupted, Incomplete) as stop:
        stop.result = None  # a replay is no result of the study
        raise

    agreeing = [
        task
        for task, result in zip(expected, results.results, strict=True)
        if replay_agrees(result, expected[task])
    ]
    if differing := [task.label for task in expected if task not in agreeing]:
        listener.warn(
            f"On {listing(differing)}, this machine's losses differ from the published runs' by "
            "more than rounding. So the baselines are trained here too, which takes longer."
        )
    return agreeing


def replay_of(task: StudyTask) -> RunSpec:
    """Return the task's recipe cut to a few steps, so that they cover its whole schedule."""
    recipe = replace(task.recipe, steps=_REPLAY_STEPS)
    recipe = recipe.fitted(len(task.data.train), firm_warmup=False)
    plan = MeasurementPlan(evaluations_per_epoch=1, metric=LOSS.name, pilot=True, rough_curve=True)
    return RunSpec(task.model, _replayed_activation(), task.objective, recipe, 0, plan)


@cache  # the planner knows an activation by its id
def _replayed_activation() -> Activation:
    return parse_activation("gelu")  # at ReLU's kink, a rounding error could change a slope


def replay_agrees(result: RunResult | None, expected: RunRecord) -> bool:
    """Whether the training and test losses after every step differ by no more than rounding."""
    if not isinstance(result, RunRecord):
        return False
    ours, theirs = _losses(result), _losses(expected)
    if len(ours) != len(theirs):  # ours diverged
        return False
    return all(math.isclose(*pair, rel_tol=_ROUNDING) for pair in zip(ours, theirs, strict=True))


def _losses(record: RunRecord) -> list[float]:
    training = [point.train_loss for point in record.history]
    test = [point.test_loss for point in record.history if point.test_loss is not None]
    return training + test
