"""`Recipe`: how a network is trained. The optimizer, learning rate schedule, budget and so on.

Each field is also an option of every command that trains, and the defaults are those of the FTS
paper. A network may bring its own recipe, and the options that the user gives override that.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from fts_bench.core.optimizers import OPTIMIZERS, OptimizerSpec, optimizers_taking
from fts_bench.core.options import Option, Options, option
from fts_bench.util.errors import InputError, require
from fts_bench.util.phrases import count, listing

MAX_EPOCHS = 10_000
_MAX_STEPS = 2**31 - 1
_MAX_BATCH_SIZE = 100_000_000
BUDGETS = {"epochs", "steps"}  # the two ways to say how long to train
# The shortest default budget on a user's own data. On a small table, 20 epochs are too few steps.
LEAST_STEPS = 5_000

# A run is stored under its key, a hash of all that decides its numbers. These fields are in every
# key. Any other is left out while it is at its default, so adding a field changes no stored key.
_ALWAYS_IN_KEY = (
    "epochs",
    "batch_size",
    "lr",
    "dropout",
    "optimizer",
    "momentum",
    "weight_decay",
    "init",
)
# In the key of a run with weight decay. Version 1 also decayed biases, normalisation layers and
# the activation's parameters.
_DECAY_VERSION = 2

_FRACTION = (lambda value: 0 <= value < 1, "at least 0 and below 1")
_POSITIVE = (lambda value: 0 < value < 1e38, "a finite number above 0")


def _default_by_optimizer(attribute: str) -> str:
    """Describe a default for --help, as in "0.1; with Adam or AdamW, 0.001"."""
    labels_by_value: dict[float, list[str]] = {}
    for spec in OPTIMIZERS.values():
        labels_by_value.setdefault(getattr(spec, attribute), []).append(spec.label)
    default = getattr(OPTIMIZERS["sgd"], attribute)
    parts = [f"{default:g}"]
    for value, labels in labels_by_value.items():
        if value != default:
            parts.append(f"with {' or '.join(labels)}, {value:g}")
    return "; ".join(parts)


def _labels_taking(option_name: str) -> str:
    return listing([OPTIMIZERS[name].label for name in optimizers_taking(option_name)])


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    """The settings of one run's training. They are validated when it is created."""

    epochs: int = option(
        20,
        "N",
        "Passes over the training examples.",
        default_text="20, or the network's own budget; "
        f"on your own data, more if needed to make {LEAST_STEPS:,} steps",
        within=(1, MAX_EPOCHS),
    )
    batch_size: int = option(
        64, "N", "Examples in a step.", within=(1, _MAX_BATCH_SIZE), caption="batch {}"
    )
    lr: float = option(
        0.1,
        "RATE",
        "The learning rate. With auto, tuning runs find the best one for each activation, and "
        "auto:RATE says where they start. If you give several values, they choose among those.",
        default_text=f"{_default_by_optimizer('default_lr')}; or the network's own. For verdicts "
        "on a ResNet, a GPT, your own data or your own training loop, auto",
        keywords=("auto",),
        must=_POSITIVE,
    )
    dropout: float = option(
        0.5,
        "RATE",
        "The dropout probability after each hidden layer.",
        must=_FRACTION,
        caption="dropout {}",
    )
    optimizer: str = option("sgd", "", "The optimizer.", choices=tuple(OPTIMIZERS))
    momentum: float = option(
        0.0,
        "NUMBER",
        f"The momentum, for {_labels_taking('momentum')}.",
        default_text=_default_by_optimizer("default_momentum"),
        must=_FRACTION,
        caption="momentum {}",
        caption_only_if_set=True,
    )
    weight_decay: float = option(
        0.0,
        "NUMBER",
        "Weight decay, for weight matrices and convolution kernels only. AdamW and Muon shrink "
        "them directly. SGD and Adam add an L2 term to the gradient.",
        default_text=_default_by_optimizer("default_weight_decay"),
        must=(lambda value: 0 <= value < 1e38, "0 or more"),
        caption="weight decay {}",
        caption_only_if_set=True,
    )
    # "own" keeps the weights that the network's code set.
    init: Literal["xavier", "he", "own"] = option(
        "xavier",
        "",
        "How to initialise the weights. Both are uniform distributions.",
        default_text="xavier, or your network's",
        caption="{} initialisation",
    )
    beta2: float = option(
        0.999,
        "NUMBER",
        f"The decay of the average squared gradient, for {_labels_taking('beta2')}.",
        must=_FRACTION,
        caption="beta2 {}",
        caption_only_if_set=True,
    )
    clip: float | None = option(
        None,
        "NORM",
        "Scale the whole gradient down to this norm if it is larger.",
        must=_POSITIVE,
        caption="gradient clipped at {}",
        caption_only_if_set=True,
    )
    lr_schedule: Literal["constant", "cosine"] = option(
        "constant",
        "",
        "How the learning rate changes after any warm-up.",
        caption="{} schedule",
        caption_only_if_set=True,
    )
    warmup: int = option(
        0,
        "N",
        "Steps over which the learning rate rises linearly.",
        within=(0, _MAX_STEPS),
        caption="{} warm-up steps",
        caption_only_if_set=True,
    )
    final_lr: float = option(
        0.0,
        "SHARE",
        "Where the cosine schedule ends, as a share of --lr.",
        must=(lambda value: 0 <= value <= 1, "a share of --lr, from 0 to 1"),
        caption="ending at {} of the peak learning rate",
        caption_only_if_set=True,
    )
    steps: int | None = option(
        None, "N", "Steps to train for, in place of --epochs.", within=(1, _MAX_STEPS)
    )
    augment: bool = option(
        False,
        "",
        "Crop each training image at random after padding it by 4, and flip half of them.",
        caption="augmented",
        caption_only_if_set=True,
    )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Recipe":
        """Rebuild the recipe of a stored run.

        Fields that a later release added are ignored. They are at their defaults in any run that
        this release can find by its key.
        """
        known = {field.name for field in fields(cls)}
        return cls(**{name: value for name, value in stored.items() if name in known})

    @property
    def optimizer_spec(self) -> OptimizerSpec:
        return OPTIMIZERS[self.optimizer]

    @property
    def optimizer_name(self) -> str:
        """The optimizer as captions spell it, such as "AdamW"."""
        return self.optimizer_spec.label

    def overridden(self, changes: Mapping[str, Any]) -> "Recipe":
        """Return this recipe with the user's options applied, and with what those imply.

        For example, choosing another optimizer also brings its default learning rate.
        """
        if "epochs" in changes and "steps" in changes:
            raise InputError("--epochs and --steps both set the budget. Give only one of them.")
        recipe = self
        if "optimizer" in changes:
            recipe = recipe._with_optimizer(changes["optimizer"])
        if "epochs" in changes:
            recipe = replace(recipe, steps=None)
        if changes.get("lr_schedule") == "constant":
            recipe = replace(recipe, final_lr=0)
        recipe = replace(recipe, **changes)
        recipe._refuse_options_without_effect()
        return recipe

    def _with_optimizer(self, name: str) -> "Recipe":
        recipe = replace(self, optimizer=name)  # this validates the name
        if recipe.optimizer == self.optimizer:
            return self
        spec = recipe.optimizer_spec
        resets = {unused.name: unused.default for unused in recipe._other_optimizers_options()}
        recipe = replace(recipe, **(resets | spec.defaults))
        if self.warmup and spec.lr_with_warmup:
            return replace(recipe, lr=spec.lr_with_warmup)
        return recipe

    def _other_optimizers_options(self) -> list[Option]:
        """Return the options that some optimizer takes, but not this recipe's."""
        return [
            declared
            for declared in self.declared()
            if optimizers_taking(declared.name) and declared.name not in self.optimizer_spec.options
        ]

    def _refuse_options_without_effect(self) -> None:
        for unused in self._other_optimizers_options():
            if getattr(self, unused.name) != unused.default:
                alternatives = " or ".join(optimizers_taking(unused.name))
                raise InputError(
                    f"{unused.flag} has no effect with {self.optimizer_name}. "
                    f"Leave it out, or use --optimizer {alternatives}."
                )
        if self.final_lr and self.lr_schedule == "constant":
            raise InputError(
                "--final-lr has no effect with a constant learning rate. "
                "Leave it out, or use --lr-schedule cosine."
            )

    def fitted(self, examples: int, least_steps: int = 0, firm_warmup: bool = True) -> "Recipe":
        """Return this recipe with its budget worked out for a training set of this size.

        A budget in epochs grows until it makes `least_steps`. With a budget in steps, `epochs`
        becomes the number of epochs that are begun. `firm_warmup` says that the user chose the
        warm-up, so one that is too long is an error. Otherwise it is cut to half of the run.
        """
        steps_per_epoch = self.steps_per_epoch(examples)
        wanted_steps = self.steps or max(least_steps, self.total_steps(examples))
        epochs = math.ceil(wanted_steps / steps_per_epoch)
        if epochs > MAX_EPOCHS:
            raise InputError(
                f"--steps is {wanted_steps}, but it must be at most "
                f"{MAX_EPOCHS * steps_per_epoch:,}. On this data and batch size, that is the limit "
                f"of {MAX_EPOCHS:,} epochs."
            )
        recipe = replace(self, epochs=epochs)
        steps = recipe.total_steps(examples)
        if not firm_warmup:
            return replace(recipe, warmup=min(self.warmup, steps // 2))
        require(self.warmup < steps, "warmup", self.warmup, f"under a run's {count(steps, 'step')}")
        return recipe

    def steps_per_epoch(self, examples: int) -> int:
        """Return the number of batches in an epoch. The last one may be smaller."""
        return math.ceil(examples / self.batch_size)

    def total_steps(self, examples: int) -> int:
        return self.steps or self.epochs * self.steps_per_epoch(examples)

    def lr_factor(self, step: int, total_steps: int) -> float:
        """Return what the schedule multiplies `lr` by at this step, which is counted from 0."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        if self.lr_schedule == "constant":
            return 1.0
        angle = math.pi * (step - self.warmup) / (total_steps - self.warmup)
        cosine = (1 + math.cos(angle)) / 2  # falls from 1 to 0
        return self.final_lr + (1 - self.final_lr) * cosine

    def changed_options(self) -> list[Option]:
        """Return the options that are not at their defaults."""
        return [
            declared
            for declared in self.declared()
            if getattr(self, declared.name) != declared.default
        ]

    def identity(self) -> dict[str, Any]:
        """Return the values that go into a run's key."""
        changed = [declared.name for declared in self.changed_options()]
        values = {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.name in _ALWAYS_IN_KEY or field.name in changed
        }
        if self.weight_decay:
            values["decay_version"] = _DECAY_VERSION
        return values

    def in_words(self, compared_with: "Recipe | None" = None) -> list[str]:
        """Return phrases for a caption, such as ["batch 64", "dropout 0.5"].

        They cover the settings that are in use, or only those that differ from `compared_with`.
        The caller describes the budget, the optimizer and the learning rate.
        """
        phrases = []
        for declared in self.declared():
            if declared.caption and self._is_worth_mentioning(declared, compared_with):
                value = getattr(self, declared.name)
                text = f"{value:g}" if isinstance(value, float) else str(value)
                phrases.append(declared.caption.format(text))
        return phrases

    def _is_worth_mentioning(self, declared: Option, compared_with: "Recipe | None") -> bool:
        value = getattr(self, declared.name)
        # A reader who sees AdamW would assume its default decay, so even 0 has to be stated.
        is_implied_by_optimizer = bool(self.optimizer_spec.defaults.get(declared.name))
        if compared_with is None:
            if is_implied_by_optimizer:
                return True
            if declared.caption_only_if_set and value == declared.default:
                return False
            return bool(value)
        if is_implied_by_optimizer and self.optimizer != compared_with.optimizer:
            return True
        return value != getattr(compared_with, declared.name)
