"""The design of a study: which activations it trains, on which tasks, and with which seeds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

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

# Says what to measure during the runs of one activation in one model.
ChooseMeasurements = Callable[[Architecture, Activation], MeasurementPlan]


def final_score_only(model: Architecture, activation: Activation) -> MeasurementPlan:
    return MeasurementPlan()


@dataclass(frozen=True)
class Design:
    tasks: list[TaskSpec]
    activations: list[Activation]  # the baselines among them
    seeds: range
    # From --lr. Empty: the recipe's own. Several: tuning picks the best for each activation.
    learning_rates: tuple[float, ...] = ()
    auto_learning_rate: bool = False  # the user gave --lr auto
    tuning_start: float | None = None  # RATE of --lr auto:RATE; None for the recipe's own
    measurements: ChooseMeasurements = final_score_only
    baselines: Sequence[Activation] = ()
    margin: float | None = None  # the largest difference that is equivalent; None for the default
    max_seeds: int | None = None  # with --until-decided, the limit on added seeds
    # The suite trains one task at a time, cheapest first, and tunes its baselines more finely.
    # It also takes their runs from those that ship with the package.
    is_suite: bool = False

    def __post_init__(self) -> None:
        judged_runs = self.max_seeds or len(self.seeds)
        tuning_runs = len(self.learning_rates)
        runs = len(self.tasks) * len(self.activations) * (judged_runs + tuning_runs)
        if runs > MAX_RUNS:
            raise InputError(
                f"This study has {runs:,} runs, and the limit is {MAX_RUNS:,}. "
                "Use fewer seeds, activations, models or learning rates."
            )

    @property
    def tuning_requested(self) -> bool:
        """Whether --lr asks for each activation's learning rate to be tuned."""
        return self.auto_learning_rate or len(self.learning_rates) > 1

    @property
    def first_look(self) -> int | None:
        """With --until-decided, the number of seeds at the first test. Otherwise None."""
        return len(self.seeds) if self.max_seeds else None

    def require_room_for_a_verdict(self) -> None:
        """Refuse a --max-seeds that is too low for any result to be significant."""
        candidates = len(self.activations) - len(self.baselines)
        comparisons = candidates * len(self.baselines)
        fewest = fewest_seeds(comparisons)
        if self.max_seeds and self.max_seeds < fewest:
            raise InputError(
                f"--max-seeds is {self.max_seeds}, but with {count(comparisons, 'comparison')} "
                f"nothing can be found better or worse in under {fewest} seeds. Raise it."
            )

    def recipe(self, task: StudyTask) -> Recipe:
        """Return the task's recipe, at the shared learning rate or the one where tuning starts."""
        if self.learning_rates:
            return replace(task.recipe, lr=self.learning_rates[0])
        return replace(task.recipe, lr=self.tuning_start or task.recipe.lr)

    def runs(
        self,
        tasks: list[StudyTask],
        seeds: Iterable[int],
        tuned_learning_rates: Mapping[str, float] | None = None,
    ) -> list[RunSpec]:
        """Return a run for each seed, task and activation, ordered by seed.

        `tuned_learning_rates` maps an activation's name to its own learning rate.
        """
        templates = []
        for task in tasks:
            for activation in self.activations:
                recipe = self.recipe(task)
                if tuned_learning_rates:
                    recipe = replace(recipe, lr=tuned_learning_rates[activation.name])
                plan = self._measurement_plan(task, activation)
                templates.append(RunSpec(task.model, activation, task.objective, recipe, 0, plan))
        return [replace(template, seed=seed) for seed in seeds for template in templates]

    def _measurement_plan(self, task: StudyTask, activation: Activation) -> MeasurementPlan:
        plan = self.measurements(task.model, activation)
        # Scores for each example are needed only for intervals on the user's own data.
        by_example = plan.by_example and task.objective.own_data and len(self.seeds) > 1
        return replace(plan, metric=task.metric.name, by_example=by_example)
