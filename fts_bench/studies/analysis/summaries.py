"""The main table's numbers: each activation's mean and spread on a task, with the paper's marks.

The paper marks the best established activation (a "rival") with an asterisk, and prints a new
activation in bold where its mean is better than that. Neither mark is a significance test.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from fts_bench.core.activation import Activation
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask


@dataclass(frozen=True)
class Summary:
    """One activation on one task. It has no mean if any of its runs diverged or failed."""

    dataset: str
    model: str
    activation: str
    lr: float | None
    diverged: int  # how many runs did
    seeds: int
    mean: float | None = None
    std: float | None = None
    best_rival: bool = False  # the paper's asterisk
    beats_best_rival: bool = False  # the paper's bold
    has_learned: bool | None = None  # None with no mean, and in a smoke run


def summarise(study: Study, task: StudyTask, rivals: Sequence[Activation]) -> list[Summary]:
    """Return a summary for each activation. Only one that has learned can get a mark."""
    rivals = [rival for rival in rivals if study.values(task, rival)]
    best_rivals = _best_of(study, task, rivals)
    summaries = []
    for activation in study.activations:
        summary = _unmarked_summary(study, task, activation)
        can_be_ranked = study.can_be_ranked(task, activation)
        if can_be_ranked and activation in best_rivals:
            summary = replace(summary, best_rival=True)
        elif can_be_ranked and best_rivals and activation not in rivals:
            mean, rival_mean = _means_on_shared_seeds(study, task, [activation, best_rivals[0]])
            summary = replace(summary, beats_best_rival=task.metric.beats(mean, rival_mean))
        summaries.append(summary)
    return summaries


def score(summaries: Sequence[Summary], activation: str) -> int:
    """Return the paper's Score: on how many tasks the activation beats the best rival."""
    return sum(cell.beats_best_rival for cell in summaries if cell.activation == activation)


def _unmarked_summary(study: Study, task: StudyTask, activation: Activation) -> Summary:
    runs = study.runs(task, activation)
    scores = list((study.values(task, activation) or {}).values())
    return Summary(
        dataset=task.data.name,
        model=task.model.name,
        activation=activation.name,
        lr=study.learning_rate(task, activation),
        diverged=sum(run.status == "diverged" for run in runs),
        seeds=study.seed_count(task, activation),
        mean=task.metric.rounded(fmean(scores)) if scores else None,
        std=task.metric.rounded(stdev(scores)) if len(scores) > 1 else None,
        has_learned=study.has_learned(task, activation),
    )


def _best_of(study: Study, task: StudyTask, activations: list[Activation]) -> list[Activation]:
    """Return those with the best mean: several if they tie, and none if there are none."""
    if not activations:
        return []
    means = _means_on_shared_seeds(study, task, activations)
    best_mean = task.metric.best(means)
    pairs = zip(activations, means, strict=True)
    return [activation for activation, mean in pairs if mean == best_mean]


def _means_on_shared_seeds(
    study: Study, task: StudyTask, activations: Sequence[Activation]
) -> list[float]:
    shared = study.on_shared_seeds(task, activations)
    means = []
    for activation in activations:
        scores = shared.values(task, activation) or {}
        means.append(task.metric.rounded(fmean(scores.values())))
    return means
