"""Choices among settings: the best in a sweep, and whether a tuned rate can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.metric import Part
from fts_bench.core.records import RunRecord
from fts_bench.stats.paired import ALPHA
from fts_bench.studies.comparison import gap
from fts_bench.studies.study import Study


@dataclass(frozen=True)
class Best:
    model: str  # or "all", for the mean over the models
    activation: str
    picked_on: Part
    indistinguishable: list[str] | None  # None if one seed leaves that untested
    # The study's metric has its mean here.
    test_accuracy: float | None = None
    test_loss: float | None = None


def over_models(
    study: Study, models: Sequence[Architecture], row: Activation, part: Part = "test"
) -> dict[int, float] | None:
    """By seed, the mean over the models. None unless every run ended well."""
    columns = [study.values(study.runs(model, row), part) or {} for model in models]
    seeds = [seed for seed in columns[0] if all(seed in column for column in columns)]
    return {seed: float(np.mean([column[seed] for column in columns])) for seed in seeds} or None


def best_setting(
    study: Study, models: Sequence[Architecture], rows: Sequence[Activation]
) -> Best | None:
    """None in a smoke run, or if the best mean has learned on no model: luck picked that one."""
    metric, judge = study.metric, study.data.validation or study.data.test
    part: Part = "test" if judge is study.data.test else "validation"
    scores = {row.name: values for row in rows if (values := over_models(study, models, row, part))}
    if not scores:
        return None
    best = max(scores, key=lambda name: round(metric.merit(_mean(scores[name])), 9))
    winner = next(row for row in rows if row.name == best)
    if not any(study.has_learned(study.runs(model, winner)) for model in models):
        return None
    # The best is picked after seeing the data, so every pair was in effect compared.
    pairs, resolution = math.comb(len(scores), 2), metric.resolution / len(judge)
    gaps = {name: gap(scores[best], scores[name], resolution) for name in scores if name != best}
    tied = [name for name, lead in gaps.items() if not lead or pairs * lead.p_value >= ALPHA]
    return Best(
        models[0].name if len(models) == 1 else "all",
        best,
        part,
        tied if study.testable else None,
        **{metric.key(): round(_mean(over_models(study, models, winner) or {}), 10)},
    )


def _mean(by_seed: dict[int, float]) -> float:
    return float(np.mean(list(by_seed.values())))


def rate_edge(rates: Sequence[float], runs: Sequence[RunRecord]) -> str | None:
    """`lowest` or `highest`, if the runs' tuned rate is that: a better one may lie beyond it."""
    if len(rates) < 2 or not runs:
        return None
    return {min(rates): "lowest", max(rates): "highest"}.get(runs[0].protocol.lr)
