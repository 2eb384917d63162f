"""`Activation`, the description of one activation function under comparison.

It holds what the user asked for with `-a`: a formula or their own code, plus the values of its
parameters. It is not a PyTorch module. `activations/parsing.py` creates one from text, and
`activations/modules.py` turns one into a module.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

# How a parameter is trained: not at all, as one value for each layer, or as one for each unit.
Learning = Literal["fixed", "layer", "unit"]
# How the user asks for each, as in swish:learn(1).
LEARNING_WORDS: dict[Learning, str] = {"layer": "learn", "unit": "learn_each"}


@dataclass(frozen=True)
class Parameter:
    """A named number in an activation's formula, such as β in Swish."""

    name: str
    # Its initial value if it is learned. None if the user gave none, so that a sweep can vary it.
    value: float | None = None
    learning: Learning = "fixed"


@dataclass(frozen=True)
class CatalogueEntry:
    """A built-in activation, as listed in `activations/catalogue.py`."""

    label: str = field(compare=False)  # for reports; an alias such as SiLU replaces it
    formula: str  # in x and its parameters; a single parameter is always written t
    source: str  # the paper that introduced it
    # In the formula's order of first use, each with its name in the literature and its default.
    parameters: tuple[Parameter, ...] = ()
    # Whether to leave the defaults out of names and labels: "swish", not "swish:1".
    default_is_standard: bool = False
    # The lowest value, the highest and the step, in a sweep of its first parameter.
    sweep: tuple[float, float, float] = (-0.4, 0.0, 0.05)
    explained: str = ""  # the function written out, where the formula only names it
    rival: bool = True  # whether it is an established activation, which new ones must beat


@dataclass(frozen=True)
class Activation:
    """An activation function together with the values of its parameters."""

    # Its name without the values: a built-in name, a formula, `file.py:name` or a short name that
    # the user chose. `fts:-0.2` and `fts:0` are both of the family `fts`.
    family: str
    definition: Any  # a formula's text, or the user's function, class or module
    parameters: tuple[Parameter, ...] = ()  # a formula's parameters, in order of first use
    entry: CatalogueEntry | None = None  # set only for a built-in activation
    source: str = ""  # the text that named the definition; empty for an object passed in Python
    # Whether the user gave every value explicitly, in which case a sweep leaves it alone.
    pinned: bool = field(default=False, compare=False)
    swept: int = field(default=0, compare=False)  # the index of the parameter that a sweep varies
    # Whether its output multiplies a second projection of the layer's input, as in SwiGLU.
    # `definition` is then only the function on the first projection, such as Swish.
    gated: bool = False
    inner_source: str = ""  # if gated, the text that named that function
    # Set if it goes to the user's training loop as text, which then need not be a formula.
    typed: str = ""

    @property
    def text(self) -> str:
        """What a training program is given: the text as typed, or a sweep's setting of it."""
        return self.argument if self.pinned else self.typed

    @property
    def definition_source(self) -> str:
        """The text that named `definition`: `acts.py:mish`, with or without `gated` around it."""
        return self.inner_source if self.gated else self.source

    @property
    def is_formula(self) -> bool:
        """Whether it is defined by a formula, as all built-in activations are, and not by code."""
        return isinstance(self.definition, str)

    @property
    def unset(self) -> list[str]:
        """The names of the parameters that have no value."""
        return [parameter.name for parameter in self.parameters if parameter.value is None]

    # Kernels always take at least one parameter. For an activation that has none, the next two
    # properties therefore describe an unused one, fixed at 0.

    @property
    def learning(self) -> tuple[Learning, ...]:
        """How each parameter is trained."""
        return tuple(parameter.learning for parameter in self.parameters) or ("fixed",)

    @property
    def starts(self) -> tuple[float, ...]:
        """Each parameter's value at the start of training."""
        return tuple(parameter.value or 0.0 for parameter in self.parameters) or (0.0,)

    @property
    def name(self) -> str:
        """The name used in JSON and in stored runs: `fts:-0.2` or `mine:a=2,b=learn(1)`."""
        settings = []
        for parameter in self._parameters_to_show():
            setting = self._with_learning(parameter, f"{parameter.value:.12g}")
            if len(self.parameters) > 1:
                setting = f"{parameter.name}={setting}"
            settings.append(setting)
        if not settings:
            return self.family
        return f"{self.family}:{','.join(settings)}"

    @property
    def label(self) -> str:
        """The name shown in reports: `FTS (T = -0.20)`."""
        return self._label_with(self._parameters_to_show())

    @property
    def label_with_values(self) -> str:
        """The label with even standard values, as a sweep needs it: `Swish (β = 1.00)`."""
        return self._label_with([each for each in self.parameters if each.value is not None])

    def _label_with(self, parameters: list[Parameter]) -> str:
        label = self.entry.label if self.entry else self.family
        settings = [
            f"{parameter.name} = {self._with_learning(parameter, _format_value(parameter.value))}"
            for parameter in parameters
        ]
        if not settings:
            return label
        return f"{label} ({', '.join(settings)})"

    @property
    def argument(self) -> str:
        """The text after `-a` that selects this activation again. Empty for a Python object."""
        if not self.source:
            return ""
        if self.source == self.family:
            return self.name
        values = self.name.removeprefix(self.family)  # such as ":a=2"
        return f"{self.family}={self.source}{values}"

    def _parameters_to_show(self) -> list[Parameter]:
        entry = self.entry
        if entry and entry.default_is_standard and self.parameters == entry.parameters:
            return []
        return [parameter for parameter in self.parameters if parameter.value is not None]

    def _with_learning(self, parameter: Parameter, number: str) -> str:
        """Wrap the number as in `learn(0.5)`, unless the family implies that, as PReLU does."""
        defaults = self.entry.parameters if self.entry else ()
        implied = {default.name: default.learning for default in defaults}
        if parameter.learning == implied.get(parameter.name, "fixed"):
            return number
        return f"{LEARNING_WORDS[parameter.learning]}({number})"

    # A sweep trains the same activation at several values of one parameter.

    def at(self, index: int, value: float | None) -> "Activation":
        """Return one point of a sweep: a copy with the parameter at `index` set to `value`."""
        parameters = list(self.parameters)
        parameters[index] = replace(parameters[index], value=value)
        return replace(self, parameters=tuple(parameters), pinned=value is not None, swept=index)

    @property
    def symbol(self) -> str:
        """The name of the swept parameter. Outside a sweep, that is the first parameter."""
        return self.parameters[self.swept].name

    @property
    def parameter(self) -> float | None:
        """The value of the swept parameter, or None if there are no parameters."""
        return self.parameters[self.swept].value if self.parameters else None

    @property
    def setting(self) -> str:
        """The value of the swept parameter, formatted as in a label."""
        return _format_value(self.parameter)


def _format_value(value: float | None) -> str:
    """Format with two decimals, or with more if two would round the value."""
    assert value is not None
    if round(value, 2) == value:
        return f"{value:.2f}"
    return f"{value:.12g}"


def parameters_identity(
    learning: tuple[Learning, ...], starts: tuple[float, ...]
) -> tuple[Any, ...]:
    """Return what the parameters add to a run's key, the hash under which the run is stored."""
    # A single scalar parameter has a shorter form, which existing stores rely on.
    if learning == ("fixed",):
        return False, starts[0]
    if learning == ("layer",):
        return True, starts[0]
    return learning, starts
