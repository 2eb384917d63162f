"""The fixed rules that decide whether our results reproduce a claim of the FTS paper.

The paper is Chieng et al. 2018, on Flatten-T Swish. `scorecard.py` applies these rules to its
claims, and docs/paper.md gives them in words.

An `Estimate` is a mean over seeds, with its 95% confidence interval and p-value. None stands for
one that is missing because a run diverged.

The paper's numbers are themselves means of five noisy runs. So we compare them with our *predicted
range*, the 95% prediction interval for the mean of five more of our runs.
"""

import math
from typing import Literal

from fts_bench.paper.presets import PAPER_RUNS
from fts_bench.stats.paired import ALPHA, Estimate, holm

ClaimOutcome = Literal["reproduced", "not reproduced", "inconclusive"]

MIN_SPEEDUP = 1.5  # what we accept as the paper's "about twice as fast"
_ALMOST_ALL = 0.9  # what we accept as its "almost all cases"
_MAX_INTERVAL_WIDTH = 0.5  # in points. An accuracy with a wider interval confirms nothing


def judge_size(difference: Estimate | None, stated: float) -> ClaimOutcome:
    """Judge a claim that the difference between two activations is `stated`."""
    if difference is None:
        return "inconclusive"
    if not _is_in_predicted_range(stated, difference):
        return "not reproduced"
    if difference.p_value >= ALPHA:  # we cannot even tell its sign
        return "inconclusive"
    has_the_stated_sign = difference.mean * stated > 0
    return "reproduced" if has_the_stated_sign else "not reproduced"


def judge_level(accuracy: Estimate | None, stated: float) -> ClaimOutcome:
    """Judge a claim that an activation's accuracy is `stated`."""
    if accuracy is None:
        return "inconclusive"
    if not _is_in_predicted_range(stated, accuracy):
        return "not reproduced"
    low, high = accuracy.interval
    return "reproduced" if high - low < _MAX_INTERVAL_WIDTH else "inconclusive"


def judge_all_positive(differences: list[Estimate | None]) -> ClaimOutcome:
    """Judge a claim that every one of these differences is above 0."""
    # A single negative difference refutes the claim, so that test is corrected for their number.
    # To confirm it, all must be positive at once, which needs no correction.
    if any(_significantly_negative(differences)):
        return "not reproduced"
    if all(_is_clearly_positive(difference) for difference in differences):
        return "reproduced"
    return "inconclusive"


def deciding_index(differences: list[Estimate | None]) -> int:
    """Return the index of the difference that best explains the outcome of `judge_all_positive`.

    That is the lowest of those that refute the claim. If none does, it is the lowest of those that
    leave it open, or else the lowest of all.
    """
    ranks = []
    for difference, refutes in zip(differences, _significantly_negative(differences), strict=True):
        if difference is None:
            ranks.append((3, math.inf))
        elif refutes:
            ranks.append((0, difference.mean))
        elif not _is_clearly_positive(difference):
            ranks.append((1, difference.mean))
        else:
            ranks.append((2, difference.mean))
    return ranks.index(min(ranks))


def judge_almost_all(cases: int, better: int, worse: int) -> ClaimOutcome:
    """Judge a claim that an activation is better in almost all cases. Some may be undecided."""
    needed = _ALMOST_ALL * cases
    if cases - worse < needed:
        return "not reproduced"
    return "reproduced" if better >= needed else "inconclusive"


def judge_speedup(interval: tuple[float, float] | None) -> ClaimOutcome:
    """Judge a claim of converging about twice as fast, given the interval of our speed-up."""
    if interval is None:
        return "inconclusive"
    low, high = interval
    if high < MIN_SPEEDUP:
        return "not reproduced"
    return "reproduced" if low > MIN_SPEEDUP else "inconclusive"


def _is_in_predicted_range(stated: float, estimate: Estimate) -> bool:
    low, high = estimate.prediction(PAPER_RUNS)
    return low <= stated <= high


def _is_clearly_positive(difference: Estimate | None) -> bool:
    return difference is not None and difference.interval[0] > 0


def _significantly_negative(differences: list[Estimate | None]) -> list[bool]:
    """Return whether each is below 0, after Holm's correction for multiple comparisons."""
    p_values = [1.0 if difference is None else difference.p_value for difference in differences]
    return [
        difference is not None and difference.mean < 0 and adjusted_p_value < ALPHA
        for difference, adjusted_p_value in zip(differences, holm(p_values), strict=True)
    ]
