"""Makes a user's network usable wherever a built-in `Architecture` is.

A *builder* is the user's function or class that returns an `nn.Module`. This module does not import
torch until a network is built.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fts_bench.core.architecture import Architecture
from fts_bench.core.recipe import Recipe
from fts_bench.core.task import Task
from fts_bench.models.architectures import TEXT_RECIPE
from fts_bench.user_code.networks.signatures import roles_of, without_arguments
from fts_bench.util import loading
from fts_bench.util.arguments import split_arguments


@dataclass(frozen=True)
class UsersNetwork(Architecture):
    """A network that the user's `builder` makes."""

    builder: Callable[..., Any]
    arguments: tuple[str, ...] = ()  # those given after its name, such as "width=32"
    user_supplied = True
    tasks = ("classify", "regress", "text")

    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.user_code.networks.builders import build_network

        known = self._adaptations
        return build_network(self.name, self.builder, activation, task, recipe.dropout, seed, known)

    @cached_property
    def _adaptations(self) -> dict[Any, Any]:
        """A cache of how to swap this network's activations, which `build_network` fills."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        # Adaptations name calls by their files, which lie elsewhere on another machine.
        return {name: value for name, value in vars(self).items() if name != "_adaptations"}

    @property
    def takes_dropout(self) -> bool:
        return "dropout" in roles_of(self.builder)

    def default_recipe(self, task: Task) -> Recipe:
        if task.name == "text":
            return TEXT_RECIPE
        return super().default_recipe(task)

    def layout(self, task: Task) -> str:
        return "own network"

    def identity(self) -> dict[str, Any]:
        return {"widths": ()}  # a stored run is found by a hash of the code, and not by its name

    @property
    def argument(self) -> str:
        return super().argument if self._reference else ""

    @property
    def family(self) -> Hashable:
        # Each mention of file.py:name loads the file again, and gives another object.
        return self._reference or id(without_arguments(self.builder))

    @property
    def size_label(self) -> str:
        has_short_name = bool(self.source)
        return ", ".join(self.arguments) if self.arguments and not has_short_name else self.label

    @property
    def _reference(self) -> str:
        """The `file.py:name` that named it, without any arguments. Empty for a Python object."""
        reference, _ = split_arguments(self.source or self.name)
        return reference if loading.is_reference(reference) else ""
