"""The difference between two activations' scores, paired by seed, with its uncertainty.

The uncertainty has up to three parts: the variation between seeds, the choice of test examples (on
the user's own data), and error in the tuned learning rates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.core.example_scores import unpack_scores
from fts_bench.core.metric import Part
from fts_bench.stats.anytime import Anytime
from fts_bench.stats.examples import Sampling
from fts_bench.stats.paired import Allowance, Estimate
from fts_bench.stats.welch import Welch, can_pair
from fts_bench.studies.study import Study, paired
from fts_bench.studies.task import StudyTask

ScoresBySeed = Mapping[int, float] | None


def is_paired(study: Study, task: StudyTask, ours: Activation, theirs: Activation) -> bool:
    """Whether the two are compared seed by seed. Only in a table of runs may they not be."""
    if not study.table:
        return True
    return can_pair(study.seeds_of(task, ours), study.seeds_of(task, theirs))


def estimate_difference(
    study: Study, task: StudyTask, ours: Activation, theirs: Activation
) -> Estimate | None:
    """Return the estimate of our score minus theirs, or None with too few seeds."""
    our_scores, their_scores = study.values(task, ours), study.values(task, theirs)
    rounding = rounding_error(study, task, ours) + rounding_error(study, task, theirs)
    if not is_paired(study, task, ours, theirs):
        groups = [list((scores or {}).values()) for scores in (our_scores, their_scores)]
        if min(map(len, groups)) < 2:
            return None
        welch = Welch.between(groups[0], groups[1], study.resolution(task))
        return replace(welch, allowance=Allowance(rounding, rounding))
    first_look = study.design.first_look
    pairs = paired(study.runs(task, ours), study.runs(task, theirs))
    if all(our_run.repeats(their_run) for our_run, their_run in pairs):
        # They are the same function, such as relu and lrelu:0, so the difference is exactly 0.
        return estimate_from_scores(our_scores, their_scores, 0, first_look)
    tuning = tuning_allowance(study, [task], ours, theirs)
    return estimate_from_scores(
        our_scores,
        their_scores,
        study.resolution(task),
        first_look,
        sampling=example_sampling(study, task, ours, theirs),
        allowance=Allowance(tuning.below + rounding, tuning.above + rounding),
    )


def rounding_error(study: Study, task: StudyTask, activation: Activation) -> float:
    """Return how far the user's own rounding may have moved the activation's mean score.

    Rounding averages out if scores vary by more than its step. If nearly all of them round to the
    same number, their mean can be off by half a step however many seeds there are.
    """
    scores = list((study.values(task, activation) or {}).values())
    if not task.is_external or len(scores) < 2:
        return 0.0
    half_step = study.resolution(task) / 2
    return half_step if stdev(scores) < half_step else 0.0


def estimate_from_scores(
    ours: ScoresBySeed,
    theirs: ScoresBySeed,
    resolution: float,
    first_look: int | None = None,
    **uncertainties: Sampling | Allowance,
) -> Estimate | None:
    """Return the estimate of the mean paired difference, or None with under two shared seeds.

    `resolution` is the smallest possible difference between two scores. With `first_look`, seeds
    were added until a verdict, starting from that many, so the test is a sequential one.
    """
    differences = paired_differences(ours, theirs)
    if len(differences) < 2:
        return None
    if first_look:
        return Anytime.of(differences, resolution, first_look, **uncertainties)
    return Estimate.of(differences, resolution, **uncertainties)


def paired_differences(ours: ScoresBySeed, theirs: ScoresBySeed) -> list[float]:
    """Return our score minus theirs, for each seed that both have."""
    if not ours or not theirs:
        return []
    return [ours[seed] - theirs[seed] for seed in ours if seed in theirs]


def example_sampling(
    study: Study, task: StudyTask, ours: Activation, theirs: Activation, part: Part = "test"
) -> Sampling:
    """Return the uncertainty that the choice of test examples adds to the difference.

    It is zero on a named data set, where the standard test set is the benchmark itself.
    """
    pairs = paired(study.runs(task, ours), study.runs(task, theirs))
    has_example_scores = len(pairs) > 1 and all(run.outcomes for pair in pairs for run in pair)
    if not task.objective.own_data or not has_example_scores:
        return Sampling()
    if all(our_run.repeats(their_run) for our_run, their_run in pairs):
        return Sampling()
    key = task.metric.key(part)
    differences = np.stack(  # [seed, example]
        [
            unpack_scores(our_run.outcomes[key]) - unpack_scores(their_run.outcomes[key])
            for our_run, their_run in pairs
        ]
    )
    resolution_per_example = task.resolution(part) * differences.shape[1]
    return Sampling.of(differences, resolution_per_example, task.example_groups(part))


def tuning_allowance(
    study: Study, tasks: Sequence[StudyTask], ours: Activation, theirs: Activation
) -> Allowance:
    """Return how far better learning rates could move the mean difference over these tasks.

    The tasks must share a metric. The allowance is zero where nothing was tuned.
    """
    our_possible_gain = fmean(study.avoidable_error(task, ours) for task in tasks)
    their_possible_gain = fmean(study.avoidable_error(task, theirs) for task in tasks)
    higher_is_better = tasks[0].metric.direction > 0
    if higher_is_better:
        return Allowance(below=their_possible_gain, above=our_possible_gain)
    return Allowance(below=our_possible_gain, above=their_possible_gain)
