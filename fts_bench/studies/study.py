"""A study's records, by model, activation and seed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.dataset import SAMPLES, Dataset
from fts_bench.core.metric import Metric, Part
from fts_bench.core.recipe import BUDGETS
from fts_bench.core.records import Failure, RunRecord
from fts_bench.core.task import Task, Trivial
from fts_bench.studies.design import Design
from fts_bench.util.phrases import count


class Budget(NamedTuple):
    epochs: int
    steps: int
    recipe_epochs: int  # with no --epochs
    recipe_steps: int
    in_steps: bool  # whether it was set in steps, so that the last epoch may be partial

    def __str__(self) -> str:
        return count(self.steps, "step") if self.in_steps else count(self.epochs, "epoch")

    @property
    def short(self) -> bool:
        return self.steps < self.recipe_steps


@dataclass(frozen=True)
class Study:
    design: Design
    task: Task
    records: list[RunRecord]  # of every learning rate; rows need not have the same seeds
    failures: list[Failure]
    partial: bool = False

    @property
    def data(self) -> Dataset:
        return self.task.data

    @property
    def models(self) -> list[Architecture]:
        return self.design.models

    @property
    def activations(self) -> list[Activation]:
        return self.design.activations

    @property
    def metric(self) -> Metric:
        return self.design.metric_on(self.task)

    @cached_property
    def trivial(self) -> Trivial:
        return self.task.trivial(self.metric)

    @cached_property
    def seeds(self) -> list[int]:
        """Those that any row has."""
        return sorted({run.seed for runs in (self.records, self.failures) for run in runs})

    @property
    def smoke(self) -> bool:
        return self.data.name in SAMPLES

    @property
    def testable(self) -> bool:
        """Whether differences may be judged."""
        return len(self.seeds) > 1 and not self.smoke

    def budget(self, model: Architecture) -> Budget:
        given, examples = self.design.given, len(self.data.train)
        full = {name: value for name, value in given.items() if name not in (*BUDGETS, "warmup")}
        ours, usual = (model.recipe(self.task, options) for options in (given, full))
        sizes = ours.epochs, ours.total_steps(examples), usual.epochs, usual.total_steps(examples)
        return Budget(*sizes, in_steps=bool(ours.steps))

    @cached_property
    def budgets(self) -> list[Budget]:
        """The different ones that the models have, the longest last."""
        return sorted(set(map(self.budget, self.models)))

    @cached_property
    def _chosen(self) -> dict[tuple[str, str], list[RunRecord]]:
        by_rate: dict[tuple[str, str], dict[float, list[RunRecord]]] = {}
        for record in sorted(self.records, key=lambda record: record.seed):
            rates = by_rate.setdefault((record.model, record.activation), {})
            rates.setdefault(record.protocol.lr, []).append(record)
        failed = {(failure.model, failure.activation) for failure in self.failures}
        return {
            cell: max(rates.values(), key=self._merit)
            for cell, rates in by_rate.items()
            if cell not in failed
        }

    def _merit(self, runs: list[RunRecord]) -> tuple[float, float, float]:
        """The smallest share of divergences, then the best held-out mean, then the lowest rate."""
        values = [v for run in runs if (v := self.metric.of(run, "validation")) is not None]
        held_out = self.metric.merit(fmean(values or [0]))
        return fmean(run.status == "ok" for run in runs), round(held_out, 9), -runs[0].protocol.lr

    def runs(self, model: Architecture, activation: Activation) -> list[RunRecord]:
        """One for each seed, at the rate that did best on held-out data. Empty if one failed."""
        return self._chosen.get((model.name, activation.name), [])

    def cells(self) -> list[tuple[Architecture, Activation, list[RunRecord]]]:
        return [(m, a, self.runs(m, a)) for m in self.models for a in self.activations]

    def values(self, runs: Sequence[RunRecord], part: Part = "test") -> dict[int, float] | None:
        """The metric, by seed. None unless every run ended well."""
        values = {run.seed: self.metric.of(run, part) for run in runs}
        return values if values and None not in values.values() else None

    def has_learned(self, runs: Sequence[RunRecord]) -> bool | None:
        """By the mean over seeds. None if a run diverged or failed, or if it is a smoke run."""
        values = None if self.smoke else self.values(runs)
        return self.trivial.beaten_by(fmean(values.values())) if values else None

    def narrowed(self, models: list[Architecture], activations: list[Activation]) -> "Study":
        cells = {(model.name, activation.name) for model in models for activation in activations}
        return replace(
            self,
            design=replace(self.design, models=models, activations=activations),
            records=[r for r in self.records if (r.model, r.activation) in cells],
            failures=[f for f in self.failures if (f.model, f.activation) in cells],
        )


def paired(
    ours: Sequence[RunRecord], theirs: Sequence[RunRecord]
) -> list[tuple[RunRecord, RunRecord]]:
    """The runs of each seed that both rows have."""
    by_seed = {run.seed: run for run in theirs}
    return [(run, by_seed[run.seed]) for run in ours if run.seed in by_seed]
