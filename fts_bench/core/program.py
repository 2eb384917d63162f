"""`Program`: an activation and its derivatives as source code without branches or loops.

`activations/trace/` makes a program by tracing the activation's PyTorch code. The fast engines
paste it into their Numba and Triton kernels. The program for `t * x`, with `t` learned, is like:

    v0 = t * x
    value = v0
    slope = t
    t_slope = x
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fts_bench.core.activation import Activation, Learning, parameters_identity

# The only functions that a program may call. Each fast engine implements them.
PRIMITIVES = ("abs", "cos", "erf", "exp", "floor", "log", "sin", "sqrt", "where")


class NotElementwise(Exception):
    """An activation cannot be written as a program. The message gives the reason."""


def parameter_names(count: int) -> list[str]:
    """Return the names that a program uses for its parameters: `t`, `t1`, `t2` and so on."""
    return ["t" if index == 0 else f"t{index}" for index in range(count)]


@dataclass(frozen=True)
class Program:
    """The source of an elementwise activation, and how its parameters start and are trained.

    The body reads `x`, the parameters, and `zero`, which is 0 in the shape of `x`. It sets `value`,
    and `slope`, the derivative with respect to `x`. For each learned parameter it also sets
    `t_slope`, `t1_slope` and so on: the derivative with respect to that parameter, not yet summed
    over the elements.
    """

    body: str
    # For each parameter: "fixed", or learned as one value for each "layer" or for each "unit".
    # There is always at least one parameter, even if the body ignores it.
    learning: tuple[Learning, ...] = ("fixed",)
    # The other three fields hold the parameters' initial values, if the activation is a user's
    # module. They stay empty for a formula, whose initial values are in its `Activation`.
    #
    # One value for each parameter. This is enough if every unit, layer and seed starts alike.
    initial_values: tuple[float, ...] = ()
    # Whether they do not start alike, as with a random initialisation.
    initial_values_vary: bool = False
    # In that case each run gets its own copy of the program, with all values of each hidden layer:
    # first parameter first, and a value for each unit if it is learned for each unit.
    initial_values_by_layer: tuple[tuple[float, ...], ...] = ()

    @property
    def names(self) -> list[str]:
        """The parameters' names in the body."""
        return parameter_names(len(self.learning))

    @property
    def learned(self) -> list[int]:
        """The indices of the parameters that are trained."""
        return [index for index, learning in enumerate(self.learning) if learning != "fixed"]

    def learned_values(self, layer_parameters: Any) -> list[float]:
        """Flatten a layer's [parameter, unit] array into the list that a run's record stores.

        The list has one value for each per-layer parameter, and one for each unit of a per-unit
        parameter. Fixed parameters are left out.
        """
        values: list[float] = []
        for index in self.learned:
            by_unit = layer_parameters[index].tolist()
            values += by_unit if self.learning[index] == "unit" else by_unit[:1]
        return values

    def initial_values_for(self, activation: Activation) -> tuple[float, ...]:
        """Return each parameter's initial value."""
        return self.initial_values or activation.starts

    def initial_array(self, activation: Activation, layer: int, width: int) -> np.ndarray:
        """Return the initial values of a hidden layer (the first is 0) as [parameter, unit]."""
        values = np.empty((len(self.learning), width), np.float32)
        if not self.initial_values_by_layer:
            for index, value in enumerate(self.initial_values_for(activation)):
                values[index] = value
            return values

        offset = 0
        for index, learning in enumerate(self.learning):
            count = width if learning == "unit" else 1
            values[index] = self.initial_values_by_layer[layer][offset : offset + count]
            offset += count
        return values

    def identity(self, activation: Activation) -> tuple[object, ...]:
        """Return what the program adds to a run's key, the hash under which the run is stored."""
        return self.body, *parameters_identity(self.learning, self.initial_values_for(activation))
