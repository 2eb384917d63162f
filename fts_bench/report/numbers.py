"""Formats the numbers in a report: means, p-values, and how many decimals a loss needs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from statistics import fmean, stdev

from fts_bench.core.metric import Metric
from fts_bench.report.blocks import Cell
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask

_MOST_DECIMALS = 7


def shown_metrics(study: Study) -> dict[StudyTask, Metric]:
    """Return each task's metric, with enough decimals to show three figures of any mean loss."""
    metrics = {}
    for task in study.tasks:
        by_seed = filter(None, (study.values(task, activation) for activation in study.activations))
        smallest = min((fmean(values.values()) for values in by_seed), default=0)
        metrics[task] = task.metric
        if task.is_external:
            metrics[task] = replace(task.metric, digits=_decimals_for_external_score(study, task))
        elif task.metric.is_loss and 0 < smallest < 1:
            decimals = min(2 - math.floor(math.log10(smallest)), _MOST_DECIMALS)
            metrics[task] = replace(task.metric, digits=max(decimals, task.metric.digits))
    return metrics


def _decimals_for_external_score(study: Study, task: StudyTask) -> int:
    """Return enough decimals for three figures of each mean, and two of each standard deviation."""

    def decimals_for(value: float, figures: int) -> int:
        return figures - 1 - math.floor(math.log10(abs(value))) if value else 0

    decimals = [0]
    for activation in study.activations:
        scores = list((study.values(task, activation) or {}).values())
        if scores:
            for_the_mean = decimals_for(fmean(scores), 3)
            for_the_spread = decimals_for(stdev(scores), 2) if len(scores) > 1 else 0
            # A spread that is only rounding error would ask for a dozen decimals.
            decimals.append(max(for_the_mean, min(for_the_spread, for_the_mean + 3)))
    return max(decimals)


def mean_cell(values: Iterable[float], spell: Callable[[float], str]) -> Cell:
    """Return the mean, with the standard deviation if there are several values.

    `spell` formats one number.
    """
    values = list(values)
    return Cell(spell(fmean(values)), spell(stdev(values)) if len(values) > 1 else "")


def p_value(p: float | None) -> str:
    """Return a p-value as a table shows it, or "" for None."""
    if p is None:
        return ""
    if p < 0.001:
        return "<0.001"
    # Enough digits that a p just under 0.05 never reads as 0.050.
    return f"{p:.5f}" if round(p, 3) == 0.05 else f"{p:.3f}"


def counts_steps(task: StudyTask, within_epochs: bool) -> bool:
    """Whether time on this task is given in steps, and not in epochs.

    It is if the budget is in steps, or if it is one epoch and is measured `within_epochs`.
    """
    return task.budget.in_steps or (within_epochs and task.budget.epochs == 1)
