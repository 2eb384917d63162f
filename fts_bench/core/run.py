"""`RunSpec`: everything needed to train one network once. Training it gives a `RunRecord`."""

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
    task: Task  # the data and the loss
    recipe: Recipe  # the optimizer, learning rate, epochs and so on
    seed: int  # fixes the initial weights, batches and dropout masks, alike for every activation
    plan: MeasurementPlan = field(default_factory=MeasurementPlan)
    # The activation traced into straight-line source, for the engines that compile it. The runner
    # fills this in if the activation is elementwise.
    program: Program | None = None

    @property
    def data(self) -> Dataset:
        return self.task.data

    @property
    def architecture(self) -> Architecture:
        """The network that is built: the model, with gated blocks if the activation is gated."""
        return self.model.for_activation(self.activation)

    @property
    def batch_size(self) -> int:
        """The recipe's batch size, or the size of the training set if that is smaller."""
        return min(self.recipe.batch_size, len(self.data.train))

    @property
    def steps(self) -> int:
        """The number of optimizer steps in the whole run."""
        return self.recipe.total_steps(len(self.data.train))

    @property
    def dense_widths(self) -> tuple[int, ...]:
        """The widths of a plain MLP, from its input to its output. Empty for any other network."""
        return self.model.dense_widths(self.task) or ()

    @property
    def has_user_code(self) -> bool:
        """Whether the user supplied the network or the activation as Python code."""
        return self.model.user_supplied or not self.activation.is_formula

    def identity(self) -> dict[str, Any]:
        """Return most of the values that are hashed into the key under which the run is stored.

        `execution/keys.py` adds the activation and the engine. To rename a field here would make
        every stored run unreachable.
        """
        identity = self.task.identity() | self.architecture.identity()
        identity["seed"] = self.seed
        identity["protocol"] = self.recipe.identity()

        # The data's fingerprint covers its values, but not the shape of an example. An MLP flattens
        # that anyway, and the fingerprint of a user's network already reflects it.
        network_needs_shape = not self.dense_widths and not self.model.user_supplied
        if network_needs_shape or self.recipe.augment:
            identity["shape"] = self.data.shape
        return identity
