"""A study's records, by model and activation."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from fts_bench.activations.activation import Activation
from fts_bench.data.dataset import SAMPLE, Dataset
from fts_bench.data.named import NAMED_SETS
from fts_bench.options import Options
from fts_bench.records import RunRecord
from fts_bench.spec import LEAST_STEPS, Model, Protocol


def _is_own(data: Dataset) -> bool:
    return data.name not in (*NAMED_SETS, SAMPLE)


def recipe_epochs(data: Dataset, batch_size: int) -> int:
    """The budget with no `--epochs`. On a small table, the paper's epochs are too few steps."""
    paper = Protocol(batch_size=int(batch_size))
    if not _is_own(data):
        return paper.epochs
    return max(paper.epochs, paper.epochs_for(LEAST_STEPS, len(data.train)))


@dataclass(frozen=True)
class Failure:
    model: str
    activation: str
    seed: int
    error: str


@dataclass(frozen=True)
class Study:
    options: Options
    data: Dataset
    models: list[Model]
    activations: list[Activation]
    seeds: list[int]
    records: list[RunRecord]  # of every learning rate
    failures: list[Failure]
    partial: bool = False

    @property
    def smoke(self) -> bool:
        return self.data.name == SAMPLE

    @property
    def own_data(self) -> bool:
        return _is_own(self.data)

    @property
    def recipe_epochs(self) -> int:
        return recipe_epochs(self.data, self.options.batch_size)

    @property
    def epochs(self) -> int:
        return int(self.options.epochs or self.recipe_epochs)

    @property
    def steps_per_epoch(self) -> int:
        protocol = Protocol(batch_size=int(self.options.batch_size))
        return protocol.steps_per_epoch(len(self.data.train))

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def recipe_steps(self) -> int:
        return self.recipe_epochs * self.steps_per_epoch

    @property
    def testable(self) -> bool:
        """Whether differences may be judged."""
        return len(self.seeds) > 1 and not self.smoke

    @cached_property
    def _chosen(self) -> dict[tuple[str, str], list[RunRecord]]:
        by_rate: dict[tuple[str, str], dict[float, list[RunRecord]]] = {}
        for record in sorted(self.records, key=lambda record: record.seed):
            rates = by_rate.setdefault((record.model, record.activation), {})
            rates.setdefault(record.protocol.lr, []).append(record)
        failed = {(failure.model, failure.activation) for failure in self.failures}
        return {
            cell: max(rates.values(), key=_merit)
            for cell, rates in by_rate.items()
            if cell not in failed
        }

    def runs(self, model: Model, activation: Activation) -> list[RunRecord]:
        """One for each seed, at the rate that did best on held-out data. Empty if one failed."""
        return self._chosen.get((model.name, activation.name), [])

    def cells(self) -> list[tuple[Model, Activation, list[RunRecord]]]:
        return [(m, a, self.runs(m, a)) for m in self.models for a in self.activations]

    def narrowed(self, models: list[Model], activations: list[Activation]) -> "Study":
        cells = {(model.name, activation.name) for model in models for activation in activations}
        return replace(
            self,
            models=models,
            activations=activations,
            records=[r for r in self.records if (r.model, r.activation) in cells],
            failures=[f for f in self.failures if (f.model, f.activation) in cells],
        )


def _merit(runs: list[RunRecord]) -> tuple[int, float, float]:
    """Fewest divergences, then the best held-out accuracy, then the lowest rate."""
    held_out = fmean(run.validation_accuracy or 0 for run in runs)
    return sum(run.status == "ok" for run in runs), round(held_out, 9), -runs[0].protocol.lr
