"""How to train. Each field is an option of every command, and the defaults are the paper's."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, Literal

from fts_bench.core.options import Option, Options, option
from fts_bench.util.errors import require

MAX_EPOCHS = 10_000
MAX_BATCH = 100_000_000
LEAST_STEPS = 5_000  # by default, on a user's own data; even at one an epoch, within MAX_EPOCHS
_OPTIMIZERS = {"sgd": ("SGD", 0.1), "adam": ("Adam", 0.001)}  # the name and the usual rate
_A_SHARE = (lambda value: 0 <= value < 1, "at least 0 and below 1")
# Every key holds these. A later field is left out at its default, so that old keys stay.
_FIRST_FIELDS = "epochs batch_size lr dropout optimizer momentum weight_decay init"


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    epochs: int = option(
        20,
        "N",
        "Passes over the training examples.",
        usual=f"20; on your own data, more if needed to make {LEAST_STEPS:,} steps",
        within=(1, MAX_EPOCHS),
    )
    batch_size: int = option(64, "N", "Examples in a step.", within=(1, MAX_BATCH), says="batch {}")
    lr: float = option(
        0.1,
        "RATE",
        "The learning rate. Repeat it, and each row gets the one that does best on held-out "
        "training examples.",
        usual="0.1; with Adam, 0.001",
        must=(lambda value: 0 < value < 1e38, "a finite number above 0"),
    )
    dropout: float = option(
        0.5, "RATE", "After each hidden layer.", must=_A_SHARE, says="dropout {}"
    )
    optimizer: Literal["sgd", "adam"] = option(
        "sgd", "", "Only plain SGD runs on the fast engines."
    )
    momentum: float = option(
        0.0, "NUMBER", "For SGD.", must=_A_SHARE, says="momentum {}", only_if_set=True
    )
    weight_decay: float = option(
        0.0,
        "NUMBER",
        "An L2 penalty, added to the gradient.",
        must=(lambda value: 0 <= value < 1e38, "0 or more"),
        says="weight decay {}",
        only_if_set=True,
    )
    # "own" leaves a network as its code made it.
    init: Literal["xavier", "he", "own"] = option(
        "xavier",
        "",
        "Initial weights.",
        usual="xavier, or your network's",
        says="{} initial weights",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizer == "adam":
            require(not self.momentum, "momentum", self.momentum, "0 with Adam, which has its own")

    def overridden(self, given: Mapping[str, Any]) -> "Recipe":
        """With what the user gave. Another optimizer brings its usual rate."""
        optimizer = given.get("optimizer", self.optimizer)
        rate = self.lr if optimizer == self.optimizer else _OPTIMIZERS[optimizer][1]
        return replace(self, **{"lr": rate, **given})

    def departures(self) -> set[str]:
        """The fields that are not at their first defaults, whatever default a subclass gave."""
        kind: type = type(self)
        declared = _first_declared(kind)
        return {each.name for each in declared if getattr(self, each.name) != each.default}

    def identity(self) -> dict[str, Any]:
        held = {*_FIRST_FIELDS.split(), *self.departures()}
        return {name: value for name, value in asdict(self).items() if name in held}

    def steps_per_epoch(self, examples: int) -> int:
        return -(-examples // self.batch_size)

    def steps(self, examples: int) -> int:
        return self.epochs * self.steps_per_epoch(examples)

    def with_enough_steps(self, examples: int) -> "Recipe":
        """On a small table, the paper's epochs are too few steps to learn anything."""
        return replace(
            self, epochs=max(self.epochs, -(-LEAST_STEPS // self.steps_per_epoch(examples)))
        )


@cache
def _first_declared(*kinds: type) -> list[Option]:
    """Every field of these recipes, as the class that brought it in declares it."""
    found: dict[str, Option] = {}
    for base in (base for kind in kinds for base in reversed(kind.__mro__)):
        for each in base.declared() if issubclass(base, Recipe) else ():
            found.setdefault(each.name, each)
    return list(found.values())


def in_words(recipes: Iterable[Recipe]) -> list[str]:
    """The parts of a caption for runs that may differ in any field."""
    distinct = list(dict.fromkeys(recipes))

    def either(name: str, default: Any, among: list[Recipe] = distinct) -> str:
        values = (getattr(recipe, name, default) for recipe in among)
        return " or ".join(dict.fromkeys(f"{v:g}" if type(v) is float else str(v) for v in values))

    users = {r.optimizer: [o for o in distinct if o.optimizer == r.optimizer] for r in distinct}
    rates = (f"{_OPTIMIZERS[name][0]} at {either('lr', None, its)}" for name, its in users.items())
    departures = {name for recipe in distinct for name in recipe.departures()}
    return [" or ".join(rates)] + [
        each.says.format(either(each.name, each.default))
        for each in _first_declared(*dict.fromkeys(map(type, distinct)))
        if each.says and (each.name in departures or not each.only_if_set)
    ]
