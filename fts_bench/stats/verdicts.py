"""Turns the estimated differences between activations on one task into verdicts.

A candidate is better or worse than its baseline if the difference is significant, and equivalent
if the difference is shown to lie within a margin. Otherwise the comparison is inconclusive, and we
say what it would take to decide it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fts_bench.stats.outlook import ENDLESS, could_be_decided, seeds_needed
from fts_bench.stats.overall import lone_task_factor
from fts_bench.stats.paired import ALPHA, Allowance, Estimate, holm, holm_level

Finding = Literal["better", "worse", "equivalent", "inconclusive"]
Need = Literal["seeds", "test examples", "finer tuning"]
# Fewer seeds can miss a rare bad one, and their sequential interval is too wide to be of use.
_SEEDS_BEFORE_GIVING_UP = 10


@dataclass(frozen=True)
class Judgement:
    """The verdict on one comparison and, if it is undecided, what would decide it."""

    p_adjusted: float  # by Holm's correction for the task's other comparisons
    verdict: Finding
    # A stricter verdict, which is also corrected for the number of tasks. A "better" or "worse"
    # here is strong enough to count in the overall verdict without help from other tasks.
    across_columns: Finding
    needs: Need | None = None  # set while `across_columns` is inconclusive
    seeds_needed: int | None = None
    out_of_reach: bool = False  # whether even the most seeds allowed are unlikely to decide it


def verdict(estimate: Estimate, p_adjusted: float, margin: float, direction: int = 1) -> Finding:
    """Return one comparison's verdict. `direction` is 1 if higher is better, and -1 if lower is."""
    if p_adjusted < ALPHA:
        return "better" if direction * estimate.mean > 0 else "worse"
    return "equivalent" if estimate.within(margin) else "inconclusive"


def judge(
    estimates: Sequence[Estimate | None],
    margins: Sequence[float],
    direction: int = 1,
    tasks: int = 1,
    max_seeds: int | None = None,
) -> list[Judgement | None]:
    """Judge all comparisons on one task, under Holm's correction. The study has `tasks` tasks.

    An estimate of None is a comparison that could not be made, as after a divergence. Its
    judgement is None, but it still counts in the correction.
    """
    p_values = [estimate.p_value if estimate else 1.0 for estimate in estimates]
    level = holm_level(p_values)
    task_factor = lone_task_factor(tasks)

    def judged(estimate: Estimate, margin: float, p_adjusted: float) -> Judgement:
        on_task = verdict(estimate, p_adjusted, margin, direction)
        across_tasks = verdict(estimate, p_adjusted * task_factor, margin, direction)
        if across_tasks != "inconclusive":
            return Judgement(p_adjusted, on_task, across_tasks)

        # Look ahead to the next verdict: this task's own, or else the stricter one.
        if on_task == "inconclusive":
            alpha = level
            seeds = seeds_needed(estimate, margin, alpha)
        else:
            alpha = level / task_factor
            seeds = None
        out_of_reach = False
        if max_seeds and estimate.count >= _SEEDS_BEFORE_GIVING_UP:
            out_of_reach = not could_be_decided(estimate, margin, alpha, max_seeds)
        need = _need(estimate, margin, alpha)
        return Judgement(p_adjusted, on_task, across_tasks, need, seeds, out_of_reach)

    return [
        judged(estimate, margin, p_adjusted) if estimate else None
        for estimate, margin, p_adjusted in zip(estimates, margins, holm(p_values), strict=True)
    ]


def _need(estimate: Estimate, margin: float, alpha: float) -> Need:
    """Return what an undecided comparison needs more of."""
    if could_be_decided(estimate, margin, alpha, ENDLESS):
        return "seeds"
    exactly_tuned = replace(estimate, allowance=Allowance())
    if could_be_decided(exactly_tuned, margin, alpha, ENDLESS):
        return "finer tuning"
    return "test examples"
