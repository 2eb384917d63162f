"""An `Architecture` for each built-in network: how to build it, its size and its default recipe.

A recipe is a set of training hyperparameters. A run's key is the hash under which its result is
stored, so changing what an `identity` method returns makes stored runs unreachable.

`--help` imports this module, so each `build` method imports its PyTorch module only when called.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import ActivationFactory, Architecture, Size
from fts_bench.core.recipe import Recipe
from fts_bench.util.errors import InputError

if TYPE_CHECKING:  # `--help` lists the networks, and must not wait for NumPy
    from fts_bench.core.task import Task

# In both recipes, init="own" keeps the initial weights that the PyTorch module draws itself.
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
IMAGE_RECIPE = Recipe(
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

_RESNET_STAGE_CHANNELS = (16, 32, 64)
# With fewer pixels on a side, the ResNet's last stage has a single pixel. Batch norm then fails on
# a batch of one image.
_RESNET_MIN_SIDE = 5

# The size of `gpt` and `gpt-glu`, and their learning rate.
_GPT_LAYERS = 4
_GPT_WIDTH = 128
_GPT_LEARNING_RATE = 0.002
_GPT_HEAD_WIDTH = 32
# Raise this when the GPT's initial weights change, so that older stored runs are not reused.
_GPT_INIT_VERSION = 2


@dataclass(frozen=True)
class MlpArchitecture(Architecture):
    """A multilayer perceptron, as in `models/mlp.py`."""

    hidden: tuple[int, ...]  # the width of each hidden layer
    title: str = ""  # a label for reports, in place of "MLP 300-100"

    takes_dropout = True

    def default_recipe(self, task: Task) -> Recipe:
        return replace(super().default_recipe(task), init="xavier")  # as in the FTS paper

    def build(self, activation: ActivationFactory, task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.mlp import mlp

        return mlp(self.dense_widths(task), activation, recipe.dropout, seed)

    def dense_widths(self, task: Task) -> tuple[int, ...]:
        return (task.data.features, *self.hidden, task.outputs)

    def layout(self, task: Task) -> str:
        return "-".join(str(width) for width in self.dense_widths(task))

    def identity(self) -> dict[str, Any]:
        return {"widths": self.hidden}

    def size(self, task: Task) -> Size:
        widths = self.dense_widths(task)
        weights = sum(inputs * outputs + outputs for inputs, outputs in pairwise(widths))
        # Autograd keeps about three tensors a layer: for the product, activation and dropout.
        return Size(
            weights, kept=3 * sum(widths), widest=max(widths), activation_widths=self.hidden
        )

    @property
    def default_label(self) -> str:
        return self.title or f"MLP {self.name}"


@dataclass(frozen=True)
class ResNetArchitecture(Architecture):
    """A residual network for small images, as in `models/resnet.py`."""

    depth: int

    dataset = "fashion-mnist"
    replayable = True
    tunes_learning_rate = True

    def build(self, activation: ActivationFactory, task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.resnet import ResNet

        image_channels = task.data.shape[0]
        return ResNet(activation, self.depth, image_channels, task.outputs, _RESNET_STAGE_CHANNELS)

    def default_recipe(self, task: Task) -> Recipe:
        if task.name == "regress":
            # The gradient of a squared error is unbounded, so SGD can diverge without clipping.
            return replace(IMAGE_RECIPE, lr=0.1, clip=1)
        return IMAGE_RECIPE

    def check(self, task: Task) -> None:
        super().check(task)
        shape = task.data.shape  # (channels, height, width) for images
        if len(shape) != 3 or max(shape[1:]) < _RESNET_MIN_SIDE:
            raise InputError(
                f"{self.label} takes images of at least {_RESNET_MIN_SIDE}×{_RESNET_MIN_SIDE} "
                f"pixels. The examples of {task.data.name} have shape {list(shape)}. "
                "Use a dense model, such as dfnn-5, or give images."
            )

    def identity(self) -> dict[str, Any]:
        return {"network": ["Residual", {"depth": self.depth}]}

    def size(self, task: Task) -> Size:
        image_channels, height, width = task.data.shape
        convolutions_per_stage = (self.depth - 2) // 3

        channels = _RESNET_STAGE_CHANNELS[0]
        weights = _conv_norm_weights(image_channels, channels, kernel_size=3)
        activation_widths = [channels]
        for stage_channels in _RESNET_STAGE_CHANNELS:
            if stage_channels != channels:  # the shortcut needs a 1×1 convolution
                weights += _conv_norm_weights(channels, stage_channels, kernel_size=1)
            for _ in range(convolutions_per_stage):
                weights += _conv_norm_weights(channels, stage_channels, kernel_size=3)
                channels = stage_channels
                activation_widths.append(channels)
        weights += channels * task.outputs + task.outputs

        # Autograd keeps about four tensors for each convolution. Each stage's tensors are half
        # the size of the previous stage's, so the three stages keep 4 + 2 + 1 of the widest.
        widest = _RESNET_STAGE_CHANNELS[0] * height * width
        kept = (4 + (4 + 2 + 1) * convolutions_per_stage) * widest
        return Size(weights, kept, widest, tuple(activation_widths))

    @property
    def default_label(self) -> str:
        return f"ResNet-{self.depth}"


def _conv_norm_weights(inputs: int, outputs: int, kernel_size: int) -> int:
    """Count the weights of a convolution without bias, plus its batch norm's scale and shift."""
    return kernel_size**2 * inputs * outputs + 2 * outputs


