"""The analysis behind `converge`: how soon each activation reaches a target, against a baseline.

A *target* is a test score, such as 97% accuracy. The speed-up depends strongly on it, so there are
several: a few round ones, any that the user asks for, and a *headline target* for each activation.
That is the best score that all its runs and all the baseline's runs reach.

The *trivial predictor* ignores its inputs, as by always naming the commonest class. A target that
is no better is not worth timing.
"""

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

# Where the round targets lie. The first number is the fraction of the way from the best score back
# to the trivial predictor's. The second is what to round to, in multiples of the metric's margin:
# for accuracy, whose margin is 0.1, they come to 10, 5, 1, 1 and 0.5 points.
_ROUND_TARGETS = ((0.5, 100), (0.2, 50), (0.08, 10), (0.02, 10), (0.008, 5))
_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Arrival:
    """When one activation's runs reached one target. The fields are exported under these names."""

    dataset: str
    model: str
    activation: str
    target: float
    headline: bool  # this is the activation's headline target; for the baseline, any activation's
    reached: int  # how many of the runs reached the target
    runs: int
    median_epochs: float | None  # None if the median run never reached it
    median_seconds: float | None
    too_early: bool  # a run had reached it by its first evaluation, so its time is an upper bound
    speedup: float | None = None  # the baseline's epochs over the activation's: a geometric mean
    ci: tuple[float, float] | None = None  # the speed-up's 95% confidence interval


@dataclass(frozen=True)
class _TimeToTarget:
    """When one run first reached a target. The defaults stand for never."""

    epochs: float = math.inf
    seconds: float = math.inf
    previous_epochs: float | None = None  # at the evaluation before that, if there was one

    @property
    def reached(self) -> bool:
        return math.isfinite(self.epochs)


def arrivals(
    study: Study, task: StudyTask, baseline: Activation, user_targets: Sequence[float] = ()
) -> list[Arrival]:
    """Return an `Arrival` for each target and activation on this task, easiest target first."""
    activations = [activation for activation in study.activations if study.runs(task, activation)]
    comparable = [
        activation
        for activation in activations
        if activation.name != baseline.name and _can_compare(study, task, activation, baseline)
    ]
    # By activation. The baseline has the headline targets of all the others.
    headline_targets: dict[str, set[float]] = {baseline.name: set()}
    for activation in comparable:
        target = _headline_target(study, task, activation, baseline)
        if target is not None:
            headline_targets[activation.name] = {target}
            headline_targets[baseline.name].add(target)
    comparable_names = {activation.name for activation in comparable}

    targets = {*_round_targets(study, task), *user_targets, *headline_targets[baseline.name]}
    found = []
    for target in sorted(targets, key=task.metric.merit):
        for activation in activations:
            runs = study.runs(task, activation)
            is_headline = target in headline_targets.get(activation.name, ())
            arrival = _arrival(task, activation, runs, target, is_headline)
            if activation.name in comparable_names:
                arrival = _with_speedup(arrival, runs, study.runs(task, baseline), task.metric)
            found.append(arrival)
    return found


def best_common_level(runs: Sequence[RunRecord], metric: Metric) -> float | None:
    """Return the best test score that every run reaches at some time. None if any diverged."""
    if not runs or any(run.status != "ok" for run in runs):
        return None
    peaks = [metric.best(metric.of(point) for point in run.checkpoints) for run in runs]
    return metric.worst(peaks)


def _can_compare(
    study: Study, task: StudyTask, activation: Activation, baseline: Activation
) -> bool:
    """Return whether a speed-up between the two would mean anything."""
    if study.smoke:  # a smoke test, on a tiny sample of the data
        return False
    if not study.runs(task, activation) or not study.runs(task, baseline):
        return False
    # `has_learned` is None if a run diverged.
    neither_learned = (
        study.has_learned(task, activation) is False and study.has_learned(task, baseline) is False
    )
    return not neither_learned


