"""Final results: the table with its marks, and each row against the baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean, stdev
from typing import Literal

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.core.example_scores import unpack_scores
from fts_bench.core.metric import Part
from fts_bench.stats.anytime import Anytime
from fts_bench.stats.examples import Sampling
from fts_bench.stats.paired import Allowance, Estimate
from fts_bench.stats.verdicts import Finding, Need, judge
from fts_bench.studies.study import Study, paired
from fts_bench.studies.task import StudyTask

Verdict = Literal[
    "better",
    "worse",
    "equivalent",
    "inconclusive",
    "not learned",
    "both perfect",  # at the ceiling no gain could show, so a tie there is no sign of equivalence
    "diverged",
    "baseline diverged",
]


@dataclass(frozen=True)
class Summary:
    """One cell of the table. With a diverged or failed run it has no mean.

    Only a cell that has learned earns a mark.
    """

    dataset: str
    model: str
    activation: str
    lr: float | None
    diverged: int
    seeds: int
    mean: float | None = None
    std: float | None = None
    best_rival: bool = False  # the paper's asterisk
    beats_best_rival: bool = False  # the paper's bold
    has_learned: bool | None = None  # None with no mean, and in a smoke run


@dataclass(frozen=True)
class Comparison:
    dataset: str
    model: str
    activation: str
    baseline: str
    metric: str
    seeds: int = 0  # that both rows have
    seeds_won: int | None = None
    difference: float | None = None  # the row minus the baseline
    ci: tuple[float, float] | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    verdict: Verdict | None = None
    seeds_needed: int | None = None
    ci_90: tuple[float, float] | None = None  # which decides `equivalent`
    has_learned: bool | None = None
    baseline_has_learned: bool | None = None
    across_columns: Finding | None = None  # the verdict, if it had to carry the overall one alone
    needs: Need | None = None  # while `across_columns` is inconclusive
    out_of_reach: bool = False  # whether --max-seeds is unlikely to be enough for that
    margin: float | None = None  # of equivalence
    baseline_mean: float | None = None  # over the seeds that both have
    tuning_allowance: tuple[float, float] | None = None  # added to each end of the intervals


def summarise(study: Study, column: StudyTask, rivals: Sequence[Activation]) -> list[Summary]:
    cells = []
    for activation in study.activations:
        runs = study.runs(column, activation)
        diverged = sum(run.status == "diverged" for run in runs)
        cell = Summary(
            column.data.name,
            column.model.name,
            activation.name,
            study.rate(column, activation),
            diverged,
            len(runs or study.seeds),
        )
        if values := study.values(column, activation):
            spread = round(stdev(values.values()), 10) if len(values) > 1 else None
            cell = replace(cell, mean=round(fmean(values.values()), 10), std=spread)
        cells.append(replace(cell, has_learned=study.has_learned(column, activation)))
    rivals = [row for row in rivals if study.values(column, row)]
    if not rivals:
        return cells

    def means(rows: Sequence[Activation]) -> list[float]:
        shared = study.on_shared_seeds(column, rows)
        return [round(fmean((shared.values(column, row) or {}).values()), 10) for row in rows]

    scores = means(rivals)
    top = column.metric.best(scores)
    best = [row for row, mean in zip(rivals, scores, strict=True) if mean == top]
    return [
        cell
        if cell.mean is None or not cell.has_learned
        else replace(
            cell,
            best_rival=row in best,
            beats_best_rival=row not in rivals and column.metric.beats(*means([row, best[0]])),
        )
        for row, cell in zip(study.activations, cells, strict=True)
    ]


def score(table: Sequence[Summary], activation: str) -> int:
    """The paper's Score: a row's bold values."""
    return sum(cell.beats_best_rival for cell in table if cell.activation == activation)


def paired_differences(
    ours: Mapping[int, float] | None, theirs: Mapping[int, float] | None
) -> list[float]:
    """Ours minus theirs, over the seeds that both have."""
    if not ours or not theirs:
        return []
    return [ours[seed] - theirs[seed] for seed in ours if seed in theirs]


def gap(
    ours: Mapping[int, float] | None,
    theirs: Mapping[int, float] | None,
    resolution: float,
    first_look: int | None = None,
    **doubts: Sampling | Allowance,
) -> Estimate | None:
    """The mean paired difference, with `Estimate`'s further doubts. None with under two seeds."""
    differences = paired_differences(ours, theirs)
    if len(differences) < 2:
        return None
    if first_look:
        return Anytime.of(differences, resolution, first_look, **doubts)
    return Estimate.of(differences, resolution, **doubts)


