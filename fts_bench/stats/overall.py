"""One verdict on a candidate activation against a baseline, from the evidence of several tasks."""

import math
import statistics
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Literal, NamedTuple, get_args

from scipy.special import chdtrc

from fts_bench.stats.paired import holm_level

# From the least favourable to the most.
OverallVerdict = Literal["worse", "mixed", "inconclusive", "equivalent", "better"]
_LEAST_P = 1e-300  # stands in for 0, which has no logarithm
# A few seeds estimate a correlation poorly, so this much is added to the estimate.
_EXTRA_CORRELATION = 0.15


class TaskResult(NamedTuple):
    """A candidate against a baseline, on one task. The defaults mean that no test was possible."""

    verdict: str | None = None
    p_value: float = 1.0  # two-sided, and not corrected
    gains: Sequence[float] = ()  # by seed, positive where the candidate did better
    sample: str | None = None  # names the test examples, if the interval covers them too
    seeds: Sequence[int] = ()  # of the gains; by default, every task has the same ones in order

    @property
    def gains_by_seed(self) -> dict[int, float]:
        return dict(zip(self.seeds or range(len(self.gains)), self.gains, strict=True))


def lone_task_factor(tasks: int) -> int:
    """Return the factor on one task's p-value, if that task alone is to decide the verdict."""
    return 1 if tasks == 1 else 2 * tasks


def combined_p(p_values: Sequence[float], correlation: float) -> float:
    """Combine one-sided p-values. The result is small if all are smallish, or one is very small.

    Half of the error rate goes to Fisher's method, with Brown's correction for the correlation
    between tasks. The other half goes to the least p-value, which Fisher's method would dilute.
    """
    tasks = len(p_values)
    if tasks == 1:
        return p_values[0]
    statistic = -2 * sum(math.log(max(p, _LEAST_P)) for p in p_values)
    covariance = correlation * (3.25 + 0.75 * correlation)  # Brown's approximation
    inflation = 1 + (tasks - 1) * covariance / 4
    fisher_p = float(chdtrc(2 * tasks / inflation, statistic / inflation))
    return min(2 * fisher_p, lone_task_factor(tasks) * min(p_values), 1.0)


def overall_verdicts(pairs: Sequence[Sequence[TaskResult]]) -> list[OverallVerdict]:
    """Return a verdict for each pair of a candidate and a baseline, given its results by task.

    Holm's correction is applied across the pairs.
    """
    p_values = [_p_better_and_worse(results) for results in pairs]
    level = holm_level([min(p_better, p_worse) for p_better, p_worse in p_values])
    return [
        _verdict(results, p_better < level, p_worse < level)
        for results, (p_better, p_worse) in zip(pairs, p_values, strict=True)
    ]


def least_favourable(verdicts: Iterable[OverallVerdict]) -> OverallVerdict:
    """Return the verdict that is worst for the candidate."""
    return min(verdicts, key=get_args(OverallVerdict).index)


def _p_better_and_worse(results: Sequence[TaskResult]) -> tuple[float, float]:
    """Return the combined p-values for a gain and for a deficit, doubled since both are tested."""
    correlation = min(max(_mean_correlation(results), 0) + _EXTRA_CORRELATION, 1)

    def directed_p(direction: int) -> float:
        one_sided = []
        for result in results:
            agrees = result.p_value < 1 and direction * sum(result.gains) > 0
            one_sided.append(result.p_value / 2 if agrees else 1.0)
        return min(2 * combined_p(one_sided, correlation), 1.0)

    return directed_p(1), directed_p(-1)


def _mean_correlation(results: Sequence[TaskResult]) -> float:
    """Estimate the correlation between tasks, which may share seeds and test examples."""
    tasks = [(result.sample, result.gains_by_seed) for result in results]
    correlations = []
    for (sample, gains), (other_sample, other_gains) in combinations(tasks, 2):
        shares_examples = sample and sample == other_sample
        correlations.append(1.0 if shares_examples else _correlation(gains, other_gains))
    return statistics.fmean(correlations) if correlations else 0.0


def _correlation(first: dict[int, float], second: dict[int, float]) -> float:
    """Return the correlation of two tasks' gains over their shared seeds, or 0 if it has none."""
    seeds = first.keys() & second.keys()
    xs, ys = [first[seed] for seed in seeds], [second[seed] for seed in seeds]
    if len(set(xs)) < 2 or len(set(ys)) < 2:
        return 0.0
    return statistics.correlation(xs, ys)


def _verdict(results: Sequence[TaskResult], is_better: bool, is_worse: bool) -> OverallVerdict:
    """Return the overall verdict, given in which directions the combined test is significant."""
    task_verdicts = {result.verdict for result in results}
    if is_better:
        return "mixed" if is_worse or "worse" in task_verdicts else "better"
    if is_worse:
        return "mixed" if "better" in task_verdicts else "worse"
    return "equivalent" if task_verdicts == {"equivalent"} else "inconclusive"
