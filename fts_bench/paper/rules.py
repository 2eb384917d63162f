"""The fixed rules that judge the paper's claims. docs/paper.md gives them in words."""

import math

from fts_bench.paper.presets import PAPER_RUNS
from fts_bench.stats.paired import ALPHA, Estimate, holm

_ALMOST_ALL = 0.9
TWICE_AS_FAST = 1.5
_SHARP_ENOUGH = 0.5  # points, for the whole interval of an accuracy


def outcome(holds: bool, fails: bool) -> str:
    return "not reproduced" if fails else "reproduced" if holds else "inconclusive"


def judge_size(estimate: Estimate | None, stated: float) -> str:
    """The paper's figure is a mean of five runs too, so it need only be one that ours predict."""
    if not estimate:
        return "inconclusive"
    low, high = estimate.prediction(PAPER_RUNS)
    same_sign = estimate.p_value < ALPHA and estimate.mean * stated > 0
    opposite_sign = estimate.p_value < ALPHA and not same_sign
    return outcome(same_sign, opposite_sign or not low <= stated <= high)


def _losses(estimates: list[Estimate | None]) -> list[bool]:
    adjusted = holm([estimate.p_value if estimate else 1.0 for estimate in estimates])
    return [bool(e and e.mean < 0 and p < ALPHA) for e, p in zip(estimates, adjusted, strict=True)]


def judge_all_positive(estimates: list[Estimate | None]) -> str:
    """All must pass, so holding needs no correction. One loss refutes, so failing needs Holm's."""
    return outcome(all(e and e.interval[0] > 0 for e in estimates), any(_losses(estimates)))


def deciding(estimates: list[Estimate | None]) -> int:
    """Which to show: the lowest of the losses, or else of the unproven, or else of all."""
    ranks = [
        (not loss, e.interval[0] > 0, e.mean) if e else (True, True, math.inf)
        for e, loss in zip(estimates, _losses(estimates), strict=True)
    ]
    return ranks.index(min(ranks))


def judge_speedup(interval: tuple[float, float] | None) -> str:
    low, high = interval or (0, float("inf"))
    return outcome(low > TWICE_AS_FAST, high < TWICE_AS_FAST)


def judge_level(estimate: Estimate | None, stated: float) -> str:
    if not estimate:
        return "inconclusive"
    (low, high), (least, most) = estimate.interval, estimate.prediction(PAPER_RUNS)
    return outcome(high - low < _SHARP_ENOUGH, not least <= stated <= most)


def judge_almost_all(cases: int, wins: int, losses: int) -> str:
    needed = _ALMOST_ALL * cases
    return outcome(wins >= needed, cases - losses < needed)
