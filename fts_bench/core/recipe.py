"""How to train. Each field is an option of every command, and the defaults are the paper's.

A network may have a recipe of its own, which the options that are given override.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, Literal

from fts_bench.core.options import Option, Options, option
from fts_bench.util.errors import InputError, require
from fts_bench.util.phrases import count

MAX_EPOCHS = 10_000
BUDGETS = {"epochs", "steps"}
_MAX_STEPS = 2**31 - 1
MAX_BATCH = 100_000_000
# By default, on a user's own data: on a small table, the paper's epochs are too few steps.
LEAST_STEPS = 5_000
# Each one's name, and the usual values that it brings.
_OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "sgd": ("SGD", {"lr": 0.1, "weight_decay": 0, "beta2": 0.999}),
    "adam": ("Adam", {"lr": 0.001, "weight_decay": 0, "momentum": 0}),
    "adamw": ("AdamW", {"lr": 0.001, "weight_decay": 0.01, "momentum": 0}),
}
# Version 1 also decayed biases, normalisation and the activation's parameters.
_DECAY_VERSION = 2
BETA1 = 0.9  # of Adam
_A_SHARE = (lambda value: 0 <= value < 1, "at least 0 and below 1")
# Every key holds these. A later field is left out at its default, so that old keys stay.
_FIRST_FIELDS = "epochs batch_size lr dropout optimizer momentum weight_decay init"


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    epochs: int = option(
        20,
        "N",
        "Passes over the training examples.",
        default_text="20, or the network's own budget; "
        f"on your own data, more if needed to make {LEAST_STEPS:,} steps",
        within=(1, MAX_EPOCHS),
    )
    batch_size: int = option(
        64, "N", "Examples in a step.", within=(1, MAX_BATCH), caption="batch {}"
    )
    lr: float = option(
        0.1,
        "RATE",
        "The learning rate. With auto, tuning runs find each activation's own. Repeat it, and they "
        "choose among those values.",
        default_text="0.1; with Adam or AdamW, 0.001; or the network's own. For verdicts on a "
        "ResNet, a GPT or your own data, auto",
        keywords=("auto",),
        must=(lambda value: 0 < value < 1e38, "a finite number above 0"),
    )
    dropout: float = option(
        0.5, "RATE", "After each hidden layer.", must=_A_SHARE, caption="dropout {}"
    )
    optimizer: Literal["sgd", "adam", "adamw"] = option("sgd", "", "The update rule.")
    momentum: float = option(
        0.0, "NUMBER", "For SGD.", must=_A_SHARE, caption="momentum {}", caption_only_if_set=True
    )
    weight_decay: float = option(
        0.0,
        "NUMBER",
        "For matrices and kernels only. AdamW shrinks them, and the others add an L2 term to the "
        "gradient.",
        default_text="0; with AdamW, 0.01",
        must=(lambda value: 0 <= value < 1e38, "0 or more"),
        caption="weight decay {}",
        caption_only_if_set=True,
    )
    # "own" leaves a network as its code made it.
    init: Literal["xavier", "he", "own"] = option(
        "xavier",
        "",
        "Initial weights, both uniform.",
        default_text="xavier, or your network's",
        caption="{} initialisation",
    )
    beta2: float = option(
        0.999,
        "NUMBER",
        "Adam's second decay.",
        must=_A_SHARE,
        caption="beta2 {}",
        caption_only_if_set=True,
    )
    clip: float | None = option(
        None,
        "NORM",
        "The largest norm of the whole gradient.",
        must=(lambda value: 0 < value < 1e38, "a finite number above 0"),
        caption="gradient clipped at {}",
        caption_only_if_set=True,
    )
    lr_schedule: Literal["constant", "cosine"] = option(
        "constant",
        "",
        "The rate after any warm-up.",
        caption="{} schedule",
        caption_only_if_set=True,
    )
    warmup: int = option(
        0,
        "N",
        "Steps over which the rate rises linearly.",
        within=(0, _MAX_STEPS),
        caption="{} warm-up steps",
        caption_only_if_set=True,
    )
    final_lr: float = option(
        0.0,
        "SHARE",
        "Where the cosine ends, as a share of --lr.",
        must=(lambda value: 0 <= value <= 1, "a share of --lr, from 0 to 1"),
        caption="ending at {} of the peak learning rate",
        caption_only_if_set=True,
    )
    steps: int | None = option(
        None, "N", "The budget, in place of --epochs.", within=(1, _MAX_STEPS)
    )
    augment: bool = option(
        False,
        "",
        "Crop each training image at random after padding it by 4, and flip half of them.",
        caption="augmented",
        caption_only_if_set=True,
    )

    def overridden(self, given: Mapping[str, Any]) -> "Recipe":
        """With what the user gave. Another optimizer brings its usual values."""
        if given.keys() >= BUDGETS:
            raise InputError("--epochs and --steps both set the budget. Give only one of them.")
        optimizer = given.get("optimizer", self.optimizer)
        usual: dict[str, Any] = {} if optimizer == self.optimizer else _OPTIMIZERS[optimizer][1]
        if "epochs" in given:
            usual = usual | {"steps": None}
        if given.get("lr_schedule") == "constant":
            usual = usual | {"final_lr": 0}
        recipe = replace(self, **{**usual, **given})
        recipe._refuse_what_has_no_effect()
        return recipe

    def _refuse_what_has_no_effect(self) -> None:
        if self.optimizer == "sgd":
            require(
                self.beta2 == Recipe.beta2,
                "beta2",
                self.beta2,
                "left out with SGD. Add --optimizer adam",
            )
        else:
            require(not self.momentum, "momentum", self.momentum, "0 with Adam, which has its own")
        if self.lr_schedule == "constant":
            require(
                not self.final_lr, "final-lr", self.final_lr, "0 unless --lr-schedule is cosine"
            )

    def fitted(self, examples: int, least_steps: int = 0, firm_warmup: bool = True) -> "Recipe":
        """For this much data. With a budget in steps, `epochs` counts those that are begun."""
        wanted = self.steps or max(least_steps, self.total_steps(examples))
        epochs = -(-wanted // self.steps_per_epoch(examples))
        most = f"at most {MAX_EPOCHS * self.steps_per_epoch(examples):,}, which on this data and "
        most += f"batch size is the limit of {MAX_EPOCHS:,} epochs"
        require(epochs <= MAX_EPOCHS, "steps", wanted, most)
        recipe = replace(self, epochs=epochs)
        total = recipe.total_steps(examples)
        if not firm_warmup:  # a network's usual one gives way to a short run
            return replace(recipe, warmup=min(self.warmup, total // 2))
        require(self.warmup < total, "warmup", self.warmup, f"under a run's {count(total, 'step')}")
        return recipe

    def lr_factor(self, step: int, steps: int) -> float:
        """The rate at a step, counted from 0, as a share of `lr`."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        if self.lr_schedule == "constant":
            return 1.0
        fall = (1 + math.cos(math.pi * (step - self.warmup) / (steps - self.warmup))) / 2
        return self.final_lr + (1 - self.final_lr) * fall

    def departures(self) -> set[str]:
        """The fields that are not at their first defaults, whatever default a subclass gave."""
        kind: type = type(self)
        declared = _first_declared(kind)
        return {each.name for each in declared if getattr(self, each.name) != each.default}

    @property
    def optimizer_name(self) -> str:
        return _OPTIMIZERS[self.optimizer][0]

    def in_words(self, usual: "Recipe | None" = None) -> list[str]:
        """A phrase for each setting that differs from `usual`, or with None for each in use.

        The budget, the optimizer and the learning rate are left to the caller.
        """
        kind: type = type(self)
        phrases = []
        for each in _first_declared(kind):
            value = getattr(self, each.name)
            if usual:
                worth_saying = value != getattr(usual, each.name, each.default)
                if each.name == "weight_decay" and self.optimizer == "adamw" != usual.optimizer:
                    worth_saying = True  # even 0, which is not AdamW's usual one
            else:
                worth_saying = bool(value) and (
                    value != each.default or not each.caption_only_if_set
                )
            if each.caption and worth_saying:
                phrases.append(each.caption.format(f"{value:g}" if type(value) is float else value))
        return phrases

    def identity(self) -> dict[str, Any]:
        held = {*_FIRST_FIELDS.split(), *self.departures()}
        values = {name: value for name, value in asdict(self).items() if name in held}
        return values | ({"decay_version": _DECAY_VERSION} if self.weight_decay else {})

    def steps_per_epoch(self, examples: int) -> int:
        return -(-examples // self.batch_size)

    def total_steps(self, examples: int) -> int:
        return self.steps or self.epochs * self.steps_per_epoch(examples)


@cache
def _first_declared(kind: type) -> list[Option]:
    """Every field of this kind of recipe, as the class that brought it in declares it."""
    found: dict[str, Option] = {}
    for base in reversed(kind.__mro__):
        for each in base.declared() if issubclass(base, Recipe) else ():
            found.setdefault(each.name, each)
    return list(found.values())
