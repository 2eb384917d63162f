"""How long each row takes to reach an accuracy, and how much sooner than the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from fts_bench.activations.activation import Activation
from fts_bench.analysis.learning import Trivial, has_learned, neither_learned
from fts_bench.analysis.statistics import Estimate
from fts_bench.records import RunRecord
from fts_bench.spec import Model
from fts_bench.study import Study

# Each target lies this share of the way back from the top to the trivial predictor, and is
# rounded to this many points.
_LADDER = ((0.5, 10), (0.2, 5), (0.08, 1), (0.02, 1), (0.008, 0.5))


@dataclass(frozen=True)
class Arrival:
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


def reach(runs: Sequence[RunRecord]) -> float | None:
    """The highest accuracy that every run reaches. None unless all ended well."""
    if not runs or any(run.status != "ok" for run in runs):
        return None
    return min(max(point.test_accuracy for point in run.checkpoints) for run in runs)


def headline(study: Study, ours: list[RunRecord], theirs: list[RunRecord]) -> float | None:
    """The reach of two rows together, if that is worth reaching.

    A target from one row's peaks alone is sure for that row but comes late, and the other is timed
    only when it is lucky. That makes a speed-up out of nothing.
    """
    target = (
        reach([*ours, *theirs]) if ours and theirs and _comparable(study, ours, theirs) else None
    )
    return target if target and Trivial.of(study.data.test.labels).beaten_by(target) else None


def _comparable(study: Study, ours: list[RunRecord], theirs: list[RunRecord]) -> bool:
    learned = has_learned(study, ours), has_learned(study, theirs)
    return not study.smoke and not neither_learned(*learned)


def ladder(top: float, trivial: Trivial) -> set[float]:
    """Round accuracies on the way to `top`."""
    span = top - trivial.accuracy
    rungs = {float(round((top - back * span) / unit) * unit) for back, unit in _LADDER}
    return {rung for rung in rungs if trivial.beaten_by(rung) and rung < top}


def _time_to(target: float, run: RunRecord) -> _Time:
    """A run that diverges later has not arrived, or the divergence would cost it nothing."""
    before = 0.0
    for point in run.checkpoints if run.status == "ok" else []:
        epoch = point.step / run.steps_per_epoch
        if point.test_accuracy >= target - 1e-9:
            return _Time(epoch, point.seconds, before)
        before = epoch
    return _Time()


def _median(values: list[float]) -> float | None:
    return None if math.isinf(middle := median(values)) else middle


def arrivals(
    study: Study, model: Model, baseline: Activation, extra: Sequence[float] = ()
) -> list[Arrival]:
    rows = {row.name: runs for row in study.activations if (runs := study.runs(model, row))}
    base = rows.get(baseline.name, [])
    others = {name: runs for name, runs in rows.items() if name != baseline.name}
    headlines = {name: headline(study, runs, base) for name, runs in others.items()}
    tops = [top for runs in rows.values() if (top := reach(runs)) is not None]
    trivial = Trivial.of(study.data.test.labels)
    # With no round target, the table still shows that nothing got anywhere.
    rungs = ladder(max(tops, default=100.0), trivial) or ladder(100.0, trivial) or {100.0}
    found = []
    for target in sorted({*rungs, *extra, *filter(None, headlines.values())}):
        times = {name: [_time_to(target, run) for run in runs] for name, runs in rows.items()}
        for name, ours in times.items():
            row = Arrival(
                model.name,
                name,
                target,
                target == headlines[name] if name in others else target in headlines.values(),
                sum(math.isfinite(time.epochs) for time in ours),
                len(ours),
                _median([time.epochs for time in ours]),
                _median([time.seconds for time in ours]),
                any(math.isfinite(time.epochs) and not time.last_short for time in ours),
            )
            if base and name in others and _comparable(study, rows[name], base):
                row = _with_speedup(row, ours, times[baseline.name])
            found.append(row)
    return found


def _with_speedup(row: Arrival, ours: list[_Time], theirs: list[_Time]) -> Arrival:
    if not all(time.last_short for time in [*ours, *theirs]):  # never there, or there at once
        return row
    logs = np.log([slow.epochs / quick.epochs for quick, slow in zip(ours, theirs, strict=True)])
    row = replace(row, speedup=math.exp(logs.mean()))
    if len(logs) < 2:
        return row
    resolution = max(1 - time.last_short / time.epochs for time in [*ours, *theirs])
    low, high = Estimate.of(logs, resolution).interval
    return replace(row, ci=(math.exp(low), math.exp(high)))
