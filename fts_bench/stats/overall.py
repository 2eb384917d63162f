"""One verdict on a candidate against a baseline, from the combined evidence of several tasks."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import fmean
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import chdtrc

from fts_bench.stats.paired import holm_level

# From the least favourable to the most.
OverallVerdict = Literal["worse", "mixed", "inconclusive", "equivalent", "better"]
_LEAST_P = 1e-300
# A few seeds estimate a correlation poorly, so this much is added to the estimate.
_EXTRA_CORRELATION = 0.15


class TaskResult(NamedTuple):
    """A candidate against a baseline, on one task. The defaults stand for no test."""

    verdict: str | None = None
    p_value: float = 1.0  # two-sided, and not corrected
    gains: Sequence[float] = ()  # by seed, positive where the candidate did better
    sample: str | None = None  # names the test examples, if the interval covers them too


def lone_task_factor(tasks: int) -> int:
    """By how much a task's p-value is multiplied, if it is to be the overall evidence alone."""
    return 1 if tasks == 1 else 2 * tasks


def combined_p(p_values: Sequence[float], correlation: float) -> float:
    """Of one-sided p-values: small if they are small together, or if one is very small.

    Half of the error rate goes to Fisher's method, with Brown's correction for the correlation
    between tasks. The other half goes to the least p-value, which Fisher's method would dilute.
    """
    tasks = len(p_values)
    if tasks == 1:
        return p_values[0]
    statistic = -2 * sum(math.log(max(p, _LEAST_P)) for p in p_values)
    covariance = correlation * (3.25 + 0.75 * correlation)
    inflation = 1 + (tasks - 1) * covariance / 4
    together = float(chdtrc(2 * tasks / inflation, statistic / inflation))
    return min(2 * together, lone_task_factor(tasks) * min(p_values), 1.0)


def overall_verdicts(pairs: Sequence[Sequence[TaskResult]]) -> list[OverallVerdict]:
    """One for each pair of a candidate and a baseline, under Holm's correction for all pairs."""
    evidence = [(_evidence(results, 1), _evidence(results, -1)) for results in pairs]
    level = holm_level([min(both) for both in evidence])
    return [
        _verdict(results, p_better < level, p_worse < level)
        for results, (p_better, p_worse) in zip(pairs, evidence, strict=True)
    ]


def least_favourable(verdicts: Iterable[OverallVerdict]) -> OverallVerdict:
    return min(verdicts, key=get_args(OverallVerdict).index)


def _evidence(results: Sequence[TaskResult], direction: int) -> float:
    """The combined p-value for gains of this sign, doubled since both signs are tested."""

    def one_sided(result: TaskResult) -> float:
        speaks_for_it = result.p_value < 1 and direction * sum(result.gains) > 0
        return result.p_value / 2 if speaks_for_it else 1.0

    correlations = [_correlation(*pair) for pair in combinations(results, 2)]
    correlation = min(max(fmean(correlations or [0]), 0) + _EXTRA_CORRELATION, 1)
    return min(2 * combined_p(list(map(one_sided, results)), correlation), 1.0)


def _correlation(first: TaskResult, second: TaskResult) -> float:
    """Tasks share their seeds, and may share their test examples."""
    if first.sample and first.sample == second.sample:
        return 1.0
    seeds = min(len(first.gains), len(second.gains))
    gains = np.array([first.gains[:seeds], second.gains[:seeds]])
    if seeds < 2 or not np.ptp(gains, axis=1).all():
        return 0.0
    return float(np.corrcoef(gains)[0, 1])


def _verdict(results: Sequence[TaskResult], gains: bool, loses: bool) -> OverallVerdict:
    found = {result.verdict for result in results}
    if gains:
        return "mixed" if loses or "worse" in found else "better"
    if loses:
        return "mixed" if "better" in found else "worse"
    return "equivalent" if found == {"equivalent"} else "inconclusive"
