"""How long each row takes to reach an accuracy, and how much sooner than the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from fts_bench.activations.activation import Activation
from fts_bench.analysis.statistics import Estimate
from fts_bench.records import Evaluation, RunRecord
from fts_bench.spec import Model
from fts_bench.study import Study

# Each target lies this share of the way back from the top to chance, rounded to this many points.
_LADDER = ((0.5, 10), (0.2, 5), (0.08, 1), (0.02, 1), (0.008, 0.5))


@dataclass(frozen=True)
class Arrival:
    model: str
    activation: str
    target: float
    headline: bool
    reached: int
    runs: int
    median_epochs: float | None  # None for never
    median_seconds: float | None
    too_early: bool  # some run was there by its first evaluation, so its time is only a bound
    speedup: float | None = None
    ci: tuple[float, float] | None = None


def _peak(run: RunRecord) -> float:
    return max(checkpoint.test_accuracy for checkpoint in run.checkpoints)


def targets(study: Study, model: Model, baseline: Activation) -> tuple[list[float], float | None]:
    """Round accuracies, and the headline: the highest that every run of the baseline reaches."""
    runs = study.runs(model, baseline)
    sound = [run for run in runs if run.status == "ok"]
    headline = min(map(_peak, sound)) if runs and len(sound) == len(runs) else None
    sound = sound or [r for r in study.records if r.model == model.name and r.status == "ok"]
    top, chance = min(map(_peak, sound), default=100.0), 100 / study.data.classes
    ladder = {float(round((top - back * (top - chance)) / unit) * unit) for back, unit in _LADDER}
    return sorted(target for target in ladder if chance < target < top), headline


def _first_at(run: RunRecord, target: float) -> Evaluation | None:
    """A run that diverges later has not arrived, or the divergence would cost it nothing."""
    history = run.history if run.status == "ok" else []
    return next((point for point in history if point.test_accuracy >= target - 1e-9), None)


def _median(values: list[float]) -> float | None:
    return None if math.isinf(middle := median(values)) else middle


def arrivals(
    study: Study, model: Model, baseline: Activation, extra: Sequence[float] = ()
) -> list[Arrival]:
    ladder, headline = targets(study, model, baseline)
    found = []
    for target in sorted({*ladder, *extra, *([] if headline is None else [headline])}):
        rows, epochs = {}, {}
        for activation in study.activations:
            if not (runs := study.runs(model, activation)):
                continue
            points = [_first_at(run, target) for run in runs]
            epochs[activation.name] = [point.epoch if point else math.inf for point in points]
            rows[activation.name] = Arrival(
                model.name,
                activation.name,
                target,
                target == headline,
                sum(point is not None for point in points),
                len(runs),
                _median(epochs[activation.name]),
                _median([point.seconds if point else math.inf for point in points]),
                any(p and p == run.history[0] for p, run in zip(points, runs, strict=True)),
            )
        base = rows.get(baseline.name)
        for name, row in rows.items():
            if base and row is not base and _timed(row) and _timed(base) and not study.smoke:
                spacing = study.runs(model, baseline)[0].history[0].epoch
                row = _with_speedup(row, epochs[name], epochs[baseline.name], spacing)
            found.append(row)
    return found


def _timed(row: Arrival) -> bool:
    return row.reached == row.runs and not row.too_early


def _with_speedup(row: Arrival, ours: list[float], theirs: list[float], spacing: float) -> Arrival:
    logs = np.log(np.divide(theirs, ours))
    row = replace(row, speedup=math.exp(logs.mean()))
    if len(logs) < 2:
        return row
    low, high = Estimate.of(logs, spacing / min(*ours, *theirs)).interval
    return replace(row, ci=(math.exp(low), math.exp(high)))
