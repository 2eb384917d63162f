"""One row of a table: an activation as the user named it."""

from dataclasses import dataclass, field
from typing import Any, Literal

# A parameter is fixed, or has one trainable value for each layer, or one for each unit.
Learning = Literal["fixed", "layer", "unit"]


@dataclass(frozen=True)
class Entry:
    """What the catalogue says of a built-in activation."""

    label: str
    formula: str
    source: str
    symbol: str = ""  # what the literature calls the formula's t
    default: float | None = None
    learnable: bool = False
    usual: bool = False  # the default is so usual that names and labels leave it out
    sweep: tuple[float, float, float] = (-0.4, 0.0, 0.05)  # lowest, highest, step
    explained: str = ""  # the mathematics, where the formula only names a function
    rival: bool = True  # an established function, which FTS is set against

    def __post_init__(self) -> None:
        assert bool(self.symbol) == (self.default is not None), "a t needs a symbol and a default"


@dataclass(frozen=True)
class Activation:
    family: str  # a catalogue name, a formula, `file.py:name` or the user's short name
    definition: Any  # a formula, or the user's function or module
    parameter: float | None = None
    entry: Entry | None = None
    source: str = ""  # the text that named the definition; empty for a Python object
    pinned: bool = field(default=False, compare=False)  # its parameter was given, not a default

    @property
    def _shows_parameter(self) -> bool:
        usual = self.entry and self.entry.usual and self.parameter == self.entry.default
        return self.parameter is not None and not usual

    @property
    def name(self) -> str:
        """As in JSON and on the command line: `fts:-0.2`."""
        return f"{self.family}:{self.parameter:.12g}" if self._shows_parameter else self.family

    @property
    def symbol(self) -> str:
        return self.entry.symbol if self.entry else "t"

    @property
    def setting(self) -> str:
        """The parameter with the paper's two decimals, or more where it has more."""
        assert self.parameter is not None
        exact = round(self.parameter, 2) == self.parameter
        return format(self.parameter, ".2f" if exact else ".12g")

    @property
    def label(self) -> str:
        """As in the paper's tables: `FTS (T = -0.20)`."""
        label = self.entry.label if self.entry else self.family
        return f"{label} ({self.symbol} = {self.setting})" if self._shows_parameter else label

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
    def learnable(self) -> bool:
        """Whether training changes the formula's t."""
        return bool(self.entry and self.entry.learnable)

    @property
    def learning(self) -> tuple[Learning, ...]:
        """For each of a formula's parameters, in order. One with none has a fixed, unused one."""
        return ("layer" if self.learnable else "fixed",)

    @property
    def starts(self) -> tuple[float, ...]:
        return (self.parameter or 0.0,)


def parameters_identity(
    learning: tuple[Learning, ...], starts: tuple[float, ...]
) -> tuple[Any, ...]:
    """Their part of a key. Keys began when there was one parameter, which learned or did not."""
    if learning in (("fixed",), ("layer",)):
        return learning == ("layer",), starts[0]
    return learning, starts
