"""What a study sets out to train."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.stats.anytime import fewest_seeds
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

MAX_RUNS = 100_000
Watch = Callable[[Architecture, Activation], MeasurementPlan]


@dataclass(frozen=True)
class Design:
    tasks: list[TaskSpec]  # one for each column
    activations: list[Activation]
    seeds: range
    rates: tuple[float, ...] = ()  # none for the recipe's own; of several, each row gets its best
    watch: Watch = lambda model, row: MeasurementPlan()  # what to measure along each run
    auto_rate: bool = False  # asked for, as opposed to a column's default
    baselines: Sequence[Activation] = ()
    margin: float | None = None  # None for each metric's own
    most_seeds: int | None = None  # if open rows get further seeds, until they are decided
    in_turn: bool = False  # one column after another, cheapest first

    def __post_init__(self) -> None:
        seeds = (self.most_seeds or len(self.seeds)) + len(self.rates)  # with a tuning run at each
        if (runs := len(self.tasks) * len(self.activations) * seeds) > MAX_RUNS:
            raise InputError(
                f"This study has {runs:,} runs, and the limit is {MAX_RUNS:,}. "
                "Use fewer seeds, activations, models or learning rates."
            )

    @property
    def piloted(self) -> bool:
        """Whether the user asked for each activation's learning rate to be tuned."""
        return self.auto_rate or len(self.rates) > 1

    @property
    def first_look(self) -> int | None:
        """After how many seeds the rows are first tested, if seeds are added until decided."""
        return len(self.seeds) if self.most_seeds else None

    def require_room_for_a_verdict(self) -> None:
        tests = (len(self.activations) - len(self.baselines)) * len(self.baselines)
        fewest = fewest_seeds(tests)
        if self.most_seeds and self.most_seeds < fewest:
            raise InputError(
                f"--max-seeds is {self.most_seeds}, but with {count(tests, 'comparison')} nothing "
                f"can be found better or worse in under {fewest} seeds. Raise it."
            )

    def recipe(self, column: StudyTask) -> Recipe:
        """At the learning rate that all activations share, or where their tuning starts."""
        return replace(column.recipe, lr=self.rates[0]) if self.rates else column.recipe

    def runs(
        self,
        columns: list[StudyTask],
        seeds: Iterable[int],
        rates: Mapping[str, float] | None = None,
    ) -> list[RunSpec]:
        """Seed by seed. `rates` has each activation's own learning rate, if they were tuned."""
        cells = []
        for column, row in product(columns, self.activations):
            recipe = self.recipe(column)
            if rates:
                recipe = replace(recipe, lr=rates[row.name])
            cells.append((column, row, recipe, self._plan(column, row)))
        return [
            RunSpec(column.model, row, column.objective, recipe, seed, plan)
            for seed in seeds
            for column, row, recipe, plan in cells
        ]

    def _plan(self, column: StudyTask, row: Activation) -> MeasurementPlan:
        plan = self.watch(column.model, row)
        by_example = plan.by_example and column.objective.own_data and len(self.seeds) > 1
        return replace(plan, metric=column.metric.name, by_example=by_example)
