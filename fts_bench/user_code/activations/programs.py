"""Gets an activation's program, from the disk cache or by tracing it.

A *program* is the activation's value and derivatives as straight-line source, which the fast
engines compile. This module imports torch only if it has to trace.
"""

from collections.abc import Sequence

from fts_bench.core.activation import Activation
from fts_bench.core.program import Program
from fts_bench.util.cache import recall, remember
from fts_bench.util.digests import digest, source_digest
from fts_bench.util.versions import library_version


def program_of(activation: Activation, shapes: Sequence[tuple[int, int]] = ()) -> Program:
    """Return the activation's program. Raises `NotElementwise` if it cannot have one.

    An activation written in PyTorch is checked on the (batch, width) `shapes` of its layers. A
    formula's program is kept on disk.
    """
    if not activation.is_formula:
        return _trace(activation, shapes)
    key = digest(
        activation.definition,
        str(activation.learning),
        library_version("torch"),
        source_digest("activations"),
        source_digest("user_code"),
    )
    if body := recall(key):
        return Program(body.decode(), activation.learning)
    program = _trace(activation, ())
    remember(key, program.body.encode())
    return program


def _trace(activation: Activation, shapes: Sequence[tuple[int, int]]) -> Program:
    from fts_bench.user_code.activations.tracing import trace

    return trace(activation, shapes)
