"""Ranks a candidate among the known activations whose runs ship with the package.

Most of those have three seeds, so a rank is no verdict. Each rank comes with its *near ties*: the
activations that Welch's t test cannot tell from this one, with no correction for making many tests.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric
from fts_bench.core.records import RunRecord
from fts_bench.stats.paired import ALPHA
from fts_bench.stats.welch import Welch
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask

KNOWN_ACTIVATIONS = (
    "relu",
    "gelu",
    "swish",
    "fts:-0.2",
    "relu2",
    "golu",
    "mish",
    "elu",
    "selu",
    "lrelu:0.3",
    "prelu",
    "softplus",
    "tanh",
    "sigmoid",
)

# Each activation's scores on one task, by its name. Empty if one of its runs diverged or failed.
Scores = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Place:
    """Where an activation ranks on one task. Rank 1 is the best."""

    rank: int
    near_ties: list[str]
    best_rank: int  # if it were ahead of all its near ties
    worst_rank: int  # if it were behind them all


@dataclass(frozen=True)
class Standing:
    """Where a candidate ranks on each task that has a leaderboard, and on all of them together."""

    activation: str
    among: int  # how many activations are ranked, including this one
    places: dict[StudyTask, Place]
    mean_rank: float
    rank: int  # by mean rank
    best_rank: int  # if it were ahead of its near ties on every task
    worst_rank: int  # if it were behind them on every task


def standing(study: Study, candidate: Activation) -> Standing | None:
    """Return the candidate's ranks, or None if none of the study's tasks has a leaderboard.

    A candidate whose code raised an error gets None too, since that says nothing of its merit.
    """
    if any(failure.activation == candidate.name for failure in study.failures):
        return None
    boards = {}
    for task in study.tasks:
        known = known_scores(study.reference_runs.get(task, ()), task.metric)
        if known and study.seed_count(task, candidate) > 1:
            # A candidate that is itself a known activation takes that one's place.
            scores = list((study.values(task, candidate) or {}).values())
            boards[task] = places(known | {candidate.name: scores}, task.metric)
    if not boards:
        return None
    own_places = {task: board[candidate.name] for task, board in boards.items()}
    best_mean = fmean(place.best_rank for place in own_places.values())
    worst_mean = fmean(place.worst_rank for place in own_places.values())
    others = mean_ranks(list(boards.values()))
    own_mean = others.pop(candidate.name)
    return Standing(
        candidate.name,
        among=1 + len(others),
        places=own_places,
        mean_rank=own_mean,
        rank=1 + sum(mean < own_mean for mean in others.values()),
        best_rank=1 + sum(mean < best_mean for mean in others.values()),
        worst_rank=1 + sum(mean <= worst_mean for mean in others.values()),
    )


def scores_by_activation(records: Sequence[RunRecord], metric: Metric) -> dict[str, list[float]]:
    """Return the `Scores` of one task's runs."""
    by_name: dict[str, list[float]] = {}
    for record in records:
        by_name.setdefault(record.activation, []).append(metric.of(record))
    return {name: [] if None in scores else scores for name, scores in by_name.items()}


def known_scores(records: Sequence[RunRecord], metric: Metric) -> dict[str, list[float]]:
    """Return the known activations' `Scores` on one task, or {} unless all of them have runs."""
    scores = scores_by_activation(records, metric)
    if not scores.keys() >= set(KNOWN_ACTIVATIONS):
        return {}
    return {name: scores[name] for name in KNOWN_ACTIVATIONS}


def places(scores: Scores, metric: Metric) -> dict[str, Place]:
    """Return each activation's place on one task. Those with no scores share the last rank."""
    merits = {
        name: metric.merit(metric.rounded(fmean(own))) if own else -float("inf")
        for name, own in scores.items()
    }
    result = {}
    for name, merit in merits.items():
        others = [other for other in scores if other != name]
        near_ties = [other for other in others if _nearly_tied(scores[name], scores[other])]
        ahead = {other for other in others if merits[other] > merit}
        result[name] = Place(
            rank=1 + len(ahead),
            near_ties=near_ties,
            best_rank=1 + len(ahead.difference(near_ties)),
            worst_rank=1 + len(ahead.union(near_ties)),
        )
    return result


def _nearly_tied(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    if not ours or not theirs:
        return not ours and not theirs
    return Welch.between(ours, theirs).p_value >= ALPHA


def mean_ranks(boards: Sequence[Mapping[str, Place]]) -> dict[str, float]:
    """Return each activation's mean rank over several tasks' `places`."""
    names = boards[0] if boards else ()
    return {name: fmean(board[name].rank for board in boards) for name in names}
