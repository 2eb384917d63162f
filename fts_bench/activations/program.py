"""An activation and its derivatives as straight-line source, which both fast engines compile."""

from collections.abc import Sequence
from dataclasses import dataclass

from fts_bench.activations.activation import Activation
from fts_bench.cache import recall, remember
from fts_bench.files import digest, source_digest
from fts_bench.versions import library_version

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


def program_of(activation: Activation, shapes: Sequence[tuple[int, int]] = ()) -> Program:
    """Trace the activation, and check the user's own code on the `shapes` of its layers.

    A formula's trace is kept on disk, which spares importing torch.
    """
    if not isinstance(activation.definition, str):
        return _trace(activation, shapes)
    key = digest(
        activation.definition,
        str(activation.learnable),
        library_version("torch"),
        source_digest("activations"),
    )
    if body := recall(key):
        return Program(body.decode(), activation.learnable)
    program = _trace(activation, ())
    remember(key, program.body.encode())
    return program


def _trace(activation: Activation, shapes: Sequence[tuple[int, int]]) -> Program:
    from fts_bench.activations.tracing import trace

    return trace(activation, shapes)
