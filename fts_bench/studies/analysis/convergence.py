"""How long each row takes to reach a level of the metric, and how much sooner than the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric
from fts_bench.core.records import RunRecord
from fts_bench.core.task import Trivial
from fts_bench.stats.paired import Estimate
from fts_bench.studies.study import Study, paired
from fts_bench.studies.task import StudyTask

# Each target lies this share of the way back from the top to the trivial predictor, and is
# rounded to this many of the metric's margins.
_LADDER = ((0.5, 100), (0.2, 50), (0.08, 10), (0.02, 10), (0.008, 5))


@dataclass(frozen=True)
class Arrival:
    dataset: str
    model: str
    activation: str
    target: float
    headline: bool  # each row has its own, and the baseline is marked at them all
    reached: int
    runs: int
    median_epochs: float | None  # None for never
    median_seconds: float | None
    too_early: bool  # some run was there by its first evaluation, so its time is only a bound
    speedup: float | None = None
    ci: tuple[float, float] | None = None


@dataclass(frozen=True)
class _Time:
    epochs: float = math.inf
    seconds: float = math.inf
    last_short: float = 0.0  # the epoch of the evaluation before, or 0 if there was none


def best_common_level(runs: Sequence[RunRecord], metric: Metric) -> float | None:
    """The best level that every run reaches. None unless all ended well."""
    if not runs or any(run.status != "ok" for run in runs):
        return None
    return metric.worst(metric.best(map(metric.of, run.checkpoints)) for run in runs)


def headline(study: Study, column: StudyTask, row: Activation, other: Activation) -> float | None:
    """The reach of two rows together, if that is worth reaching.

    A target from one row's peaks alone is sure for that row but comes late, and the other is timed
    only when it is lucky. That makes a speed-up out of nothing.
    """
    ours, theirs = study.runs(column, row), study.runs(column, other)
    if not _comparable(study, column, row, other):
        return None
    target = best_common_level([*ours, *theirs], column.metric)
    return target if target is not None and column.trivial.beaten_by(target) else None


def _comparable(study: Study, column: StudyTask, *rows: Activation) -> bool:
    trained = not study.smoke and all(study.runs(column, row) for row in rows)
    return trained and {study.has_learned(column, row) for row in rows} != {False}


def ladder(top: float, trivial: Trivial) -> set[float]:
    """Round levels on the way to `top`."""
    span, metric = top - trivial.level, trivial.metric
    units = ((back, margins * metric.margin) for back, margins in _LADDER)
    rungs = {round(round((top - back * span) / unit) * unit, 10) for back, unit in units}
    return {rung for rung in rungs if trivial.beaten_by(rung) and metric.beats(top, rung)}


def _time_to(target: float, run: RunRecord, metric: Metric) -> _Time:
    """A run that diverges later has not arrived, or the divergence would cost it nothing."""
    before = 0.0
    for point in run.checkpoints if run.status == "ok" else []:
        epoch = point.step / run.steps_per_epoch
        if metric.merit(metric.of(point) - target) >= -1e-9:
            return _Time(epoch, point.seconds, before)
        before = epoch
    return _Time()


def _median(values: list[float]) -> float | None:
    return None if math.isinf(middle := median(values)) else middle


def arrivals(
    study: Study, column: StudyTask, baseline: Activation, extra: Sequence[float] = ()
) -> list[Arrival]:
    rows = {row.name: runs for row in study.activations if (runs := study.runs(column, row))}
    base = rows.get(baseline.name, [])
    others = {row.name: row for row in study.activations if row.name != baseline.name}
    headlines = {name: headline(study, column, row, baseline) for name, row in others.items()}
    metric, trivial = column.metric, column.trivial
    tops = [top for runs in rows.values() if (top := best_common_level(runs, metric)) is not None]
    # With no round target, the table still shows that nothing got anywhere.
    rungs = ladder(metric.best(tops or [metric.perfect]), trivial) or ladder(
        metric.perfect, trivial
    )
    targets = {
        *(rungs or {metric.perfect}),
        *extra,
        *(h for h in headlines.values() if h is not None),
    }
    found = []
    for target in sorted(targets, key=metric.merit):
        for name, runs in rows.items():
            ours = [_time_to(target, run, metric) for run in runs]
            row = Arrival(
                column.data.name,
                column.model.name,
                name,
                target,
                target == headlines[name] if name in others else target in headlines.values(),
                sum(math.isfinite(time.epochs) for time in ours),
                len(ours),
                _median([time.epochs for time in ours]),
                _median([time.seconds for time in ours]),
                any(math.isfinite(time.epochs) and not time.last_short for time in ours),
            )
            if name in others and _comparable(study, column, others[name], baseline):
                times = [
                    [_time_to(target, run, metric) for run in pair] for pair in paired(runs, base)
                ]
                row = _with_speedup(row, times)
            found.append(row)
    return found


def _with_speedup(row: Arrival, pairs: list[list[_Time]]) -> Arrival:
    times = [time for pair in pairs for time in pair]
    if not times or not all(time.last_short for time in times):  # never there, or there at once
        return row
    logs = np.log([slow.epochs / quick.epochs for quick, slow in pairs])
    row = replace(row, speedup=math.exp(logs.mean()))
    if len(logs) < 2:
        return row
    resolution = max(1 - time.last_short / time.epochs for time in times)
    low, high = Estimate.of(logs, resolution).interval
    return replace(row, ci=(math.exp(low), math.exp(high)))
