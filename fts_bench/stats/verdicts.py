"""From a column's estimates to verdicts, and from all of a row's verdicts to one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fts_bench.stats.paired import ALPHA, Estimate, holm

Finding = Literal["better", "worse", "equivalent", "inconclusive"]
Need = Literal["seeds", "test examples"]
OverallVerdict = Literal["better", "worse", "mixed", "equivalent", "inconclusive"]


@dataclass(frozen=True)
class Judgement:
    p_adjusted: float  # for the column's tests
    verdict: Finding
    across_columns: Finding  # the verdict once the error rate is shared among the columns too
    needs: Need | None  # to be decided across the columns


def verdict(estimate: Estimate, p_adjusted: float, margin: float, direction: int = 1) -> Finding:
    """`direction` is the sign of a difference in the row's favour."""
    if p_adjusted < ALPHA:
        return "better" if direction * estimate.mean > 0 else "worse"
    return "equivalent" if estimate.within(margin) else "inconclusive"


def over_columns(p: float, columns: int) -> float:
    """Each column gets an equal share of the overall error rate, so that none waits for another."""
    return min(p * columns, 1)


def judge(
    estimates: Sequence[Estimate | None], margin: float, direction: int = 1, columns: int = 1
) -> list[Judgement | None]:
    """One column's tests, under Holm's correction. One that cannot be made still counts."""
    p_values = [estimate.p_value if estimate else 1.0 for estimate in estimates]
    hopes = holm(
        [min(p, _least_p(e)) if e else p for e, p in zip(estimates, p_values, strict=True)]
    )
    judgements: list[Judgement | None] = []
    for estimate, p_adjusted, hope in zip(estimates, holm(p_values), hopes, strict=True):
        if not estimate:
            judgements.append(None)
            continue
        own = verdict(estimate, p_adjusted, margin, direction)
        across = verdict(estimate, over_columns(p_adjusted, columns), margin, direction)
        needs: Need | None = None
        if across == "inconclusive":
            in_reach = over_columns(hope, columns) < ALPHA or _could_be_equivalent(estimate, margin)
            needs = "seeds" if in_reach else "test examples"
        judgements.append(Judgement(p_adjusted, own, across, needs))
    return judgements


def _least_p(estimate: Estimate) -> float:
    """If endless seeds moved the mean as far from 0 as they plausibly could."""
    if not estimate.sampling.error:
        return 0.0
    return estimate.without_seed_noise(max(estimate.seed_interval, key=abs)).p_value


def _could_be_equivalent(estimate: Estimate, margin: float) -> bool:
    low, high = estimate.seed_interval
    return estimate.without_seed_noise(min(max(low, 0), high)).within(margin)


def overall(columns: Sequence[Sequence[str | None]], doubted: bool = False) -> OverallVerdict:
    """Of one row, from its verdicts across the columns, by [column, baseline]. None is no test.

    `doubted` withholds `better` alone: it may have lost somewhere, though that is not proven.
    """
    wins = any(set(column) == {"better"} for column in columns)
    found = {finding for column in columns for finding in column}
    if "worse" in found:
        return "mixed" if wins else "worse"
    if wins and not doubted:
        return "better"
    return "equivalent" if found == {"equivalent"} else "inconclusive"
