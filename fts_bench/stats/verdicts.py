"""From the estimates on one task to its verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fts_bench.stats.outlook import ENDLESS, could_be_decided, seeds_needed
from fts_bench.stats.overall import lone_task_factor
from fts_bench.stats.paired import ALPHA, Allowance, Estimate, holm, holm_level

Finding = Literal["better", "worse", "equivalent", "inconclusive"]
Need = Literal["seeds", "test examples", "finer tuning"]
# A few seeds can miss a bad one, and their sequential interval is too wide to be of use.
_SEEDS_BEFORE_GIVING_UP = 10


@dataclass(frozen=True)
class Judgement:
    p_adjusted: float  # for the task's other tests
    verdict: Finding
    across_columns: Finding  # the verdict, if it had to carry the overall one alone
    needs: Need | None = None  # while `across_columns` is inconclusive
    seeds_needed: int | None = None
    out_of_reach: bool = False  # whether the most seeds allowed are unlikely to decide it


def verdict(estimate: Estimate, p_adjusted: float, margin: float, direction: int = 1) -> Finding:
    """`direction` is the sign of a difference in the candidate's favour."""
    if p_adjusted < ALPHA:
        return "better" if direction * estimate.mean > 0 else "worse"
    return "equivalent" if estimate.within(margin) else "inconclusive"


def judge(
    estimates: Sequence[Estimate | None],
    margins: Sequence[float],
    direction: int = 1,
    tasks: int = 1,
    most_seeds: int | None = None,
) -> list[Judgement | None]:
    """One task's tests, under Holm's correction. One that cannot be made still counts."""
    p_values = [estimate.p_value if estimate else 1.0 for estimate in estimates]
    level, factor = holm_level(p_values), lone_task_factor(tasks)

    def judged(estimate: Estimate, margin: float, p_adjusted: float) -> Judgement:
        own = verdict(estimate, p_adjusted, margin, direction)
        across = verdict(estimate, p_adjusted * factor, margin, direction)
        if across != "inconclusive":
            return Judgement(p_adjusted, own, across)
        undecided = own == "inconclusive"
        alpha = level if undecided else level / factor
        out_of_reach = False
        if most_seeds and estimate.count >= _SEEDS_BEFORE_GIVING_UP:
            out_of_reach = not could_be_decided(estimate, margin, alpha, most_seeds)
        needed = seeds_needed(estimate, margin, alpha) if undecided else None
        need = _need(estimate, margin, alpha)
        return Judgement(p_adjusted, own, across, need, needed, out_of_reach)

    return [
        judged(estimate, margin, p_adjusted) if estimate else None
        for estimate, margin, p_adjusted in zip(estimates, margins, holm(p_values), strict=True)
    ]


def _need(estimate: Estimate, margin: float, alpha: float) -> Need:
    if could_be_decided(estimate, margin, alpha, ENDLESS):
        return "seeds"
    exactly_tuned = replace(estimate, allowance=Allowance())
    if could_be_decided(exactly_tuned, margin, alpha, ENDLESS):
        return "finer tuning"
    return "test examples"
