"""The search for one activation's best learning rate on one task.

Tuning runs are scored on held-out training examples and have seeds of their own, so they see
neither the test set nor a seed that will be judged. The search tries half, once and twice the
starting rate, and goes on doubling while the best is at an end. A fine tuning then adds a half
step on each side of the best. `stats/rates.py` has the arithmetic.

Every activation is tuned alone, so other studies can reuse its stored runs.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean, median, stdev
from typing import ClassVar

from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.metric import LOSS, Metric
from fts_bench.core.records import Failure, RunRecord, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.stats import rates

# Tuning seeds lie this far from the first judged seed, which is far more than a study has seeds.
_SEED_GAP = 2**24
_FLAT = 0.01  # scores that differ by less than this share of their size are no clear difference
_HEADROOM = 0.1  # a perfect score is taken to be at least this much better than the best seen
_SEED_LIMIT = 2**32  # PyTorch reads only 32 bits of a seed


def unjudged_seed(first_judged_seed: int, number: int) -> int:
    """Return a seed that the study will never judge. Each `number` from 1 to 255 gives another."""
    return (first_judged_seed + number * _SEED_GAP) % _SEED_LIMIT


@dataclass(eq=False)
class Tuning:
    """One activation's tuning runs on one task, and the learning rate that they choose."""

    # A run at the starting learning rate and the first judged seed, tested on held-out data.
    template: RunSpec
    seeds: int  # how many runs to train at each learning rate
    trivial_loss: float  # a run must beat this to have learned anything
    choices: Sequence[float] = ()  # the user's learning rates; if empty, they are searched for
    is_fine: bool = False  # whether the search ends with half steps
    results: dict[float, list[RunResult]] = field(default_factory=dict)  # by learning rate
    # On a small, noisy table a very low learning rate acts as early stopping, and may be the best.
    max_doublings: ClassVar[int] = 8

    def runs(self, learning_rate: float) -> list[RunSpec]:
        """Return the tuning runs at this learning rate, one for each tuning seed."""
        recipe = replace(self.template.recipe, lr=learning_rate)
        runs = []
        for number in range(1, self.seeds + 1):
            seed = unjudged_seed(self.template.seed, number)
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
        for direction in self._directions_to_grow():
            edge = max(self.results) if direction > 0 else min(self.results)
            doublings = round(math.log2(edge / start)) + direction
            if abs(doublings) <= self.max_doublings:
                further.append(rates.on_grid(start, doublings))
        if self.is_fine and not further:
            return rates.half_steps(self.errors(LOSS), self.trivial_loss)
        return further

    def _directions_to_grow(self) -> list[int]:
        """Return -1 if a lower learning rate should be tried, and +1 if a higher one should."""
        return rates.directions_to_grow(self.errors(LOSS), self.trivial_loss)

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

    def avoidable_error(self, metric: Metric, mean_score: float) -> float:
        """Return how much a better learning rate might improve this mean of the judged runs."""
        return self.avoidable_share(metric) * metric.error(mean_score)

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


@dataclass(eq=False, kw_only=True)
class LoopTuning(Tuning):
    """Tuning for the user's own training loop, by its validation score or else by its score.

    The search works on errors, which are distances from a perfect score. A loop's score has no
    known perfect value, so this class chooses one.
    """

    metric: Metric
    max_doublings = 14  # we do not know its optimizer, and 0.001 is 10 doublings below Adadelta's 1

    @property
    def is_flat(self) -> bool:
        """Whether no learning rate so far is clearly better than another.

        The runs may then all be learning nothing, far from any good learning rate.
        """
        by_rate = [self._finite_scores(runs) for runs in self.results.values()]
        if any(
            len(scores) < self.seeds for scores in by_rate
        ):  # a divergence is a clear difference
            return False
        means = list(map(fmean, by_rate))
        between_seeds = fmean(map(stdev, by_rate)) if self.seeds > 1 else 0
        return max(means) - min(means) <= max(2 * between_seeds, _FLAT * abs(fmean(means)))

    def _directions_to_grow(self) -> list[int]:
        return [-1, 1] if self.is_flat else super()._directions_to_grow()

    def held_out_score(self, result: RunResult) -> float | None:
        """Return the score that a tuning run is judged by, or None if it diverged or failed."""
        return result.held_out_score if isinstance(result, ExternalRecord) else None

    def errors(self, metric: Metric) -> rates.Errors:
        scores = {rate: list(map(self.held_out_score, runs)) for rate, runs in self.results.items()}
        finite = [score for by_seed in scores.values() for score in by_seed if score is not None]
        # In units of the best run's error, so that no score is too small for the arithmetic.
        perfect, unit = self._perfect_score_and_best_error(finite)
        return {
            rate: [math.inf if score is None else abs(score - perfect) / unit for score in by_seed]
            for rate, by_seed in scores.items()
        }

    def avoidable_error(self, metric: Metric, mean_score: float) -> float:
        best_runs = self.results[rates.best_tried(self.errors(metric))]
        all_runs = [run for runs in self.results.values() for run in runs]
        best_scores, all_scores = self._finite_scores(best_runs), self._finite_scores(all_runs)
        if not best_scores:
            return 0.0
        perfect, _ = self._perfect_score_and_best_error(all_scores)
        return self.avoidable_share(metric) * abs(fmean(best_scores) - perfect)

    def _finite_scores(self, results: Iterable[RunResult]) -> list[float]:
        return [score for score in map(self.held_out_score, results) if score is not None]

    def _perfect_score_and_best_error(self, scores: list[float]) -> tuple[float, float]:
        if not scores:
            return 0.0, 1.0
        best = self.metric.best(scores)
        if self.metric.lower_is_better and best > 0:  # like a loss or an error
            return 0.0, best
        # Far enough beyond the best for ordinary differences to count in proportion, and near
        # enough that one collapsed run does not dominate the curve.
        typical_gap = median(abs(score - best) for score in scores)
        headroom = max(_HEADROOM * abs(best), typical_gap) or 1.0
        return best + self.metric.merit(headroom), headroom
