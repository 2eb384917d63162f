"""The search for one activation's best learning rate on one task.

Tuning runs are scored on held-out training examples and have seeds of their own, so they see
neither the test set nor a seed that will be judged. The search tries half, once and twice the
starting rate, and goes on doubling while the best is at an end. `stats/rates.py` has the
arithmetic.

Every activation is tuned alone and in the same way. So a baseline has no advantage over a
candidate, and other studies can reuse the stored runs of either.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from fts_bench.core.metric import LOSS, Metric
from fts_bench.core.records import Failure, RunRecord, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.stats import rates

# On a small, noisy table a very low learning rate acts as early stopping, and may be the best.
_MAX_DOUBLINGS = 8
# Tuning seeds lie this far from the first judged seed, which is far more than a study has seeds.
_SEED_GAP = 2**24
_SEED_LIMIT = 2**32  # PyTorch reads only 32 bits of a seed


@dataclass(eq=False)
class Tuning:
    """One activation's tuning runs on one task, and the learning rate that they choose."""

    # A run at the starting learning rate and the first judged seed, tested on held-out data.
    template: RunSpec
    seeds: int  # how many runs to train at each learning rate
    trivial_loss: float  # a run must beat this to have learned anything
    choices: Sequence[float] = ()  # the user's learning rates; if empty, they are searched for
    results: dict[float, list[RunResult]] = field(default_factory=dict)  # by learning rate

    def runs(self, learning_rate: float) -> list[RunSpec]:
        """Return the tuning runs at this learning rate, one for each tuning seed."""
        recipe = replace(self.template.recipe, lr=learning_rate)
        runs = []
        for number in range(1, self.seeds + 1):
            seed = (self.template.seed + number * _SEED_GAP) % _SEED_LIMIT
            runs.append(replace(self.template, recipe=recipe, seed=seed))
        return runs

    def next_learning_rates(self) -> list[float]:
        """Return the learning rates to try now. Empty once the tuning is done."""
        start = self.template.recipe.lr
        if not self.results:
            around_start = [rates.on_grid(start, doublings) for doublings in (-1, 0, 1)]
            return sorted(self.choices) or around_start
        if self.choices or self.failure:
            return []
        further = []
        for direction in rates.directions_to_grow(self.errors(LOSS), self.trivial_loss):
            edge = max(self.results) if direction > 0 else min(self.results)
            doublings = round(math.log2(edge / start)) + direction
            if abs(doublings) <= _MAX_DOUBLINGS:
                further.append(rates.on_grid(start, doublings))
        return further

    def take(self, learning_rates: Sequence[float], results: Iterable[RunResult | None]) -> None:
        """Record the results of `runs` at each of these learning rates, given in that order."""
        finished = filter(None, results)
        for learning_rate in learning_rates:
            self.results[learning_rate] = list(islice(finished, self.seeds))

    def errors(self, metric: Metric) -> rates.Errors:
        """Return how far each run ended from a perfect score: infinite if it diverged or failed."""

        def error(result: RunResult) -> float:
            score = metric.of(result) if isinstance(result, RunRecord) else None
            return math.inf if score is None else metric.error(score)

        return {rate: list(map(error, results)) for rate, results in self.results.items()}

    @property
    def learning_rate(self) -> float:
        """The learning rate that the judged runs get."""
        losses = self.errors(LOSS)
        if self.choices:
            return rates.best_tried(losses)
        return rates.rounded(rates.interpolated(losses, self.trivial_loss))

    def avoidable_share(self, metric: Metric) -> float:
        """Return the share of the error that a better learning rate might have removed."""
        losses, errors = self.errors(LOSS), self.errors(metric)
        return rates.avoidable_share(losses, errors, self.learning_rate, self.trivial_loss)

    @property
    def edge(self) -> str | None:
        """`lowest` or `highest` if the best learning rate is at that end of those tried."""
        if self.failure:
            return None
        edges = {min(self.results): "lowest", max(self.results): "highest"}
        return edges.get(rates.best_tried(self.errors(LOSS)))

    @property
    def failure(self) -> Failure | None:
        """The first tuning run that raised an error, if any did."""
        for results in self.results.values():
            for result in results:
                if isinstance(result, Failure):
                    return result
        return None
