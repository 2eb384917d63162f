"""The kinds of network, and the text after `-m` that names each."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fts_bench.core.architecture import Architecture, Size
from fts_bench.core.recipe import Recipe
from fts_bench.core.task import Task
from fts_bench.util import loading
from fts_bench.util.errors import InputError, suggestion

MAX_LAYERS = 200


@dataclass(frozen=True)
class Dense(Architecture):
    hidden: tuple[int, ...]
    title: str = ""

    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.mlp import mlp

        return mlp(self.dense_widths(task), activation, recipe.dropout, seed)

    def dense_widths(self, task: Task) -> tuple[int, ...]:
        return (task.data.features, *self.hidden, task.outputs)

    def layout(self, task: Task) -> str:
        return "-".join(map(str, self.dense_widths(task)))

    def identity(self) -> dict[str, Any]:
        return {"widths": self.hidden}

    def size(self, task: Task) -> Size:
        widths = self.dense_widths(task)
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        return Size(weights, 3 * sum(widths), max(widths))

    @property
    def label(self) -> str:
        return self.title or f"MLP {self.name}"


@dataclass(frozen=True)
class UsersNetwork(Architecture):
    builder: Callable[..., Any]
    foreign = True

    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.builders import call_builder

        offered = {"shape": task.data.shape, "classes": task.outputs, "dropout": recipe.dropout}
        return call_builder(self.name, self.builder, activation, offered)

    def recipe(self, task: Task, given: Mapping[str, Any]) -> Recipe:
        usual: dict[str, Any] = {"init": "own"}
        if "dropout" not in inspect.signature(self.builder).parameters:
            if given.get("dropout"):
                raise InputError(
                    f"--dropout cannot reach {self.name}. Give its function a `dropout` argument."
                )
            usual["dropout"] = 0
        return super().recipe(task, {**usual, **given})

    def layout(self, task: Task) -> str:
        return "own network"

    def identity(self) -> dict[str, Any]:
        return {"widths": ()}  # its name is no part of it: what it computes is

    @property
    def argument(self) -> str:
        return self.name if loading.is_reference(self.name) else ""


def parse_models(
    given: str | Callable[..., Any], presets: Sequence[Architecture]
) -> list[Architecture]:
    """`all` stands for the presets."""
    if hasattr(given, "state_dict") and not isinstance(given, type):
        raise InputError(
            "The model is a finished network. Give a function that builds one from an activation "
            "factory, so that each run starts afresh."
        )
    if callable(given):
        return [UsersNetwork(loading.name_of(given), given)]
    text = str(given).strip()
    if loading.is_reference(text):
        return [UsersNetwork(text, loading.load(text))]
    name = re.sub("[_−–]", "-", text.lower())
    if named := [model for model in presets if name in (model.name, "all")]:
        return named
    if not re.fullmatch(r"[1-9][0-9]{0,15}(-[1-9][0-9]{0,15})*", name):
        names = [model.name for model in presets]
        raise InputError(
            f"Unknown model '{text}'.{suggestion(name, names)} Use "
            f"{', '.join(names)}, all, hidden widths such as 300-100, or file.py:name."
        )
    hidden = tuple(map(int, name.split("-")))
    if len(hidden) > MAX_LAYERS:
        raise InputError(f"The model has {len(hidden)} hidden layers. Use at most {MAX_LAYERS}.")
    return [Dense(name, hidden)]