def sampling(
    study: Study, column: StudyTask, row: Activation, other: Activation, part: Part = "test"
) -> Sampling:
    """What the choice of examples adds to a difference. On a named set, nothing."""
    pairs, key = paired(study.runs(column, row), study.runs(column, other)), column.metric.key(part)
    known = len(pairs) > 1 and all(run.outcomes for pair in pairs for run in pair)
    if not column.objective.own_data or not known or all(a.repeats(b) for a, b in pairs):
        return Sampling()
    gaps = np.stack(
        [unpack_scores(a.outcomes[key]) - unpack_scores(b.outcomes[key]) for a, b in pairs]
    )
    return Sampling.of(gaps, column.resolution(part) * gaps.shape[1], column.copies.get(part))


def tuning_allowance(
    study: Study, columns: Sequence[StudyTask], ours: Activation, theirs: Activation
) -> Allowance:
    """For the mean difference over these tasks, which share a metric. Zero where none is tuned."""
    our_gain, their_gain = (
        fmean(study.avoidable_error(column, side) for column in columns) for side in (ours, theirs)
    )
    if columns[0].metric.direction > 0:
        return Allowance(below=their_gain, above=our_gain)
    return Allowance(below=our_gain, above=their_gain)


def difference(
    study: Study, column: StudyTask, row: Activation, other: Activation
) -> Estimate | None:
    ours, theirs = study.values(column, row), study.values(column, other)
    pairs = paired(study.runs(column, row), study.runs(column, other))
    if all(a.repeats(b) for a, b in pairs):  # the same function, so there is nothing to doubt
        return gap(ours, theirs, 0, study.design.first_look)
    return gap(
        ours,
        theirs,
        column.resolution(),
        study.design.first_look,
        sampling=sampling(study, column, row, other),
        allowance=tuning_allowance(study, [column], row, other),
    )


def against_baselines(
    study: Study, column: StudyTask, baselines: Sequence[Activation], margin: float | None
) -> list[Comparison]:
    """Each candidate against each baseline, under one correction for the whole task."""
    names, design = {baseline.name for baseline in baselines}, study.design
    candidates = [row for row in study.activations if row.name not in names]
    counted, estimates, margins = [], [], []
    for baseline, candidate in product(baselines, candidates):
        shared = study.on_shared_seeds(column, (candidate, baseline))
        comparison = _counted(shared, column, candidate, baseline)
        margins.append(margin or column.metric.margin_at(comparison.baseline_mean))
        counted.append(replace(comparison, margin=margins[-1]))
        testable = not comparison.verdict
        estimates.append(difference(shared, column, candidate, baseline) if testable else None)
    direction, tasks = column.metric.direction, len(design.tasks)
    judgements = judge(estimates, margins, direction, tasks, design.most_seeds)

    comparisons = []
    for comparison, estimate, judgement in zip(counted, estimates, judgements, strict=True):
        if estimate and judgement:
            comparison = replace(
                comparison,
                ci=_bounded(estimate.interval),
                ci_90=_bounded(estimate.interval_90),
                p_value=estimate.p_value,
                tuning_allowance=(estimate.allowance.below, estimate.allowance.above),
                **vars(judgement),
            )
        if not study.testable:
            comparison = replace(
                comparison, verdict=None, across_columns=None, needs=None, seeds_needed=None
            )
        comparisons.append(comparison)
    return comparisons


def _bounded(interval: tuple[float, float]) -> tuple[float, float] | None:
    return interval if all(map(math.isfinite, interval)) else None


def _counted(study: Study, column: StudyTask, row: Activation, baseline: Activation) -> Comparison:
    """What can be said without a test."""
    metric, ours, theirs = column.metric, study.runs(column, row), study.runs(column, baseline)
    pairs = [(metric.of(a), metric.of(b)) for a, b in paired(ours, theirs)]
    comparison = Comparison(
        column.data.name,
        column.model.name,
        row.name,
        baseline.name,
        metric.name,
        len(pairs),
        has_learned=study.has_learned(column, row),
        baseline_has_learned=study.has_learned(column, baseline),
    )
    if not pairs:
        return comparison
    won = sum(a is not None and (b is None or metric.beats(a, b)) for a, b in pairs)
    comparison = replace(comparison, seeds_won=won)
    if not study.values(column, row):
        return replace(comparison, verdict="diverged")
    if not study.values(column, baseline):
        return replace(comparison, verdict="baseline diverged")
    comparison = replace(
        comparison,
        difference=round(fmean(a - b for a, b in pairs), 10) + 0.0,
        baseline_mean=round(fmean(b for _, b in pairs), 10),
    )
    if comparison.has_learned is comparison.baseline_has_learned is False:
        return replace(comparison, verdict="not learned")
    perfect = set(pairs) == {(metric.perfect, metric.perfect)}
    return replace(comparison, verdict="both perfect" if perfect else None)
