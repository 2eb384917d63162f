"""The best setting in a sweep, and those that cannot be told apart from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fts_bench.activations.activation import Activation
from fts_bench.analysis.accuracy import accuracies
from fts_bench.analysis.statistics import ALPHA, Estimate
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
    tested = over_models(study, models, next(row for row in rows if row.name == best))
    assert tested is not None
    return Best(
        models[0].name if len(models) == 1 else "all",
        best,
        "validation" if held_out else "test",
        round(float(tested.mean()), 10),
        tied,
    )
