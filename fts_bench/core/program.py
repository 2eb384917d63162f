"""An activation and its derivatives as straight-line source, which both fast engines compile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fts_bench.core.activation import Activation, Learning, parameters_identity

# What a program may call, besides operators. Each fast engine supplies these.
PRIMITIVES = ("abs", "cos", "erf", "exp", "floor", "log", "sin", "sqrt", "where")


class NotElementwise(Exception):
    """Why an activation cannot become a program."""


@dataclass(frozen=True)
class Program:
    """Lines that set `value` and `slope` from `x`, `zero` and the parameters, all of one shape.

    The parameters are named `t`, `t1`, `t2` and so on. For each one that learns, the lines also
    set `t_slope`, `t1_slope` and so on: the derivative by that parameter, element by element.
    """

    body: str
    learning: tuple[Learning, ...] = ("fixed",)  # for each parameter; there is always a `t`
    # Where a user's module starts. A formula's row says that itself.
    initial: tuple[float, ...] = ()
    starts_vary: bool = False  # by unit, layer or seed. Each run's program then has `by_layer`
    by_layer: tuple[tuple[float, ...], ...] = ()  # flat, as a record holds learned values

    @property
    def names(self) -> list[str]:
        return [f"t{place or ''}" for place in range(len(self.learning))]

    @property
    def learned(self) -> list[int]:
        """The places of the parameters that learn."""
        return [place for place, manner in enumerate(self.learning) if manner != "fixed"]

    def learned_values(self, rows: Any) -> list[float]:
        """As a record holds them, from a layer's parameters as [parameter, unit]."""
        return [
            value
            for place in self.learned
            for value in rows[place, : None if self.learning[place] == "unit" else 1].tolist()
        ]

    def starts(self, activation: Activation) -> tuple[float, ...]:
        return self.initial or activation.starts

    def layer_starts(self, activation: Activation, layer: int, width: int) -> np.ndarray:
        """For a hidden layer, counted from 0, as [parameter, unit]."""
        flat = self.by_layer[layer] if self.by_layer else self.starts(activation)
        sizes = [width if self.by_layer and manner == "unit" else 1 for manner in self.learning]
        rows = np.split(np.array(flat, np.float32), np.cumsum(sizes[:-1], dtype=int))
        return np.stack([np.broadcast_to(row, width) for row in rows])

    def identity(self, activation: Activation) -> tuple[object, ...]:
        return self.body, *parameters_identity(self.learning, self.starts(activation))
