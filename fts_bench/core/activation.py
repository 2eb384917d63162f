"""One row of a table: an activation as the user named it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

# A parameter is fixed, or has one trainable value for each layer, or one for each unit.
Learning = Literal["fixed", "layer", "unit"]
LEARNING_WORDS: dict[Learning, str] = {"layer": "learn", "unit": "learn_each"}


@dataclass(frozen=True)
class Parameter:
    name: str
    value: float | None = None  # where it starts, if it learns; None until a sweep sets it
    learning: Learning = "fixed"


@dataclass(frozen=True)
class CatalogueEntry:
    """What the catalogue says of a built-in activation."""

    label: str = field(compare=False)  # an alias has its own
    formula: str
    source: str
    symbol: str = ""  # what the literature calls the formula's t
    default: float | None = None
    learnable: bool = False
    default_is_standard: bool = False  # names and labels leave it out
    sweep: tuple[float, float, float] = (-0.4, 0.0, 0.05)  # lowest, highest, step
    explained: str = ""  # the mathematics, where the formula only names a function
    rival: bool = True  # an established function, which FTS is set against

    def __post_init__(self) -> None:
        assert bool(self.symbol) == (self.default is not None), "a t needs a symbol and a default"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        own = Parameter(self.symbol, self.default, "layer" if self.learnable else "fixed")
        return (own,) if self.symbol else ()


@dataclass(frozen=True)
class Activation:
    family: str  # a catalogue name, a formula, `file.py:name` or the user's short name
    definition: Any  # a formula, or the user's function or module
    parameters: tuple[Parameter, ...] = ()  # a formula's, in the order in which it first uses them
    entry: CatalogueEntry | None = None
    source: str = ""  # the text that named the definition; empty for a Python object
    pinned: bool = field(default=False, compare=False)  # every value was given, none a default
    swept: int = field(default=0, compare=False)  # the place of the parameter that a sweep varies

    @property
    def _shown(self) -> list[Parameter]:
        if (
            self.entry
            and self.entry.default_is_standard
            and self.parameters == self.entry.parameters
        ):
            return []
        return [each for each in self.parameters if each.value is not None]

    def _with_learning(self, parameter: Parameter, number: str) -> str:
        implied = self.entry.parameters[0].learning if self.entry else "fixed"
        if parameter.learning == implied:
            return number
        return f"{LEARNING_WORDS[parameter.learning]}({number})"

    @property
    def name(self) -> str:
        """As in JSON and on the command line: `fts:-0.2`, or `mine:a=2,b=learn(1)`."""
        several = len(self.parameters) > 1
        settings = ",".join(
            f"{each.name}=" * several + self._with_learning(each, f"{each.value:.12g}")
            for each in self._shown
        )
        return f"{self.family}:{settings}" if settings else self.family

    @property
    def label(self) -> str:
        """As in the paper's tables: `FTS (T = -0.20)`."""
        label = self.entry.label if self.entry else self.family
        settings = ", ".join(
            f"{each.name} = {self._with_learning(each, _printed(each.value))}"
            for each in self._shown
        )
        return f"{label} ({settings})" if settings else label

    @property
    def symbol(self) -> str:
        """The name of its only parameter, or of the one that is swept."""
        return self.parameters[self.swept].name

    @property
    def parameter(self) -> float | None:
        """The value of that parameter."""
        return self.parameters[self.swept].value if self.parameters else None

    @property
    def setting(self) -> str:
        """That value, as a label has it."""
        return _printed(self.parameter)

    def at(self, place: int, value: float | None) -> "Activation":
        """One row of a sweep over the parameter at that place."""
        parameters = list(self.parameters)
        parameters[place] = replace(parameters[place], value=value)
        return replace(self, parameters=tuple(parameters), pinned=value is not None, swept=place)

    @property
    def argument(self) -> str:
        """The text that gives this row again after `-a`. Empty if there is none."""
        if self.source in ("", self.family):
            return self.source and self.name
        return f"{self.family}={self.source}{self.name.removeprefix(self.family)}"

    @property
    def is_formula(self) -> bool:
        return isinstance(self.definition, str)

    @property
    def unset(self) -> list[str]:
        """The names of the parameters that have no value."""
        return [each.name for each in self.parameters if each.value is None]

    @property
    def learning(self) -> tuple[Learning, ...]:
        """For each of a formula's parameters, in order. One with none has a fixed, unused one."""
        return tuple(each.learning for each in self.parameters) or ("fixed",)

    @property
    def starts(self) -> tuple[float, ...]:
        return tuple(each.value or 0.0 for each in self.parameters) or (0.0,)


def _printed(value: float | None) -> str:
    """With the paper's two decimals, or more where it has more."""
    assert value is not None
    return format(value, ".2f" if round(value, 2) == value else ".12g")


def parameters_identity(
    learning: tuple[Learning, ...], starts: tuple[float, ...]
) -> tuple[Any, ...]:
    """Their part of a key. Keys began when there was one parameter, which learned or did not."""
    if learning in (("fixed",), ("layer",)):
        return learning == ("layer",), starts[0]
    return learning, starts