def _headline_target(
    study: Study, task: StudyTask, activation: Activation, baseline: Activation
) -> float | None:
    """Return the best score that every run of both reaches, if it beats the trivial predictor."""
    # Both sides must set the target. If it came from one side's peaks, that side would always
    # reach it, but late. The other would be timed only when it was lucky, and so would look faster.
    runs = [*study.runs(task, activation), *study.runs(task, baseline)]
    target = best_common_level(runs, task.metric)
    if target is None or not task.trivial.beaten_by(target):
        return None
    return target


def _round_targets(study: Study, task: StudyTask) -> set[float]:
    """Return round scores between the trivial predictor's and the best activation's."""
    metric = task.metric
    levels = [
        best_common_level(study.runs(task, activation), metric) for activation in study.activations
    ]
    reached_levels = [level for level in levels if level is not None]
    if reached_levels:
        targets = _round_scores_short_of(metric.best(reached_levels), task.trivial)
        if targets:
            return targets
    # Nothing learned. Give targets all the same, so that the table can show that none was reached.
    return _round_scores_short_of(metric.perfect, task.trivial) or {metric.perfect}


def _round_scores_short_of(best_score: float, trivial: Trivial) -> set[float]:
    metric = trivial.metric
    scores = set()
    for fraction_back, margins in _ROUND_TARGETS:
        exact = best_score - fraction_back * (best_score - trivial.level)
        multiple = margins * metric.margin
        score = round(round(exact / multiple) * multiple, 10)  # the outer one removes float error
        if trivial.beaten_by(score) and metric.beats(best_score, score):
            scores.add(score)
    return scores


def _time_to_target(run: RunRecord, target: float, metric: Metric) -> _TimeToTarget:
    if run.status != "ok":
        # This holds even if it passed the target first. Otherwise diverging would cost nothing.
        return _TimeToTarget()
    previous_epochs = None
    for checkpoint in run.checkpoints:
        epochs = checkpoint.step / run.steps_per_epoch
        if metric.merit(metric.of(checkpoint) - target) >= -_ROUNDING_TOLERANCE:
            return _TimeToTarget(epochs, checkpoint.seconds, previous_epochs)
        previous_epochs = epochs
    return _TimeToTarget()


def _arrival(
    task: StudyTask,
    activation: Activation,
    runs: Sequence[RunRecord],
    target: float,
    is_headline: bool,
) -> Arrival:
    times = [_time_to_target(run, target, task.metric) for run in runs]
    return Arrival(
        dataset=task.data.name,
        model=task.model.name,
        activation=activation.name,
        target=target,
        headline=is_headline,
        reached=sum(time.reached for time in times),
        runs=len(times),
        median_epochs=_finite_median([time.epochs for time in times]),
        median_seconds=_finite_median([time.seconds for time in times]),
        too_early=any(time.reached and time.previous_epochs is None for time in times),
    )


def _finite_median(values: list[float]) -> float | None:
    middle = median(values)
    return None if math.isinf(middle) else middle


def _with_speedup(
    arrival: Arrival, runs: Sequence[RunRecord], baseline_runs: Sequence[RunRecord], metric: Metric
) -> Arrival:
    """Add the speed-up and its interval, if every run with a shared seed could be timed."""
    log_ratios = []
    # The widest gap between two evaluations around a crossing of the target, relative to its time.
    resolution = 0.0
    for run, baseline_run in paired(runs, baseline_runs):
        time = _time_to_target(run, arrival.target, metric)
        baseline_time = _time_to_target(baseline_run, arrival.target, metric)
        for timed in (time, baseline_time):
            if timed.previous_epochs is None:  # it never reached the target, or did so at once
                return arrival
            resolution = max(resolution, 1 - timed.previous_epochs / timed.epochs)
        log_ratios.append(math.log(baseline_time.epochs / time.epochs))

    if not log_ratios:
        return arrival
    arrival = replace(arrival, speedup=math.exp(np.mean(log_ratios)))
    if len(log_ratios) == 1:
        return arrival
    # If all the ratios are equal, the resolution stands in for their spread.
    low, high = Estimate.of(log_ratios, resolution).interval
    return replace(arrival, ci=(math.exp(low), math.exp(high)))
