"""The kinds of network, and the text after `-m` that names each."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from fts_bench.core.architecture import Architecture, Size
from fts_bench.core.recipe import Recipe
from fts_bench.core.task import Task
from fts_bench.models.presets import TEXT_RECIPE, TRANSFORMERS, Residual
from fts_bench.models.signatures import factory_argument, roles_of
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
    def usual_label(self) -> str:
        return self.title or f"MLP {self.name}"


@dataclass(frozen=True)
class UsersNetwork(Architecture):
    builder: Callable[..., Any]
    foreign = True
    tasks = ("classify", "regress", "text")

    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.builders import call_builder

        return call_builder(self.name, self.builder, activation, task, recipe.dropout)

    @property
    def takes_dropout(self) -> bool:
        return "dropout" in roles_of(self.builder)

    @property
    def ready_made(self) -> bool:
        return not factory_argument(self.builder)

    def usual_recipe(self, task: Task) -> Recipe:
        if task.name == "text":
            return TEXT_RECIPE
        usual = super().usual_recipe(task)
        return replace(usual, init="own", dropout=usual.dropout * self.takes_dropout)

    def layout(self, task: Task) -> str:
        return "own network"

    def identity(self) -> dict[str, Any]:
        return {"widths": ()}  # its name is no part of it: what it computes is

    @property
    def argument(self) -> str:
        return super().argument if loading.is_reference(self.source or self.name) else ""


def parse_models(
    given: str | Callable[..., Any], presets: Sequence[Architecture]
) -> list[Architecture]:
    """`all` stands for the presets."""
    if hasattr(given, "state_dict") and not isinstance(given, type):
        raise InputError(
            "The model is a finished network. Give a function that builds it, so that each run "
            "starts afresh."
        )
    if callable(given):
        return [UsersNetwork(loading.name_of(given), given)]
    text = str(given).strip()
    if (short := re.fullmatch(r"(\w[\w .%&#+-]*?)\s*=\s*(.*)", text)) and not _is_file(text):
        return [named_model(short[2], short[1], presets)]
    if loading.is_reference(text):
        return [UsersNetwork(text, loading.load(text))]
    name = re.sub("[_−–]", "-", text.lower())
    if named := [model for model in presets if name in (model.name, "all")]:
        return named
    for transformer in (model for model in TRANSFORMERS if name == model.name):
        return [transformer]
    if found := re.fullmatch(r"resnet-?([0-9]{1,9})", name):
        return [_residual(int(found[1]))]
    if not re.fullmatch(r"[1-9][0-9]{0,15}(-[1-9][0-9]{0,15})*", name):
        names = [*(model.name for model in (*presets, *TRANSFORMERS)), "resnet-8", "resnet-20"]
        raise InputError(
            f"Unknown model '{text}'.{suggestion(name, names)} Use "
            f"{', '.join(names)}, all, hidden widths such as 300-100, or file.py:name."
        )
    hidden = tuple(map(int, name.split("-")))
    if len(hidden) > MAX_LAYERS:
        raise InputError(f"The model has {len(hidden)} hidden layers. Use at most {MAX_LAYERS}.")
    return [Dense(name, hidden)]


def named_model(
    given: str | Callable[..., Any], name: str, presets: Sequence[Architecture]
) -> Architecture:
    model, *others = parse_models(given, presets)
    if others:
        raise InputError(f"'{name}' can name only one model, and '{given}' is several. Name each.")
    return model.renamed(name)


def _is_file(reference: str) -> bool:
    return os.path.isfile(reference.rpartition(":")[0])  # noqa: PTH113 (Path's may raise)


def _residual(depth: int) -> Residual:
    if depth % 6 != 2 or not 8 <= depth <= MAX_LAYERS:
        raise InputError(
            f"There is no resnet-{depth}: the depth is 8, 14, 20 and so on, up to {MAX_LAYERS}. "
            "For torchvision's, give file.py:name a function that builds it."
        )
    return Residual(f"resnet-{depth}", depth)
