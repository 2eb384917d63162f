"""Each activation's own learning rate, from runs that see neither the test set nor a judged seed.

Every activation is tuned alone and in the same way. So a baseline has no advantage over a
candidate, and the stored runs of either serve any other study.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from fts_bench.core.metric import LOSS, Metric
from fts_bench.core.records import Failure, RunRecord, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.stats import rates
from fts_bench.studies.rounds import Procedure, Round

# On a small, noisy table a low learning rate stands in for stopping early, and may be far down.
_MOST_DOUBLINGS = 8
# Far more than a study has seeds. PyTorch reads only 32 bits of a seed, so these stay below that.
_SEED_GAP, _SEEDS = 2**24, 2**32


@dataclass(eq=False)
class Tuning:
    """One activation's tuning runs on one task, and the learning rate that they choose."""

    template: RunSpec  # at the starting rate and the first judged seed; it tests on held-out data
    seeds: int
    trivial_loss: float  # a run must beat this to have learned
    given: Sequence[float] = ()  # the rates to choose from; with none, they are searched for
    results: dict[float, list[RunResult]] = field(default_factory=dict)  # by rate, and then by seed

    def runs(self, rate: float) -> list[RunSpec]:
        template = replace(self.template, recipe=replace(self.template.recipe, lr=rate))
        offsets = (number * _SEED_GAP for number in range(1, self.seeds + 1))
        return [replace(template, seed=(template.seed + offset) % _SEEDS) for offset in offsets]

    def next_rates(self) -> list[float]:
        """The learning rates to try now. Empty once the tuning is done."""
        start = self.template.recipe.lr
        if not self.results:
            return sorted(self.given) or [rates.on_grid(start, step) for step in (-1, 0, 1)]
        if self.given or self.failure:
            return []
        further = []
        for direction in rates.directions_to_grow(self.errors(LOSS), self.trivial_loss):
            edge = max(self.results) if direction > 0 else min(self.results)
            step = round(math.log2(edge / start)) + direction
            if abs(step) <= _MOST_DOUBLINGS:
                further.append(rates.on_grid(start, step))
        return further

    def take(self, tried: Sequence[float], results: Iterable[RunResult | None]) -> None:
        """Keeps the next results, which are those of the `runs` at these rates, in order."""
        finished = filter(None, results)
        for rate in tried:
            self.results[rate] = list(islice(finished, self.seeds))

    def errors(self, metric: Metric) -> rates.Errors:
        """How far each run ended from a perfect score. Infinite if it diverged or failed."""

        def error(ending: RunResult) -> float:
            value = metric.of(ending) if isinstance(ending, RunRecord) else None
            return math.inf if value is None else metric.error(value)

        return {rate: list(map(error, results)) for rate, results in self.results.items()}

    @property
    def rate(self) -> float:
        """The learning rate for the judged runs."""
        losses = self.errors(LOSS)
        if self.given:
            return rates.best_tried(losses)
        return rates.rounded(rates.interpolated(losses, self.trivial_loss))

    def avoidable_share(self, metric: Metric) -> float:
        """The share of the activation's error that a better learning rate might have removed."""
        losses, errors = self.errors(LOSS), self.errors(metric)
        return rates.avoidable_share(losses, errors, self.rate, self.trivial_loss)

    @property
    def edge(self) -> str | None:
        """`lowest` or `highest`, if a better learning rate may lie beyond those tried."""
        edges = {min(self.results): "lowest", max(self.results): "highest"}
        return None if self.failure else edges.get(rates.best_tried(self.errors(LOSS)))

    @property
    def failure(self) -> Failure | None:
        results = (ending for by_seed in self.results.values() for ending in by_seed)
        return next((ending for ending in results if isinstance(ending, Failure)), None)


def tune(tunings: Sequence[Tuning]) -> Procedure[None]:
    """Asks for the tuning runs of all these activations, side by side, until each is done."""
    while wanted := [(tuning, rate) for tuning in tunings for rate in tuning.next_rates()]:
        runs = [run for tuning, rate in wanted for run in tuning.runs(rate)]
        results = iter((yield Round(runs, "Tuning runs")))
        for tuning, rate in wanted:
            tuning.take([rate], results)
