"""Choices among settings: the best in a sweep, and whether a tuned rate can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fts_bench.activations.activation import Activation
from fts_bench.analysis.accuracy import accuracies
from fts_bench.analysis.learning import has_learned
from fts_bench.analysis.statistics import ALPHA, Estimate
from fts_bench.records import RunRecord
from fts_bench.spec import Model
from fts_bench.study import Study


@dataclass(frozen=True)
class Best:
    model: str  # or "all", for the mean over the models
    activation: str
    picked_on: str  # "validation" or "test"
    test_accuracy: float
    indistinguishable: list[str] | None  # None if one seed leaves that untested


def over_models(
    study: Study, models: Sequence[Model], row: Activation, held_out: bool = False
) -> np.ndarray | None:
    """Each seed's accuracy, averaged over the models. None unless every run ended well."""
    columns = [accuracies(study.runs(model, row), held_out) for model in models]
    whole = [column for column in columns if column is not None]
    return np.mean(whole, axis=0) if len(whole) == len(columns) else None


def best_setting(study: Study, models: Sequence[Model], rows: Sequence[Activation]) -> Best | None:
    """None in a smoke run, or if the best mean has learned on no model: luck picked that one."""
    judge = study.data.validation or study.data.test
    held_out = judge is not study.data.test
    scores = {
        row.name: values
        for row in rows
        if (values := over_models(study, models, row, held_out)) is not None
    }
    if not scores:
        return None
    best = max(scores, key=lambda name: round(scores[name].mean(), 9))
    winner = next(row for row in rows if row.name == best)
    if not any(has_learned(study, study.runs(model, winner)) for model in models):
        return None
    tied = None
    if study.testable:
        # The best is picked after seeing the data, so every pair was in effect compared.
        pairs = math.comb(len(scores), 2)
        tied = [
            name
            for name, values in scores.items()
            if name != best
            and pairs * Estimate.of(scores[best] - values, 100 / len(judge)).p_value >= ALPHA
        ]
    tested = over_models(study, models, winner)
    assert tested is not None
    return Best(
        models[0].name if len(models) == 1 else "all",
        best,
        "validation" if held_out else "test",
        round(float(tested.mean()), 10),
        tied,
    )


def rate_edge(rates: Sequence[float], runs: Sequence[RunRecord]) -> str | None:
    """`lowest` or `highest`, if the runs' tuned rate is that: a better one may lie beyond it."""
    if len(rates) < 2 or not runs:
        return None
    return {min(rates): "lowest", max(rates): "highest"}.get(runs[0].protocol.lr)
