"""The stages of a search: how long each one's runs are, and how many candidates it keeps.

docs/search.md has the measurements that these numbers come from.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple


class _Rung(NamedTuple):
    length: float  # of a run, as a share of a full one
    kept_share: float  # of all candidates
    kept_per_finalist: float  # the least that it keeps, so that a small search is not too hasty


_RUNGS = (
    _Rung(length=1 / 8, kept_share=1 / 5, kept_per_finalist=5),
    _Rung(length=1 / 2, kept_share=1 / 20, kept_per_finalist=3),
    _Rung(length=1, kept_share=1 / 80, kept_per_finalist=2),
)


@dataclass(frozen=True)
class RaceStage:
    entrants: int
    kept: int
    length: float  # of each run, as a share of a full one
    seeds: int = 1
    tunes: bool = False  # whether each entrant's learning rate is tuned first


def ladder(candidates: int, finalists: int, can_shorten: bool, tunes: bool) -> list[RaceStage]:
    """Return the stages that cut the candidates down to the finalists. None drops nobody.

    A user's training loop cannot shorten its runs unless it takes `budget`.
    """
    stages = []
    entrants = candidates
    for rung in _RUNGS:
        kept = math.ceil(max(rung.kept_share * candidates, rung.kept_per_finalist * finalists))
        if kept < entrants:
            stages.append(RaceStage(entrants, kept, rung.length if can_shorten else 1))
            entrants = kept
    if finalists < entrants:
        stages.append(RaceStage(entrants, finalists, length=1, seeds=2, tunes=tunes))
    return stages
