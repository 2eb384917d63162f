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
    # How each parameter is trained. There is always at least one, even if the body ignores it.
    learning: tuple[Learning, ...] = ("fixed",)
    # Each parameter's initial value in a user's module. A formula's are in its `Activation`.
    initial: tuple[float, ...] = ()
    # Whether initial values differ between units, layers or seeds. If so, each run gets its own
    # copy of the program with `by_layer` filled in.
    starts_vary: bool = False
    # Each hidden layer's initial values, flattened as `learned_values` returns them.
    by_layer: tuple[tuple[float, ...], ...] = ()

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

    def starts(self, activation: Activation) -> tuple[float, ...]:
        """Return each parameter's initial value."""
        return self.initial or activation.starts

    def layer_starts(self, activation: Activation, layer: int, width: int) -> np.ndarray:
        """Return the initial values of a hidden layer (the first is 0) as [parameter, unit]."""
        starts = np.empty((len(self.learning), width), np.float32)
        if not self.by_layer:
            for index, value in enumerate(self.starts(activation)):
                starts[index] = value
            return starts

        offset = 0
        for index, learning in enumerate(self.learning):
            count = width if learning == "unit" else 1
            starts[index] = self.by_layer[layer][offset : offset + count]
            offset += count
        return starts

    def identity(self, activation: Activation) -> tuple[object, ...]:
        """Return what the program adds to a run's key, the hash under which the run is stored."""
        return self.body, *parameters_identity(self.learning, self.starts(activation))
