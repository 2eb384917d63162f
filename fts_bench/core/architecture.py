"""`Architecture`, the description of a network that activations are compared in.

An architecture is not a PyTorch module. It builds a fresh module for each run, and answers the
questions that come up before training, such as the network's size and its default recipe (its
training hyperparameters). The built-in ones are in `models/architectures.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from fts_bench.core.activation import Activation
from fts_bench.core.recipe import LEAST_STEPS, Recipe
from fts_bench.util.errors import InputError

if TYPE_CHECKING:  # `--help` lists the networks, and must not wait for NumPy
    from fts_bench.core.task import Task

# Called with a layer's width, it returns a new `nn.Module` for the activation under test.
ActivationFactory = Callable[..., Any]


class Size(NamedTuple):
    """The counts from which a network's memory use is estimated."""

    weights: int  # trainable values
    kept: int  # values that autograd keeps for the backward pass, for one example
    widest: int  # values in the largest intermediate tensor, for one example
    # The width of each activation layer, if `weights` leaves out the activation's own parameters.
    activation_widths: tuple[int, ...] = ()


@dataclass(frozen=True)
class Architecture(ABC):
    """A network's description. A subclass must define `build`; everything else has a default."""

    name: str  # as after `-m`, or the short name that the user gave it
    source: str = field(default="", kw_only=True)  # the original name, if the user renamed it

    dataset: ClassVar[str] = "mnist"  # the data set to use when the user names none
    tasks: ClassVar[tuple[str, ...]] = ("classify", "regress")  # what it can learn, by `Task.name`
    # Whether comparisons tune each activation's learning rate by default. The search starts at
    # the default recipe's learning rate, which should be near the best one.
    tunes_learning_rate: ClassVar[bool] = False
    # Whether the user's code builds the network. Such code is checked before training.
    user_supplied: ClassVar[bool] = False
    # Whether an engine may record one training pass and replay it for other batches. The network
    # must make the same calls in every step, and have no dropout.
    replayable: ClassVar[bool] = False
    # Whether the user's code does the training too, so that we never see the network.
    is_external: ClassVar[bool] = False

    @abstractmethod
    def build(self, activation: ActivationFactory, task: Task, recipe: Recipe, seed: int) -> Any:
        """Return a new `nn.Module` from [batch, *task.data.shape] to [batch, *task.output_shape].

        Call `activation(width)` for each activation layer. PyTorch's random generator has already
        been seeded.
        """

    @property
    def takes_dropout(self) -> bool:
        """Whether `build` uses the recipe's dropout. If it does not, `--dropout` is refused."""
        return False

    def default_recipe(self, task: Task) -> Recipe:
        """Return the hyperparameters to use where the user sets none.

        Unless a subclass says otherwise, the network keeps the initial weights that `build` set.
        """
        if task.name == "regress":
            # The FTS paper's dropout and constant learning rate fit a smooth target poorly.
            return Recipe(optimizer="adam", lr=0.001, lr_schedule="cosine", dropout=0, init="own")
        paper = Recipe()
        return replace(paper, init="own", dropout=paper.dropout if self.takes_dropout else 0)

    def recipe(self, task: Task, overrides: Mapping[str, Any]) -> Recipe:
        """Return the default recipe with the user's options applied, fitted to the data's size."""
        self._check_overrides(task, overrides)
        # The user's data may be so small that the default number of epochs is only a few steps.
        min_steps = LEAST_STEPS if task.own_data and "epochs" not in overrides else 0
        recipe = self.default_recipe(task).overridden(overrides)
        return recipe.fitted(len(task.data.train), min_steps, firm_warmup="warmup" in overrides)

    def _check_overrides(self, task: Task, overrides: Mapping[str, Any]) -> None:
        if overrides.get("dropout") and not self.takes_dropout:
            if self.user_supplied:
                remedy = "Give its function a `dropout` argument."
            else:
                remedy = "Leave it out."
            raise InputError(f"--dropout cannot reach {self.name}. {remedy}")
        if overrides.get("augment") and len(task.data.shape) != 3:
            raise InputError(
                f"--augment crops and flips images, and {task.data.name} has none. Leave it out."
            )

    def check(self, task: Task) -> None:
        """Raise an `InputError` if this network cannot learn the task."""
        if task.name in self.tasks:
            return
        if task.name == "text":
            raise InputError(
                f"{self.label} is not a language model, and cannot learn {task.data.name}. "
                "Use -m gpt, -m gpt-glu or a network of your own."
            )
        if self.tasks == ("text",):
            raise InputError(
                f"{self.label} is a language model, and cannot learn {task.data.name}. "
                "Give it a text file or shakespeare, and no --task."
            )
        raise InputError(
            f"{self.label} cannot learn {task.data.name}, whose task is '{task.name}'. "
            "Use another model."
        )

    def for_activation(self, activation: Activation) -> Self:
        """Return the form of this network that the activation needs, or raise an `InputError`."""
        if activation.gated:
            raise InputError(
                f"{activation.family} is gated: it multiplies two projections of a layer's input, "
                f"and {self.label} has only one. Only gpt and gpt-LxW can add the second at an "
                "equal number of weights, so use `fts-bench compare -m gpt`."
            )
        return self

    @property
    def family(self) -> Hashable | None:
        """A value that all sizes of this network share, or None if it is not shown by size."""
        return None

    @property
    def size_label(self) -> str:
        """What tells it from the other sizes of its family."""
        return self.label

    @property
    def gates_every_activation(self) -> bool:
        """Whether it multiplies each activation's output by a second projection."""
        return False

    def identity(self) -> dict[str, Any]:
        """Return what this network adds to a run's key, the hash under which the run is stored.

        By default that is the class's name and its fields. Override this before renaming either,
        or stored runs will no longer be found.
        """
        settings = asdict(self)
        del settings["name"], settings["source"]  # a new name does not make a new network
        return {"network": [type(self).__name__, settings]}

    def size(self, task: Task) -> Size | None:
        """Return the network's size, or None to have it built and measured."""
        return None

    def dense_widths(self, task: Task) -> tuple[int, ...] | None:
        """Return the widths from input to output if this is a plain MLP, and otherwise None.

        The fastest engines train only plain MLPs, from these widths alone.
        """
        return None

    def layout(self, task: Task) -> str:
        """Return a few words for a report's caption, such as "784-128-10" or "77,754 weights"."""
        size = self.size(task)
        return f"{size.weights:,} weights" if size else "built-in network"

    def renamed(self, name: str) -> Self:
        """Return the same architecture under a short name."""
        return replace(self, name=name, source=self.source or self.name)

    @property
    def default_label(self) -> str:
        """The name to show in reports unless the user renamed it, such as "ResNet-8"."""
        return self.name

    @property
    def label(self) -> str:
        """The name to show in reports."""
        return self.name if self.source else self.default_label

    @property
    def argument(self) -> str:
        """The text after `-m` that selects this model again. Empty if only Python can give it."""
        return f"{self.name}={self.source}" if self.source else self.name
