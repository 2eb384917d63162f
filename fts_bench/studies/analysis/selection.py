"""The best setting of a swept parameter, and the settings that cannot be told from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Part
from fts_bench.stats.examples import Sampling
from fts_bench.stats.paired import ALPHA
from fts_bench.studies.analysis.differences import (
    estimate_from_scores,
    example_sampling,
    tuning_allowance,
)
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask

Scores = Mapping[str, Mapping[int, float]]  # by the setting's name, and then by seed


@dataclass(frozen=True)
class Best:
    """The best setting on one task, or on the mean over several. JSON's `best[]`."""

    dataset: str | None  # None for a mean over tasks with different data
    model: str  # "all" for a mean over several tasks
    activation: str
    picked_on: Part  # validation if every task has that split, and otherwise test
    indistinguishable: list[str] | None  # settings not significantly worse; None with one seed
    edge: str | None  # `lowest` or `highest`, if a better value may lie beyond the swept range
    # The mean test score, in whichever of these is the tasks' metric.
    test_accuracy: float | None = None
    test_loss: float | None = None
    score: float | None = None  # from a trainer or a command


def mean_over_tasks(
    study: Study, tasks: Sequence[StudyTask], activation: Activation, part: Part = "test"
) -> dict[int, float] | None:
    """Return each seed's mean score over the tasks, or None if any run diverged or failed."""
    by_task = [study.values(task, activation, part) or {} for task in tasks]
    means = {}
    for seed in by_task[0]:
        if all(seed in scores for scores in by_task):
            means[seed] = float(np.mean([scores[seed] for scores in by_task]))
    return means or None


def best_setting(
    study: Study, tasks: Sequence[StudyTask], settings: Sequence[Activation]
) -> Best | None:
    """Return the setting with the best mean over tasks that share a metric.

    `settings` run from the highest value down. Returns None in a smoke run, and if the best
    setting has not learned any task, because then only luck picked it.
    """
    (metric,) = {task.metric for task in tasks}
    part: Part = "validation" if all(map(study.has_validation_scores, tasks)) else "test"
    scores = {}
    for setting in settings:
        if by_seed := mean_over_tasks(study, tasks, setting, part):
            scores[setting.name] = by_seed
    if not scores:
        return None
    means = _means_on_shared_seeds(scores)
    best_name = max(means, key=lambda name: metric.rounded(metric.merit(means[name])))
    winner = next(setting for setting in settings if setting.name == best_name)
    if not any(study.can_be_ranked(task, winner) for task in tasks):
        return None

    others = [setting for setting in settings if setting.name in scores and setting is not winner]
    tied = [
        other.name
        for other in others
        if not _is_clearly_ahead(study, tasks, winner, other, scores, part)
    ]
    datasets = {task.data.name for task in tasks}
    test_scores = list((mean_over_tasks(study, tasks, winner) or {}).values())
    return Best(
        dataset=datasets.pop() if len(datasets) == 1 else None,
        model=tasks[0].model.name if len(tasks) == 1 else "all",
        activation=best_name,
        picked_on=part,
        indistinguishable=tied if study.testable else None,
        edge=_edge_of_range(winner, settings),
        **{metric.key(): metric.rounded(float(np.mean(test_scores)))},
    )


def _means_on_shared_seeds(scores: Scores) -> dict[str, float]:
    shared_seeds = set.intersection(*map(set, scores.values()))
    return {
        name: float(np.mean([by_seed[seed] for seed in shared_seeds or by_seed]))
        for name, by_seed in scores.items()
    }


def _is_clearly_ahead(
    study: Study,
    tasks: Sequence[StudyTask],
    winner: Activation,
    other: Activation,
    scores: Scores,
    part: Part,
) -> bool:
    samplings = [example_sampling(study, task, winner, other, part) for task in tasks]
    lead = estimate_from_scores(
        scores[winner.name],
        scores[other.name],
        max(study.resolution(task, part) for task in tasks),
        study.design.first_look,
        sampling=Sampling.of_mean(samplings),
        allowance=tuning_allowance(study, tasks, winner, other),
    )
    if not lead or tasks[0].metric.merit(lead.mean) < 0:
        return False
    # The winner was picked after seeing the scores, so correct for every possible pair.
    return math.comb(len(scores), 2) * lead.p_value < ALPHA


def _edge_of_range(winner: Activation, settings: Sequence[Activation]) -> str | None:
    if len(settings) == 1:
        return None
    return {settings[0].name: "highest", settings[-1].name: "lowest"}.get(winner.name)
