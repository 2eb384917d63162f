"""The best setting in a sweep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Part
from fts_bench.stats.examples import Sampling
from fts_bench.stats.paired import ALPHA
from fts_bench.studies.comparison import gap, sampling, tuning_allowance
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask


@dataclass(frozen=True)
class Best:
    dataset: str | None  # None for the mean over columns with different data
    model: str  # or "all", for the mean over the columns
    activation: str
    picked_on: Part
    indistinguishable: list[str] | None  # None if one seed leaves that untested
    edge: str | None  # `lowest` or `highest`, if a better value may lie beyond the range
    # The columns' metric has its mean here.
    test_accuracy: float | None = None
    test_loss: float | None = None


def over_columns(
    study: Study, columns: Sequence[StudyTask], row: Activation, part: Part = "test"
) -> dict[int, float] | None:
    """By seed, the mean over columns of one metric. None unless every run ended well."""
    cells = [study.values(column, row, part) or {} for column in columns]
    seeds = [seed for seed in cells[0] if all(seed in cell for cell in cells)]
    return {seed: float(np.mean([cell[seed] for cell in cells])) for seed in seeds} or None


def best_setting(
    study: Study, columns: Sequence[StudyTask], rows: Sequence[Activation]
) -> Best | None:
    """None in a smoke run, or if the best mean has learned in no column: luck picked that one."""
    (metric,), datasets = {c.metric for c in columns}, {c.data.name for c in columns}
    part: Part = "validation" if all(column.data.validation for column in columns) else "test"
    scores = {row.name: v for row in rows if (v := over_columns(study, columns, row, part))}
    if not scores:
        return None
    shared = set.intersection(*map(set, scores.values()))
    means = {name: _mean({s: own[s] for s in shared or own}) for name, own in scores.items()}
    best = max(means, key=lambda name: round(metric.merit(means[name]), 9))
    winner = next(row for row in rows if row.name == best)
    if not any(study.has_learned(column, winner) for column in columns):
        return None
    # The best is picked after seeing the data, so every pair was in effect compared.
    pairs, resolution = math.comb(len(scores), 2), max(c.resolution(part) for c in columns)
    gaps = {
        row.name: gap(
            scores[best],
            scores[row.name],
            resolution,
            study.design.first_look,
            sampling=Sampling.of_mean([sampling(study, c, winner, row, part) for c in columns]),
            allowance=tuning_allowance(study, columns, winner, row),
        )
        for row in rows
        if row.name in scores and row is not winner
    }
    tied = [
        name
        for name, lead in gaps.items()
        if not lead or pairs * lead.p_value >= ALPHA or metric.merit(lead.mean) < 0
    ]
    return Best(
        datasets.pop() if len(datasets) == 1 else None,
        columns[0].model.name if len(columns) == 1 else "all",
        best,
        part,
        tied if study.testable else None,
        _edge(winner, rows),
        **{metric.key(): round(_mean(over_columns(study, columns, winner) or {}), 10)},
    )


def _edge(winner: Activation, rows: Sequence[Activation]) -> str | None:
    """`rows` run from the highest value down."""
    if len(rows) == 1:
        return None
    return {rows[0].name: "highest", rows[-1].name: "lowest"}.get(winner.name)


def _mean(by_seed: dict[int, float]) -> float:
    return float(np.mean(list(by_seed.values())))
