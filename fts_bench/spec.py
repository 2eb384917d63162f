"""What to train: frozen, validated settings, with the paper's as defaults."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING, Any

from fts_bench import usercode
from fts_bench.activations.activation import Activation
from fts_bench.errors import InputError, suggestion

if TYPE_CHECKING:
    from fts_bench.activations.program import Program
    from fts_bench.data.dataset import Dataset

# The paper gives the depths. The widths are inferred: see docs/paper.md.
PAPER_MODELS = {
    "dfnn-5a": (512, 512, 512, 512),
    "dfnn-5": (256, 128, 64, 32),
    "dfnn-6": (512, 256, 128, 64, 32),
    "dfnn-7": (784, 512, 256, 128, 64, 32),
    "dfnn-8": (1568, 784, 512, 256, 128, 64, 32),
}
MAX_LAYERS = 200
MAX_WEIGHTS = 1_000_000_000
MAX_RUNS = 100_000
MAX_EPOCHS = 10_000
MAX_BATCH = 100_000_000
LEAST_STEPS = 5_000  # by default, on a user's own data; even at one an epoch, within MAX_EPOCHS
USUAL_RATES = {"sgd": 0.1, "adam": 0.001}

ModelLike = str | Callable[..., Any]


def require(condition: object, option: str, value: object, wanted: str) -> None:
    if not condition:
        raise InputError(f"--{option} is {value}, but it must be {wanted}.")


def require_count(option: str, value: Any, lowest: int, highest: int) -> None:
    fits = isinstance(value, Integral) and lowest <= int(value) <= highest
    require(fits, option, value, f"a whole number from {lowest} to {highest:,}")


@dataclass(frozen=True, kw_only=True)
class Protocol:
    epochs: int = 20
    batch_size: int = 64
    lr: float = 0.1
    dropout: float = 0.5
    optimizer: str = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    init: str = "xavier"  # or "he", or "own" to leave a user's network as its code made it

    def __post_init__(self) -> None:
        require(0 < self.lr < 1e38, "lr", self.lr, "a finite number above 0")
        require(0 <= self.dropout < 1, "dropout", self.dropout, "at least 0 and below 1")
        require(self.optimizer in USUAL_RATES, "optimizer", self.optimizer, "sgd or adam")
        require(0 <= self.momentum < 1, "momentum", self.momentum, "at least 0 and below 1")
        if self.optimizer == "adam":
            require(not self.momentum, "momentum", self.momentum, "0 with Adam, which has its own")
        require(0 <= self.weight_decay < 1e38, "weight-decay", self.weight_decay, "0 or more")

    @property
    def plain_sgd(self) -> bool:
        return self.optimizer == "sgd" and not self.momentum and not self.weight_decay

    def steps_per_epoch(self, examples: int) -> int:
        return -(-examples // self.batch_size)

    def epochs_for(self, steps: int, examples: int) -> int:
        """The fewest whole epochs that make this many steps."""
        return -(-steps // self.steps_per_epoch(examples))


@dataclass(frozen=True)
class Model:
    name: str
    hidden: tuple[int, ...] = ()
    build: Callable[..., Any] | None = None  # the user's own network, in place of widths

    @property
    def label(self) -> str:
        if self.build:
            return self.name
        return (
            self.name.replace("dfnn", "DFNN") if self.name in PAPER_MODELS else f"MLP {self.name}"
        )

    @property
    def argument(self) -> str:
        """The text that gives this model again after `-m`. Empty if there is none."""
        return self.name if not self.build or usercode.is_reference(self.name) else ""

    def widths(self, data: "Dataset") -> tuple[int, ...]:
        return (data.features, *self.hidden, data.classes)

    def weight_count(self, data: "Dataset") -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths(data)))


def parse_models(given: ModelLike) -> list[Model]:
    if hasattr(given, "state_dict") and not isinstance(given, type):
        raise InputError(
            "The model is a finished network. Give a function that builds one from an activation "
            "factory, so that each run starts afresh."
        )
    if callable(given):
        return [Model(usercode.name_of(given), build=given)]
    text = str(given).strip()
    if usercode.is_reference(text):
        return [Model(text, build=usercode.load(text))]
    name = re.sub("[_−–]", "-", text.lower())
    if name == "all" or name in PAPER_MODELS:
        return [Model(key, hidden) for key, hidden in PAPER_MODELS.items() if name in (key, "all")]
    if not re.fullmatch(r"[1-9][0-9]{0,15}(-[1-9][0-9]{0,15})*", name):
        raise InputError(
            f"Unknown model '{text}'.{suggestion(name, PAPER_MODELS)} Use "
            f"{', '.join(PAPER_MODELS)}, all, hidden widths such as 300-100, or file.py:name."
        )
    hidden = tuple(map(int, name.split("-")))
    if len(hidden) > MAX_LAYERS:
        raise InputError(f"The model has {len(hidden)} hidden layers. Use at most {MAX_LAYERS}.")
    return [Model(name, hidden)]


@dataclass(frozen=True)
class Run:
    model: Model
    activation: Activation
    seed: int
    protocol: Protocol
    program: "Program | None" = None  # None if only the reference engine can run the activation
