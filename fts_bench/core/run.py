"""One run, as a study asks for it."""

from dataclasses import dataclass, field
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.dataset import Dataset
from fts_bench.core.program import Program
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.task import Task


@dataclass(frozen=True)
class RunSpec:
    model: Architecture
    activation: Activation
    task: Task
    recipe: Recipe
    seed: int
    plan: MeasurementPlan = field(default_factory=MeasurementPlan)
    program: Program | None = None  # the activation's trace, once it is made and trusted

    @property
    def data(self) -> Dataset:
        return self.task.data

    @property
    def batch_size(self) -> int:
        return min(self.recipe.batch_size, len(self.data.train))

    @property
    def steps(self) -> int:
        return self.recipe.total_steps(len(self.data.train))

    @property
    def dense_widths(self) -> tuple[int, ...]:
        """Empty for any other kind of network."""
        return self.model.dense_widths(self.task) or ()

    @property
    def has_user_code(self) -> bool:
        """Whether its network holds any of the user's code."""
        return self.model.user_supplied or not self.activation.is_formula

    def identity(self) -> dict[str, Any]:
        """What decides its numbers, but for the activation's code and the engine."""
        own: dict[str, Any] = {"seed": self.seed, "protocol": self.recipe.identity()}
        # The data's fingerprint leaves out the shape, and the user's code shows it by itself.
        if self.recipe.augment or not (self.dense_widths or self.model.user_supplied):
            own["shape"] = self.data.shape
        return self.task.identity() | self.model.identity() | own
