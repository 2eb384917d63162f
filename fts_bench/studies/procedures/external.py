"""What a study does in addition when the user's own training loop trains its runs.

It starts with a few runs only, to learn what the loop returns and to stop early if it is broken.
After that it keeps checking that the scores depend on the seed, activation and learning rate.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from itertools import combinations

from fts_bench.core.activation import Activation
from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.external.score import UNNAMED, ExternalScore
from fts_bench.core.records import Failure, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.progress import Procedure, TaskProgress
from fts_bench.studies.procedures.rounds import Round, RoundTrainer, Steps
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import LoopTuning
from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.util.errors import Incomplete, InputError
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import abridged

# Scores with fewer significant digits, such as an accuracy of 0.97, may tie on two seeds by luck.
_DIGITS_THAT_RULE_OUT_LUCK = 5
_MAX_TEST_EXAMPLES_THAT_TIE = 200


def with_metric_from_first_runs(
    design: Design, procedure: Procedure, task: StudyTask, trainer: RoundTrainer, listener: Listener
) -> StudyTask:
    """Train the first runs that the procedure would, and return the task with their metric."""
    loop = task.model
    assert isinstance(loop, TrainingLoop)
    runs = _first_runs(design, procedure, task)
    runs = runs[: trainer.runner.runs_at_once(runs[0])]
    listener.note(f"Each run's output goes to {loop.log_folder}.")
    first, *_ = trainer.train(Round(runs, "First run"))
    if isinstance(first, Failure):
        raise Incomplete(
            f"The first run failed, with {first.activation} and seed {first.seed}: {first.error}."
            f"\n{first.details}".rstrip()
        )
    assert isinstance(first, ExternalRecord)
    try:
        return _with_metric_of(first, task)
    except InputError as error:
        if trainer.runner.are_stored(runs[:1]) == [True]:
            raise InputError(f"{error} With --resume, the first run is not repeated.") from None
        raise


def with_metric_from_stored_run(
    design: Design, procedure: Procedure, task: StudyTask, runner: Runner
) -> StudyTask:
    """Return the task with the metric of its first run if that can be resumed. Trains nothing."""
    for first in runner.stored_results(_first_runs(design, procedure, task)[:1]):
        assert isinstance(first, ExternalRecord)
        return _with_metric_of(first, task)
    return task


def _first_runs(design: Design, procedure: Procedure, task: StudyTask) -> list[RunSpec]:
    first_round = next(procedure(TaskProgress(design, task, Listener())))
    return sorted(first_round.runs, key=lambda run: run.seed)


def _with_metric_of(record: ExternalRecord, task: StudyTask) -> StudyTask:
    loop = task.model
    assert isinstance(loop, TrainingLoop)
    returned_name = record.score_name  # a bare number has no name, and takes that of --score
    return replace(task, metric=ExternalScore.named(loop.score or returned_name, loop.goal))


def with_loop_checks(procedure: Procedure) -> Procedure:
    """Return a procedure that asks for the same runs, and checks their scores as they come."""

    def checked(progress: TaskProgress) -> Steps:
        steps = procedure(progress)
        current = next(steps)
        first_results = yield Round(_first_two_seeds(current.runs), "First seeds")
        first_records = _records(first_results)
        if all(map(_is_precise, first_records)):
            refuse_ignored_inputs(first_records, progress.design, progress.task)

        records: list[ExternalRecord] = []  # of all rounds; the first includes the runs above
        while True:
            results = yield current._replace(status=current.status or "Training")
            records += _records(results)
            refuse_ignored_inputs(records, progress.design, progress.task)
            try:
                current = steps.send(results)
            except StopIteration:
                return
            refuse_unfinished_tuning(progress)

    return checked


def _first_two_seeds(runs: Sequence[RunSpec]) -> list[RunSpec]:
    """Return the runs of the two lowest seeds, at the first learning rate only."""
    seeds = sorted({run.seed for run in runs})[:2]
    return [run for run in runs if run.seed in seeds and run.recipe.lr == runs[0].recipe.lr]


def _records(results: Sequence[RunResult]) -> list[ExternalRecord]:
    return [result for result in results if isinstance(result, ExternalRecord)]


def _is_precise(record: ExternalRecord) -> bool:
    if record.score is None:
        return True
    as_fraction = Fraction(record.score).limit_denominator(_MAX_TEST_EXAMPLES_THAT_TIE)
    if math.isclose(as_fraction, record.score, rel_tol=1e-7):  # 29/30 has many digits too
        return False
    digits = Decimal(repr(record.score)).normalize().as_tuple().digits
    return len(digits) >= _DIGITS_THAT_RULE_OUT_LUCK


def refuse_ignored_inputs(
    records: Sequence[ExternalRecord], design: Design, task: StudyTask
) -> None:
    """Raise `InputError` if the scores show that the loop ignores one of its inputs."""
    loop = task.model
    assert isinstance(loop, TrainingLoop)
    scored = [record for record in records if record.score is not None]
    if not scored:
        return
    _require_the_same_score(scored, scored[0].score_name)

    same_for_all_seeds = _never_differ(scored, lambda run: (run.activation, run.protocol.lr))
    if same_for_all_seeds and len({record.score for record in scored}) == 1:
        raise InputError(
            f"Every run of {loop.name} scored {scored[0].score:g}. Either it ignores the seed and "
            "the activation, or it learns nothing, or its task is too easy to tell them apart."
        )
    if same_for_all_seeds:
        raise InputError(
            f"{loop.name} gave the same score on every seed, so it seems to ignore the seed. Seed "
            "its initial weights and its batches with the value that it is given. If it does that "
            "already, give the score with more digits."
        )
    if _never_differ(scored, _seed_and_learning_rate):
        raise InputError(_same_scores_message(loop, "every activation"))
    for group in _groups_that_must_differ(design.activations, loop):
        names = {activation.name for activation in group}
        their_runs = [run for run in scored if run.activation in names]
        may_be_luck = len(their_runs) < 6 and not all(map(_is_precise, their_runs))
        tied = _depends_on_seed(their_runs) and _never_differ(their_runs, _seed_and_learning_rate)
        if tied and not may_be_luck:
            labels = abridged([activation.label for activation in group], 3)
            raise InputError(_same_scores_message(loop, labels))
    if _never_differ(scored, lambda run: (run.activation, run.seed)):
        raise InputError(
            f"{loop.name} gave the same score at every learning rate, so it seems to ignore lr. "
            "Pass that value to its optimizer, or do not ask for it."
        )


def refuse_unfinished_tuning(progress: TaskProgress) -> None:
    """Raise `InputError` if a search for learning rates ended without finding a best one.

    A verdict would then compare networks that have not trained as well as they could.
    """
    searches = [
        tuning
        for tuning in progress.tunings.values()
        if isinstance(tuning, LoopTuning) and not tuning.choices and not tuning.failure
    ]
    if searches and all(search.is_flat for search in searches):
        tried = searches[0].results
        raise InputError(
            f"{progress.task.label} scores about the same at every learning rate from "
            f"{min(tried):g} to {max(tried):g}, so it seems to ignore lr or to learn nothing. "
            "Check that it trains, or give one --lr."
        )
    for search in searches:
        if search.edge == "highest" and not search.is_flat:
            highest = max(search.results)
            raise InputError(
                f"{search.template.activation.label} was still improving at a learning rate of "
                f"{highest:g}, the highest that was tried. Start there, with --lr auto:{highest:g}."
            )


def _require_the_same_score(records: Sequence[ExternalRecord], name: str) -> None:
    for record in records:
        if record.score_name not in (name, UNNAMED):
            raise InputError(
                f"One run returned {name}, and another {record.score_name}. Return the same values "
                "from every run."
            )


def _seed_and_learning_rate(record: ExternalRecord) -> Hashable:
    return record.seed, record.protocol.lr


def _never_differ(
    records: Sequence[ExternalRecord], group_of: Callable[[ExternalRecord], Hashable]
) -> bool:
    """Whether some groups have several runs, and all the runs in each group have the same score."""
    groups = defaultdict(list)
    for record in records:
        groups[group_of(record)].append(record.score)
    repeated = [scores for scores in groups.values() if len(scores) > 1]
    return bool(repeated) and all(len(set(scores)) == 1 for scores in repeated)


def _depends_on_seed(records: Sequence[ExternalRecord]) -> bool:
    """False for activations that fail to learn, which may well have one and the same score."""
    return not _never_differ(records, lambda run: (run.activation, run.protocol.lr))


def _groups_that_must_differ(
    activations: Sequence[Activation], loop: TrainingLoop
) -> list[Sequence[Activation]]:
    """Return groups that tie if a script uses its default for a name that it does not know.

    These are any two names, and all the settings of a sweep. A single setting may well equal
    another activation, as lrelu:0 is ReLU.
    """
    if loop.takes_activation_module:
        return []
    named = [activation for activation in activations if not activation.parameters]
    settings_by_family = defaultdict(list)
    for activation in activations:
        if activation.parameters:
            settings_by_family[activation.family].append(activation)
    return [*combinations(named, 2), *settings_by_family.values()]


def _same_scores_message(loop: TrainingLoop, which: str) -> str:
    return (
        f"{loop.name} gave the same scores for {which}, seed by seed, so it seems to ignore the "
        "activation. Check that it builds the one that it is given. If they really are the same "
        "function, leave one out."
    )
