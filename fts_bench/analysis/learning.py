"""Whether a row has learned anything that a constant answer would not give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.special import ndtri

from fts_bench.analysis.statistics import ALPHA
from fts_bench.records import RunRecord
from fts_bench.study import Study

NOT_LEARNED = "not learned"


@dataclass(frozen=True)
class Trivial:
    """The predictor that always names the test set's commonest class. No constant does better."""

    accuracy: float
    bar: float  # what sampling error could lift that accuracy to

    @classmethod
    def of(cls, labels: np.ndarray) -> "Trivial":
        share = int(np.bincount(labels).max()) / len(labels)
        return cls(round(100 * share, 10), 100 * wilson_upper(share, len(labels)))

    def beaten_by(self, accuracy: float) -> bool:
        return bool(accuracy > self.bar)


def wilson_upper(share: float, count: int) -> float:
    """The top of Wilson's 95% interval. Unlike share + 1.96 errors, a perfect score can pass it."""
    pull = float(ndtri(1 - ALPHA / 2)) ** 2 / count
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return min((share + pull / 2 + half) / (1 + pull), 1.0)


def has_learned(study: Study, runs: Sequence[RunRecord]) -> bool | None:
    """By the mean over seeds. None if a run diverged or failed, or if it is a smoke run."""
    values = [run.test_accuracy for run in runs if run.test_accuracy is not None]
    if study.smoke or not runs or len(values) < len(runs):
        return None
    return Trivial.of(study.data.test.labels).beaten_by(fmean(values))


def neither_learned(ours: bool | None, theirs: bool | None) -> bool:
    return ours is False and theirs is False
