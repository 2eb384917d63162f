"""The verdict on each candidate activation against each baseline, on one task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Literal

from fts_bench.core.activation import Activation
from fts_bench.stats.paired import Estimate
from fts_bench.stats.verdicts import Finding, Judgement, Need, judge
from fts_bench.stats.welch import Welch
from fts_bench.studies.analysis.differences import ScoresBySeed, estimate_difference, is_paired
from fts_bench.studies.study import Study, paired
from fts_bench.studies.task import StudyTask

Verdict = Literal[
    "better",
    "worse",
    "equivalent",
    "inconclusive",
    "not learned",  # neither beats a predictor that ignores the inputs
    "both perfect",  # no gain could show on this task, so the tie is no sign of equivalence
    "diverged",
    "baseline diverged",
    "runs missing",  # in a table, so many runs ended without a score that the rest may mislead
]
_MOST_LOST = 0.25  # the share of an activation's runs on a task


@dataclass(frozen=True)
class Comparison:
    """One candidate against one baseline on one task. Its fields are JSON's `comparisons[]`."""

    dataset: str
    model: str
    activation: str  # the candidate
    baseline: str
    metric: str
    seeds: int = 0  # how many seeds both have
    seeds_won: int | None = None  # on how many of them the candidate scored better
    difference: float | None = None  # the candidate's mean minus the baseline's
    ci: tuple[float, float] | None = None  # the 95% interval of the difference
    p_value: float | None = None
    p_adjusted: float | None = None  # by Holm's method, for all comparisons on the task
    verdict: Verdict | None = None  # None with one seed, and in a smoke run
    seeds_needed: int | None = None  # an estimate, if it is inconclusive
    ci_90: tuple[float, float] | None = None  # `equivalent` needs it within the margin
    has_learned: bool | None = None
    baseline_has_learned: bool | None = None
    # The verdict after a further correction for the number of tasks. --until-decided waits for it.
    across_columns: Finding | None = None
    needs: Need | None = None  # what could settle an inconclusive `across_columns`
    out_of_reach: bool = False  # --max-seeds is unlikely to be enough to settle it
    margin: float | None = None  # the largest difference that counts as equivalent
    baseline_mean: float | None = None  # over the seeds that both have
    # How far each end of the intervals was widened: for error in the tuned learning rates, and for
    # a user's coarsely rounded scores.
    tuning_allowance: tuple[float, float] | None = None
    # Welch's test is for a table's runs with too few shared seeds. It uses all runs of both.
    test: Literal["paired", "welch"] | None = None


def against_baselines(
    study: Study, task: StudyTask, baselines: Sequence[Activation], margin: float | None
) -> list[Comparison]:
    """Compare each candidate with each baseline, under one Holm correction for the whole task."""
    baseline_names = {baseline.name for baseline in baselines}
    candidates = [other for other in study.activations if other.name not in baseline_names]
    untested, margins = [], []
    estimates: list[Estimate | None] = []
    for baseline, candidate in product(baselines, candidates):
        shared = study.on_shared_seeds(task, (candidate, baseline))
        comparison = _describe(shared, task, candidate, baseline)
        margins.append(margin or task.metric.margin_at(comparison.baseline_mean))
        untested.append(replace(comparison, margin=margins[-1] or None))
        if comparison.verdict:  # such as `diverged`, which leaves nothing to test
            estimates.append(None)
        else:
            estimates.append(estimate_difference(shared, task, candidate, baseline))

    design = study.design
    judgements = judge(
        estimates, margins, task.metric.direction, len(design.tasks), design.max_seeds
    )
    comparisons = []
    for comparison, estimate, judgement in zip(untested, estimates, judgements, strict=True):
        if estimate and judgement:
            comparison = _with_test(comparison, estimate, judgement)
        if not study.testable:
            comparison = replace(
                comparison, verdict=None, across_columns=None, needs=None, seeds_needed=None
            )
        comparisons.append(comparison)
    return comparisons


def _describe(
    study: Study, task: StudyTask, candidate: Activation, baseline: Activation
) -> Comparison:
    """Fill in what needs no statistical test. It has a verdict only if no test is possible."""
    metric = task.metric
    comparison = Comparison(
        dataset=task.data.name,
        model=task.model.name,
        activation=candidate.name,
        baseline=baseline.name,
        metric=metric.name,
        seeds=len(study.seeds_of(task, candidate) & study.seeds_of(task, baseline)),
        has_learned=study.has_learned(task, candidate),
        baseline_has_learned=study.has_learned(task, baseline),
    )
    if _lost_too_many(study, task, candidate) or _lost_too_many(study, task, baseline):
        comparison = replace(comparison, verdict="runs missing")
    if not study.runs(task, candidate) or not study.runs(task, baseline):
        has_diverged = any(run.status == "diverged" for run in study.runs(task, candidate))
        return (
            replace(comparison, verdict="diverged") if study.table and has_diverged else comparison
        )
    if not is_paired(study, task, candidate, baseline):
        return _describe_unpaired(
            comparison, study.values(task, candidate), study.values(task, baseline)
        )

    run_pairs = paired(study.runs(task, candidate), study.runs(task, baseline))
    # A diverged run's score is None.
    score_pairs = [(metric.of(ours), metric.of(theirs)) for ours, theirs in run_pairs]
    if not score_pairs:
        return comparison

    seeds_won = 0
    for ours, theirs in score_pairs:
        if ours is not None and (theirs is None or metric.beats(ours, theirs)):
            seeds_won += 1
    comparison = replace(comparison, seeds_won=seeds_won)
    if not study.values(task, candidate):
        return replace(comparison, verdict="diverged")
    if not study.values(task, baseline):
        return replace(comparison, verdict="baseline diverged")

    difference = fmean(ours - theirs for ours, theirs in score_pairs)
    comparison = replace(
        comparison,
        difference=metric.rounded(difference),
        baseline_mean=metric.rounded(fmean(theirs for _, theirs in score_pairs)),
    )
    if comparison.has_learned is False and comparison.baseline_has_learned is False:
        return replace(comparison, verdict="not learned")
    if set(score_pairs) == {(metric.perfect, metric.perfect)}:
        return replace(comparison, verdict="both perfect")
    return comparison


def _describe_unpaired(
    comparison: Comparison, ours: ScoresBySeed, theirs: ScoresBySeed
) -> Comparison:
    if not ours:
        return replace(comparison, verdict="diverged")
    if not theirs:
        return replace(comparison, verdict="baseline diverged")
    baseline_mean = fmean(theirs.values())
    difference = fmean(ours.values()) - baseline_mean
    return replace(comparison, difference=difference, baseline_mean=baseline_mean)


def _lost_too_many(study: Study, task: StudyTask, activation: Activation) -> bool:
    lost = study.lost_runs(task, activation)
    return lost > _MOST_LOST * (lost + len(study.runs(task, activation)))


def _with_test(comparison: Comparison, estimate: Estimate, judgement: Judgement) -> Comparison:
    return replace(
        comparison,
        ci=_if_finite(estimate.interval),
        ci_90=_if_finite(estimate.interval_90),
        p_value=estimate.p_value,
        test="welch" if isinstance(estimate, Welch) else "paired",
        tuning_allowance=(estimate.allowance.below, estimate.allowance.above),
        **vars(judgement),
    )


def _if_finite(interval: tuple[float, float]) -> tuple[float, float] | None:
    return interval if all(map(math.isfinite, interval)) else None
