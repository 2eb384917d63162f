"""One column of a table: how to build a network, its size, its identity and its usual recipe."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

from fts_bench.core.recipe import LEAST_STEPS, Recipe
from fts_bench.core.task import Task
from fts_bench.util.errors import InputError


class Size(NamedTuple):
    weights: int
    kept: int  # the values that autograd keeps of one example
    widest: int  # the most of them in one tensor


@dataclass(frozen=True)
class Architecture(ABC):
    name: str
    source: str = field(default="", kw_only=True)  # the text after `-m`, if the user renamed it
    dataset: ClassVar[str] = "mnist"  # its usual one
    tasks: ClassVar[tuple[str, ...]] = ("classify", "regress")
    # The user's code: tried before training, and known by what it is seen to compute.
    user_supplied: ClassVar[bool] = False

    @abstractmethod
    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        """An `nn.Module` from batches in the data's shape to the task's outputs.

        `activation(width)` makes a layer of the row's activation. PyTorch's generator is seeded.
        """

    @abstractmethod
    def layout(self, task: Task) -> str:
        """What a caption says of it, in brackets."""

    @property
    def takes_dropout(self) -> bool:
        return True

    def check(self, task: Task) -> None:
        """Refuse what it cannot learn."""
        if task.name not in self.tasks:
            what, remedy = (
                ("is not a language model", "Use -m gpt, -m gpt-glu or a network of your own")
                if task.name == "text"
                else ("is a language model", "Give it a text file or shakespeare, and no --task")
            )
            raise InputError(f"{self.label} {what}, and cannot learn {task.data.name}. {remedy}.")

    def usual_recipe(self, task: Task) -> Recipe:
        # The paper's dropout and constant rate leave an error far above a smooth target's noise.
        if task.name == "regress":
            return Recipe(optimizer="adam", lr=0.001, lr_schedule="cosine", dropout=0)
        return Recipe()

    def recipe(self, task: Task, given: Mapping[str, Any]) -> Recipe:
        """Its usual recipe, under the options that the user gave."""
        if given.get("dropout") and not self.takes_dropout:
            remedy = (
                "Give its function a `dropout` argument" if self.user_supplied else "Leave it out"
            )
            raise InputError(f"--dropout cannot reach {self.name}. {remedy}.")
        if given.get("augment") and len(task.data.shape) != 3:
            raise InputError(
                f"--augment crops and flips images, and {task.data.name} has none. Leave it out."
            )
        least = LEAST_STEPS if task.own_data and "epochs" not in given else 0
        recipe = self.usual_recipe(task).overridden(given)
        return recipe.fitted(len(task.data.train), least, firm_warmup="warmup" in given)

    def identity(self) -> dict[str, Any]:
        """Its part of a run's key, as JSON can hold it."""
        shape = {key: v for key, v in asdict(self).items() if key not in ("name", "source")}
        return {"network": [type(self).__name__, shape]}

    def size(self, task: Task) -> Size | None:
        """None if it has to be built and measured."""
        return None

    def dense_widths(self, task: Task) -> tuple[int, ...] | None:
        """All its widths, if it is only linear layers with activation and dropout between."""
        return None

    def renamed(self, name: str) -> Self:
        return replace(self, name=name, source=self.source or self.name)

    @property
    def usual_label(self) -> str:
        return self.name

    @property
    def label(self) -> str:
        return self.name if self.source else self.usual_label

    @property
    def argument(self) -> str:
        """The text that gives this model again after `-m`. Empty if there is none."""
        return f"{self.name}={self.source}" if self.source else self.name
