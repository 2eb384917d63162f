"""An activation and its derivatives as straight-line source, which both fast engines compile."""

from dataclasses import dataclass

from fts_bench.core.activation import Activation

# What a program may call, besides operators. Each fast engine supplies these.
PRIMITIVES = ("abs", "cos", "erf", "exp", "floor", "log", "sin", "sqrt", "where")


class NotElementwise(Exception):
    """Why an activation cannot become a program."""


@dataclass(frozen=True)
class Program:
    """Lines that set `value`, `slope` and `t_slope` from `x`, `t` and `zero`, all of one shape."""

    body: str
    learnable: bool
    initial: float = 0.0  # where a user's module starts its one parameter

    def start(self, activation: Activation) -> float:
        return self.initial if activation.parameter is None else activation.parameter
