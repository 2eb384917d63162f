"""Each row's own learning rate, from pilot runs that see neither the test set nor a judged seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from fts_bench.core.records import Failure, RunRecord
from fts_bench.core.run import RunSpec
from fts_bench.execution.batch import Ending
from fts_bench.stats import rates
from fts_bench.studies.rounds import Procedure, Round

SEARCHING, CONFIRMING = 3, 5  # pilot seeds
_FIRST_CONFIRMING = 2  # most rows that will stay show it by then
# On a small, noisy table the rate also stands in for stopping early, and may be best far down.
_MOST_GROWTHS = 7
# Far more than a study has seeds. PyTorch reads only 32 bits of a seed, so pilots stay below that.
_SEED_GAP, _SEEDS = 2**24, 2**32


@dataclass(eq=False)
class Tuning:
    """One row's pilots, and what came of them."""

    pilot: RunSpec  # at the usual rate and the first judged seed; its test set is held-out data
    grid: list[float]
    rate: float
    endings: dict[tuple[float, int], Ending] = field(default_factory=dict)  # by rate and number

    @classmethod
    def of(cls, pilot: RunSpec, given: Sequence[float]) -> "Tuning":
        return cls(pilot, sorted(given or rates.first_grid(pilot.recipe.lr)), pilot.recipe.lr)

    def run(self, rate: float, number: int) -> RunSpec:
        seed = (self.pilot.seed + (1 + number) * _SEED_GAP) % _SEEDS
        return replace(self.pilot, recipe=replace(self.pilot.recipe, lr=rate), seed=seed)

    def losses(self, rate: float, numbers: range) -> list[float]:
        endings = (self.endings[rate, number] for number in numbers)
        losses = (each.test_loss if isinstance(each, RunRecord) else None for each in endings)
        return [math.inf if loss is None else loss for loss in losses]

    @property
    def search(self) -> rates.Losses:
        return {rate: self.losses(rate, range(SEARCHING)) for rate in self.grid}

    @property
    def best(self) -> float:
        return rates.best_rate(self.search)

    @property
    def edge(self) -> str | None:
        """`lowest` or `highest`, if a better rate may lie beyond those tried."""
        edges = {min(self.grid): "lowest", max(self.grid): "highest"}
        return edges.get(self.rate) if not self.failure and self.rate == self.best else None

    @property
    def failure(self) -> Failure | None:
        return next((each for each in self.endings.values() if isinstance(each, Failure)), None)


def within_reach(usual: float) -> list[float]:
    """Every rate that the first grid can grow to."""
    reach = 1 + _MOST_GROWTHS
    return [usual * rates.STEP**steps for steps in range(-reach, reach + 1)]


def tune(
    baselines: list[Tuning], others: list[Tuning], trivial: float | None, status: str
) -> Procedure[None]:
    """Sets each one's rate. `trivial` is the loss of learning nothing; None fixes the grids.

    No row's rate depends on any row but the baselines before it, so their runs serve every study.
    """
    rows = [*baselines, *others]
    for growths_left in reversed(range(_MOST_GROWTHS + 1)):
        wanted = [(row, *each) for row in rows for each in product(row.grid, range(SEARCHING))]
        yield from _train(wanted, status)
        for row in rows:
            if growths_left and trivial is not None and not row.failure:
                row.grid = sorted(row.grid + rates.further_rates(row.search, trivial))
    leaders: list[Tuning] = []
    for group in [*([baseline] for baseline in baselines), others]:
        group = [row for row in group if not row.failure]
        if leaders:
            yield from _follow(group, leaders, status)
        else:
            for row in group:
                row.rate = row.best
        leaders += group


def _follow(rows: list[Tuning], leaders: list[Tuning], status: str) -> Procedure[None]:
    """A row keeps the rate of the baseline that it is most like, unless it clearly prefers its own.

    Two equal rows at different rates are not equal, and enough seeds would say so.
    """
    pairs = []
    for row in rows:
        leader = min(leaders, key=lambda leader: rates.distance(row.search, leader.search))
        row.rate = leader.rate
        pairs += [(row, leader)] * (row.best != row.rate)
    for confirming in (_FIRST_CONFIRMING, CONFIRMING):
        every = range(SEARCHING + confirming)
        fresh = every[SEARCHING:]
        wanted = [
            (each, rate, number)
            for row, leader in pairs
            for rate, numbers in ((row.rate, every), (row.best, fresh))
            for each, number in product((row, leader), numbers)
        ]
        yield from _train(wanted, status)
        pairs = [pair for pair in pairs if _may_leave(*pair, every)]
    for row, _ in pairs:
        row.rate = row.best


def _may_leave(row: Tuning, leader: Tuning, every: range) -> bool:
    choices, fresh = (row.rate, row.best), every[SEARCHING:]
    both = [np.array([each.losses(rate, fresh) for rate in choices]) for each in (row, leader)]
    ours, theirs = (each.losses(row.rate, every) for each in (row, leader))
    to_come = CONFIRMING - len(fresh)
    more_may_diverge = to_come > 0 and math.inf in ours
    prefers = rates.clearly_prefers(both[0], both[1], to_come)
    return prefers or rates.cannot_keep(ours, theirs) or more_may_diverge


def _train(wanted: list[tuple[Tuning, float, int]], status: str) -> Procedure[None]:
    endings = yield Round([row.run(rate, number) for row, rate, number in wanted], status)
    for (row, rate, number), ending in zip(wanted, endings, strict=True):
        row.endings[rate, number] = ending
