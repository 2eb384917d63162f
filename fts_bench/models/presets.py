"""The built-in ResNet and transformer, each with its usual data and recipe, and without torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fts_bench.core.architecture import Architecture, Size
from fts_bench.core.recipe import Recipe
from fts_bench.core.task import Task
from fts_bench.util.errors import InputError

TEXT_RECIPE = Recipe(
    steps=2000,
    batch_size=12,
    optimizer="adamw",
    lr=0.001,
    beta2=0.99,
    weight_decay=0.1,
    clip=1,
    warmup=100,
    lr_schedule="cosine",
    final_lr=0.1,
    dropout=0,
    init="own",
)
_IMAGE_RECIPE = Recipe(
    epochs=5,
    lr=0.4,
    batch_size=128,
    momentum=0.9,
    weight_decay=0.0005,
    warmup=100,
    lr_schedule="cosine",
    dropout=0,
    init="own",
)
_STAGES = (16, 32, 64)
_LAYERS, _WIDTH = 4, 128
# Part of a run's key. Version 1 drew the blocks' matrices at 0.02, whatever the width.
_TRANSFORMER_INIT_VERSION = 2


@dataclass(frozen=True)
class Residual(Architecture):
    depth: int
    dataset = "fashion-mnist"
    takes_dropout = False

    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.resnet import ResNet

        return ResNet(activation, self.depth, task.data.shape[0], task.outputs)

    def usual_recipe(self, task: Task) -> Recipe:
        if task.name == "regress":  # a squared error has no bound on its slope, so SGD may diverge
            return replace(_IMAGE_RECIPE, lr=0.1, clip=1)
        return _IMAGE_RECIPE

    def check(self, task: Task) -> None:
        super().check(task)
        # Under five pixels the last stage has one, and a batch of one image cannot be normalised.
        if len(task.data.shape) != 3 or max(task.data.shape[1:]) < 5:
            raise InputError(
                f"{self.label} takes images of at least 5×5 pixels, and the examples of "
                f"{task.data.name} have shape {list(task.data.shape)}. Use a dense model, such as "
                "dfnn-5, or give images."
            )

    def layout(self, task: Task) -> str:
        return f"{self.size(task).weights:,} weights"

    def size(self, task: Task) -> Size:
        channels, height, width = task.data.shape
        convolutions = (self.depth - 2) // 3  # of a stage
        weights = (9 * channels + 2) * _STAGES[0] + (_STAGES[-1] + 1) * task.outputs
        for inputs, outputs in zip((_STAGES[0], *_STAGES), _STAGES, strict=False):
            weights += (9 * (inputs + (convolutions - 1) * outputs) + 2 * convolutions) * outputs
            weights += (inputs + 2) * outputs * (inputs != outputs)
        widest = _STAGES[0] * height * width  # and half as many in each later stage
        return Size(weights, (4 + 7 * convolutions) * widest, widest)

    @property
    def usual_label(self) -> str:
        return f"ResNet-{self.depth}"


@dataclass(frozen=True)
class Transformer(Architecture):
    hidden: int
    gated: bool
    dataset = "shakespeare"
    tasks = ("text",)
    takes_dropout = False

    def build(self, activation: Callable[..., Any], task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.gpt import GPT

        sizes = {"layers": _LAYERS, "width": _WIDTH, "hidden": self.hidden}
        return GPT(activation, task.outputs, task.data.features, gated=self.gated, **sizes)

    def usual_recipe(self, task: Task) -> Recipe:
        return replace(TEXT_RECIPE, lr=0.002)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"init_version": _TRANSFORMER_INIT_VERSION}

    def layout(self, task: Task) -> str:
        return f"{self.size(task).weights:,} weights"

    def size(self, task: Task) -> Size:
        context, products = task.data.features, 2 + self.gated
        block = (4 * _WIDTH + products * self.hidden + 2) * _WIDTH
        weights = _LAYERS * block + (task.outputs + context + 1) * _WIDTH
        kept = _LAYERS * (8 * _WIDTH + (products + 2) * self.hidden) + 2 * task.outputs
        return Size(weights, context * kept, context * max(self.hidden, task.outputs))

    @property
    def usual_label(self) -> str:
        return "GPT-GLU" if self.gated else "GPT"


def has_tuned_recipe(model: Architecture) -> bool:
    """Whether its verdicts tune the learning rate by default, starting near the best one."""
    return isinstance(model, Residual | Transformer)


# The gated block's third matrix is paid for by its width.
TRANSFORMERS = (Transformer("gpt", 512, False), Transformer("gpt-glu", 336, True))