@dataclass(frozen=True)
class GptArchitecture(Architecture):
    """A character-level transformer, as in `models/gpt.py`."""

    gated: bool  # whether the feed-forward layers are gated linear units
    layers: int = _GPT_LAYERS
    width: int = _GPT_WIDTH
    # Whether it starts from the plain GPT's initial weights, so that the two can be paired by seed.
    paired_with_plain: bool = False

    dataset = "shakespeare"
    tasks = ("text",)
    replayable = True
    tunes_learning_rate = True

    @property
    def gates_every_activation(self) -> bool:
        return self.gated

    @property
    def heads(self) -> int:
        """The number of attention heads. Each is as near to 32 wide as divides the width."""
        divisors = [heads for heads in range(1, self.width + 1) if self.width % heads == 0]
        return min(divisors, key=lambda heads: abs(self.width / heads - _GPT_HEAD_WIDTH))

    @property
    def hidden(self) -> int:
        """The width of each feed-forward layer."""
        plain = 4 * self.width
        return _matching_gated_width(plain) if self.gated else plain

    def build(self, activation: ActivationFactory, task: Task, recipe: Recipe, seed: int) -> Any:
        from fts_bench.models.gpt import GPT

        if self.paired_with_plain:
            plain = replace(self, gated=False, paired_with_plain=False)
            # Its feed-forward layers are about to be replaced, so they need no activation.
            gpt = plain.build(lambda width: None, task, recipe, seed)
            gpt.add_gates(self.hidden, activation)
            return gpt
        return GPT(
            activation,
            vocabulary=task.outputs,
            context=task.data.features,
            layers=self.layers,
            heads=self.heads,
            width=self.width,
            hidden=self.hidden,
            gated=self.gated,
        )

    def for_activation(self, activation: Activation) -> Self:
        if not activation.gated:
            return self
        if self.gated:
            # Otherwise "SwiGLU against ReLU" would really be SwiGLU against ReGLU.
            plain_name = (self.source or self.name).replace("-glu", "")
            raise InputError(
                f"{activation.family} is gated, and {self.label} already gates every activation: "
                f"there, swish is SwiGLU. To compare gated activations with plain ones, use "
                f"`fts-bench compare -m {plain_name}`."
            )
        return replace(self, gated=True, paired_with_plain=True)

    @property
    def family(self) -> str:
        return "gpt-glu" if self.gated else "gpt"

    def default_recipe(self, task: Task) -> Recipe:
        return replace(TEXT_RECIPE, lr=_GPT_LEARNING_RATE)

    def recipe(self, task: Task, overrides: Mapping[str, Any]) -> Recipe:
        """Return the recipe, with the optimizer's default learning rate scaled for the width."""
        recipe = super().recipe(task, overrides)
        if "lr" in overrides or recipe.optimizer == "sgd":
            return recipe
        # The other optimizers move each weight by about the learning rate, whatever its gradient,
        # and a unit sums `width` such changes.
        learning_rate = recipe.lr * _GPT_WIDTH / self.width
        return replace(recipe, lr=float(f"{learning_rate:.2g}"))

    def identity(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"hidden": self.hidden, "gated": self.gated}
        # The default size is left out, as it is in the keys of existing stores.
        if (self.layers, self.width) != (_GPT_LAYERS, _GPT_WIDTH):
            settings |= {"layers": self.layers, "width": self.width, "heads": self.heads}
        if self.paired_with_plain:
            settings["paired_with_plain"] = True
        return {"network": ["Transformer", settings], "init_version": _GPT_INIT_VERSION}

    def size(self, task: Task) -> Size:
        context = task.data.features
        vocabulary = task.outputs
        feed_forward_matrices = 3 if self.gated else 2

        attention_weights = 4 * self.width * self.width  # query, key, value and output
        feed_forward_weights = feed_forward_matrices * self.hidden * self.width
        block_weights = attention_weights + feed_forward_weights + 2 * self.width  # two norms
        embedding_weights = (vocabulary + context) * self.width
        weights = self.layers * block_weights + embedding_weights + self.width  # the final norm

        # An estimate, for one position in the text.
        kept_per_block = 8 * self.width + (feed_forward_matrices + 2) * self.hidden
        kept_per_position = self.layers * kept_per_block + 2 * vocabulary
        widest = context * max(self.hidden, vocabulary)
        return Size(weights, context * kept_per_position, widest, (self.hidden,) * self.layers)

    @property
    def default_label(self) -> str:
        return self.name.replace("gpt", "GPT").replace("glu", "GLU")


def _matching_gated_width(plain_width: int) -> int:
    """Return the width at which a gated block has a plain block's weights, within 2%.

    It has three matrices in place of two. Round widths are preferred, since they train faster.
    """
    exact = 2 * plain_width / 3
    for multiple in (16, 8, 4, 2):
        width = multiple * round(exact / multiple)
        if abs(width - exact) <= 0.02 * exact:
            return width
    return round(exact)
