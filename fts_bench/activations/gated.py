"""Gated activations: `gated(mish)`, and the named ones such as `swiglu`.

A gated feed-forward block computes `(f(xW) * xV) U` where a plain one computes `f(xW) U`. The
`Activation` holds f, and the network supplies the second projection.
"""

import re
from dataclasses import replace

from fts_bench.activations.catalogue import NAMED_GATED
from fts_bench.core.activation import Activation
from fts_bench.util.errors import InputError

_OPENING = re.compile(r"gated\b\s*", re.IGNORECASE)
_ESTABLISHED = {function for _, function in NAMED_GATED.values()}


def inside_gated(text: str) -> str | None:
    """Return the text of the activation inside `gated(...)`, or None if the text is not gated.

    Values may follow the brackets: `gated(swish):2` and `gated(swish:2)` both give `swish:2`.
    """
    opening = _OPENING.match(text)
    if not opening:
        return None
    rest = text[opening.end() :]
    if rest and not rest.startswith("("):  # a file such as gated.py
        return None
    end = _closing_bracket(rest)
    if end:
        inside, values = rest[1:end].strip(), rest[end + 1 :].strip()
        if inside and (not values or values.startswith(":")):
            return inside + values
    raise InputError(
        f"Cannot read '{text}'. Put one whole activation in the brackets, as in 'gated(mish)' or "
        "'gated(x*tanh(x))'."
    )


def _closing_bracket(text: str) -> int | None:
    """Return the index of the bracket that closes the one with which the text starts."""
    depth = 0
    for index, character in enumerate(text):
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
            if depth == 0:
                return index
    return None


def gated(inner: Activation) -> Activation:
    """Return the gated form of an activation. It has the same parameters."""
    if inner.gated:
        raise InputError(f"{inner.family} is already gated. Leave out the gated() around it.")
    entry = inner.entry
    if entry:
        entry = replace(entry, label=f"Gated {entry.label}", rival=inner.source in _ESTABLISHED)
    return replace(
        inner,
        family=f"gated({inner.family})",
        entry=entry,
        source=f"gated({inner.source})" if inner.source else "",
        gated=True,
        inner_source=inner.source,
    )


def under_own_name(activation: Activation, name: str) -> Activation:
    """Return a gated activation under its name in `NAMED_GATED`."""
    assert activation.entry
    label, _ = NAMED_GATED[name]
    entry = replace(activation.entry, label=label, source="Shazeer 2020")
    return replace(activation, family=name, entry=entry, source=name)
