"""Final accuracies: the paper's table with its marks, and each row against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

import numpy as np

from fts_bench.activations.activation import Activation
from fts_bench.analysis.learning import NOT_LEARNED, has_learned, neither_learned
from fts_bench.analysis.statistics import Estimate, holm, seeds_needed, verdict
from fts_bench.records import RunRecord
from fts_bench.spec import Model
from fts_bench.study import Study

# At the ceiling no gain could show, so a tie there is no sign of equivalence.
BOTH_PERFECT = "both perfect"


@dataclass(frozen=True)
class Summary:
    """One cell of the table. With a diverged or failed run it has no mean.

    Only a cell that has learned earns a mark.
    """

    model: str
    activation: str
    lr: float | None
    diverged: int
    mean: float | None = None
    std: float | None = None
    best_rival: bool = False  # the paper's asterisk
    beats_best_rival: bool = False  # the paper's bold
    has_learned: bool | None = None  # None with no mean, and in a smoke run


@dataclass(frozen=True)
class Comparison:
    model: str
    activation: str
    baseline: str
    seeds_won: int | None = None
    difference: float | None = None
    ci: tuple[float, float] | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    verdict: str | None = None
    seeds_needed: int | None = None
    ci_90: tuple[float, float] | None = None  # which decides `equivalent`
    has_learned: bool | None = None
    baseline_has_learned: bool | None = None


def accuracies(runs: Sequence[RunRecord], held_out: bool = False) -> np.ndarray | None:
    """By seed. None unless every run ended well."""
    values = [run.validation_accuracy if held_out else run.test_accuracy for run in runs]
    return np.array(values, float) if values and None not in values else None


def summarise(study: Study, model: Model, rivals: Sequence[Activation]) -> list[Summary]:
    cells = []
    for activation in study.activations:
        runs = study.runs(model, activation)
        diverged = sum(run.status == "diverged" for run in runs)
        cell = Summary(model.name, activation.name, runs[0].protocol.lr if runs else None, diverged)
        if (values := accuracies(runs)) is not None:
            spread = round(stdev(values), 10) if len(values) > 1 else None
            cell = replace(cell, mean=round(fmean(values), 10), std=spread)
        cells.append(replace(cell, has_learned=has_learned(study, runs)))
    names = {rival.name for rival in rivals}
    best = max(
        (c.mean for c in cells if c.activation in names and c.mean is not None), default=None
    )
    return [
        cell
        if best is None or cell.mean is None or not cell.has_learned
        else replace(
            cell,
            best_rival=cell.activation in names and cell.mean == best,
            beats_best_rival=cell.mean > best,
        )
        for cell in cells
    ]


def score(table: Sequence[Summary], activation: str) -> int:
    """The paper's Score: a row's bold values."""
    return sum(cell.beats_best_rival for cell in table if cell.activation == activation)


def difference(study: Study, model: Model, row: Activation, other: Activation) -> Estimate | None:
    runs = study.runs(model, row), study.runs(model, other)
    ours, theirs = map(accuracies, runs)
    if ours is None or theirs is None or len(ours) < 2:
        return None
    identical = all(map(RunRecord.repeats, *runs))
    return Estimate.of(ours - theirs, 0 if identical else 100 / len(study.data.test))


def against_baseline(
    study: Study, model: Model, baseline: Activation, margin: float
) -> list[Comparison]:
    """Holm's correction runs over the column. A row that cannot be tested still counts in it."""
    rows = [activation for activation in study.activations if activation.name != baseline.name]
    counted = [_counted(study, model, row, baseline) for row in rows]
    estimates = [
        None if comparison.verdict else difference(study, model, row, baseline)
        for row, comparison in zip(rows, counted, strict=True)
    ]
    adjusted = holm([estimate.p_value if estimate else 1.0 for estimate in estimates])
    comparisons = []
    for comparison, estimate, p_adjusted in zip(counted, estimates, adjusted, strict=True):
        if estimate:
            comparison = replace(
                comparison,
                ci=estimate.interval,
                ci_90=estimate.interval_90,
                p_value=estimate.p_value,
                p_adjusted=p_adjusted,
                verdict=verdict(estimate, p_adjusted, margin),
            )
        comparisons.append(comparison if study.testable else replace(comparison, verdict=None))
    open_rows = sum(comparison.verdict == "inconclusive" for comparison in comparisons)
    return [
        replace(comparison, seeds_needed=seeds_needed(estimate.deviation, margin, open_rows))
        if estimate and comparison.verdict == "inconclusive"
        else comparison
        for comparison, estimate in zip(comparisons, estimates, strict=True)
    ]


def _counted(study: Study, model: Model, row: Activation, baseline: Activation) -> Comparison:
    """What can be said without a test."""
    ours, theirs = study.runs(model, row), study.runs(model, baseline)
    learned = has_learned(study, ours), has_learned(study, theirs)
    comparison = Comparison(
        model.name, row.name, baseline.name, has_learned=learned[0], baseline_has_learned=learned[1]
    )
    if not ours or not theirs:
        return comparison
    pairs = [(a.test_accuracy, b.test_accuracy) for a, b in zip(ours, theirs, strict=True)]
    won = sum(a is not None and (b is None or a > b) for a, b in pairs)
    gaps = [a - b for a, b in pairs if a is not None and b is not None]
    if len(gaps) == len(pairs):
        comparison = replace(comparison, seeds_won=won, difference=round(fmean(gaps), 10) + 0.0)
        if neither_learned(*learned):
            return replace(comparison, verdict=NOT_LEARNED)
        return replace(comparison, verdict=BOTH_PERFECT if set(pairs) == {(100, 100)} else None)
    whose = "diverged" if accuracies(ours) is None else "baseline diverged"
    return replace(comparison, seeds_won=won, verdict=whose)
