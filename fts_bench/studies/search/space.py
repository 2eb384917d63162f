"""The candidates of --space: every binary(unary(x), unary(x)) in the formula language."""

from collections.abc import Iterator
from itertools import product

from fts_bench.activations.formula.syntax import FUNCTIONS
from fts_bench.activations.parsing import parse_activation
from fts_bench.studies.search.shapes import Shape

_BINARY = ("{}+{}", "{}-{}", "{}*{}", "{}/{}", "max({},{})", "min({},{})")
# tan has poles, which a grid would step over. gelu_tanh only approximates gelu.
_LEFT_OUT = ("tan", "gelu_tanh")


def formula_space() -> list[str]:
    """Return the formulas, less those that cannot train and those that repeat an earlier one.

    A mirror image, such as -f(x) or f(-x), counts as a repeat.
    """
    formulas = []
    seen: set[str] = set()
    for formula in _all_formulas():
        shape = _shape(formula)
        if not shape.fault and shape.fingerprint not in seen:
            formulas.append(formula)
            seen.update(same.fingerprint for same in [shape, *shape.mirror_images])
    return formulas


def _all_formulas() -> Iterator[str]:
    """Yield the unary functions first, so that `gelu(x)` is kept and not `max(gelu(x),gelu(x))`."""
    names = [name for name, count in FUNCTIONS.items() if count == 1 and name not in _LEFT_OUT]
    unary = ["x", *(f"{name}(x)" for name in names)]
    yield from unary
    # Dividing by any other would give a pole.
    divisors = {formula for formula in unary if (_shape(formula).values > 0).all()}
    for binary, left, right in product(_BINARY, unary, unary):
        if binary != "{}/{}" or right in divisors:
            yield binary.format(left, right)


def _shape(formula: str) -> Shape:
    return Shape.of(parse_activation(formula))
