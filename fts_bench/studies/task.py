"""A task of a study: one network on one data set, with its training recipe and its metric.

A study compares its activations on each of its tasks. `TaskSpec` is what the user asked for, and
`StudyTask` is the result of loading the data for it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from fts_bench.core.architecture import Architecture
from fts_bench.core.dataset import SAMPLES, Dataset
from fts_bench.core.external.task import ExternalModel
from fts_bench.core.metric import Metric, Part
from fts_bench.core.recipe import BUDGETS, Recipe
from fts_bench.core.task import Task, Trivial
from fts_bench.data.named import title_of
from fts_bench.util.phrases import count

# With more passes over a text than this, overfitting may decide the test loss.
_MAX_EPOCHS_ON_TEXT = 20


@dataclass(frozen=True, eq=False)
class TaskSpec:
    """A task before its data is loaded."""

    model: Architecture
    overrides: Mapping[str, Any] = field(default_factory=dict)  # of the model's default recipe
    dataset: Any = None  # a name, a path or arrays; None for the default data set
    metric: str | None = None  # None for the default metric
    default_dataset: str = ""  # a named data set that replaces the model's own default
    # Whether learning rates are tuned when --lr is not given. None: it depends on model and data.
    tune_by_default: bool | None = False
    is_standard: bool = False  # it is a task of the suite, and the user left its recipe alone


class Budget(NamedTuple):
    """How long a run trains, beside how long the full recipe would."""

    epochs: int
    steps: int
    recipe_epochs: int  # without --epochs or --steps
    recipe_steps: int
    in_steps: bool  # whether it was set in steps, so that the last epoch may be partial

    def __str__(self) -> str:
        return count(self.steps, "step") if self.in_steps else count(self.epochs, "epoch")

    @property
    def short(self) -> bool:
        """Whether training is shorter than the recipe, by more than rounding to whole epochs."""
        return self.steps < 0.99 * self.recipe_steps


@dataclass(frozen=True, eq=False)
class StudyTask:
    """A task with its data loaded. The names of its data set and model identify it in a study."""

    model: Architecture
    objective: Task  # the data and the loss function
    metric: Metric
    overrides: Mapping[str, Any] = field(default_factory=dict)  # of the model's default recipe
    network_changes: tuple[str, ...] = ()  # sentences on what was swapped in a user's network
    shares_model: bool = False  # another task has the same model, so the label names the data too
    # The same objective, with held-out training examples as its test set. Tuning runs use it.
    # None if all activations share one learning rate.
    tuning_objective: Task | None = None

    @property
    def data(self) -> Dataset:
        return self.objective.data

    @property
    def label(self) -> str:
        """The task's name in tables and sentences."""
        if not self.model.label:  # a table of runs may name only the data sets
            return title_of(self.data)
        if self.shares_model:
            return f"{self.model.label} ({title_of(self.data)})"
        return self.model.label

    @property
    def names(self) -> dict[str, Any]:
        """The two fields by which records, failures and findings refer to this task."""
        return {"dataset": self.data.name, "model": self.model.name}

    def holds(self, item: Any) -> bool:
        """Whether a record, a failure or a finding belongs to this task."""
        return (item.dataset, item.model) == (self.data.name, self.model.name)

    @property
    def weights(self) -> float:
        """The number of weights in the network. Infinite if only building it would tell."""
        size = self.model.size(self.objective)
        return size.weights if size else float("inf")

    @property
    def is_external(self) -> bool:
        """Whether the user's own code trained it. It then has no data, recipe or budget of ours."""
        return self.model.is_external

    @property
    def context(self) -> int | None:
        """The characters in a window of text, or None if the task is not a text."""
        return self.data.features if self.objective.name == "text" else None

    @property
    def has_learning_rate(self) -> bool:
        """False if the user's own training sets its learning rate itself."""
        return not isinstance(self.model, ExternalModel) or self.model.takes_learning_rate

    @property
    def smoke(self) -> bool:
        """Whether the data is one of the tiny bundled samples, which give no verdicts."""
        return self.data.name in SAMPLES and not self.is_external

    @cached_property
    def trivial(self) -> Trivial:
        """The best predictor that ignores the inputs. A network must beat it to have learned."""
        return self.objective.trivial(self.metric)

    def example_groups(self, part: Part) -> Any:
        """Return each example's group number, or None if all examples are independent."""
        return getattr(self.data, part).groups

    def resolution(self, part: Part = "test") -> float:
        """Return the smallest amount by which the scores of two runs can differ."""
        return self.metric.resolution / getattr(self.data, part).labels.size

    @cached_property
    def recipe(self) -> Recipe:
        """The model's default recipe with the user's options applied."""
        return self.model.recipe(self.objective, self.overrides)

    @property
    def user_set_budget(self) -> bool:
        return bool(self.overrides.keys() & BUDGETS)

    @cached_property
    def budget(self) -> Budget:
        examples = len(self.data.train)
        about_length = {*BUDGETS, "warmup"}
        others = {name: value for name, value in self.overrides.items() if name not in about_length}
        full_recipe = self.model.recipe(self.objective, others)
        return Budget(
            epochs=self.recipe.epochs,
            steps=self.recipe.total_steps(examples),
            recipe_epochs=full_recipe.epochs,
            recipe_steps=full_recipe.total_steps(examples),
            in_steps=bool(self.recipe.steps),
        )

    @property
    def notes(self) -> list[str]:
        """Sentences that a reader needs in order to interpret this task's results."""
        notes = list(self.network_changes)
        is_full_text_run = self.objective.name == "text" and not self.smoke
        rereads_text = is_full_text_run and self.recipe.epochs > _MAX_EPOCHS_ON_TEXT
        if rereads_text and not self.user_set_budget:
            notes.append(
                f"A run reads {self.data.name} about {self.recipe.epochs:,} times, so a network "
                "may memorise it. The slowest learner would then look best. Give a longer text, "
                "or fewer --steps."
            )
        return notes
