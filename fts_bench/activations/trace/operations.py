"""The ATen operators (PyTorch's low-level operations) that a traced activation may use.

`transcriber.py` looks up each operator of a traced graph in these tables. PyTorch first breaks any
other operator into simpler ones, if it can. To support a new operator, add it to `ELEMENTWISE`.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from fts_bench.activations.trace import composite_functions as composite
from fts_bench.activations.trace.symbolic import (
    Operand,
    absolute,
    as_boolean,
    cos,
    erf,
    exp,
    floor,
    log,
    sin,
    sqrt,
    where,
)


def _logical_not(x: Operand) -> Operand:
    return x == 0


def _logical_xor(a: Operand, b: Operand) -> Operand:
    return as_boolean(a) != as_boolean(b)


def _shrink_backward(upstream: Operand, x: Operand, threshold: Operand) -> Operand:
    return where(absolute(x) <= threshold, 0.0, upstream)


# Each function takes the operator's arguments as symbolic values, and writes its source code.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    # Arithmetic
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "reciprocal": lambda x: 1.0 / x,
    "pow": composite.power,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1.0 / sqrt(x),
    # Comparisons and logic. The bitwise operators are what &, |, ~ and ^ on masks become.
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": operator.eq,
    "ne": operator.ne,
    "logical_and": composite.logical_and,
    "bitwise_and": composite.logical_and,
    "logical_or": composite.logical_or,
    "bitwise_or": composite.logical_or,
    "logical_not": _logical_not,
    "bitwise_not": _logical_not,
    "logical_xor": _logical_xor,
    "bitwise_xor": _logical_xor,
    "isnan": composite.is_nan,
    "isinf": lambda x: absolute(x) == math.inf,
    # Choosing between values
    "copy": lambda old, new: new,
    "where": where,
    "masked_fill": lambda x, mask, fill: where(mask, fill, x),
    "maximum": composite.maximum,
    "minimum": composite.minimum,
    "clamp": composite.clamp,
    "clamp_min": composite.maximum,
    "clamp_max": composite.minimum,
    "relu": lambda x: composite.maximum(x, 0.0),
    "hardshrink_backward": _shrink_backward,
    "softshrink_backward": _shrink_backward,
    # Signs and rounding
    "abs": absolute,
    "sign": composite.sign,
    "sgn": composite.sign,
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "trunc": lambda x: where(x < 0, -floor(-x), floor(x)),
    "round": composite.round_half_to_even,
    # Exponentials and logarithms
    "exp": exp,
    "exp2": lambda x: exp(x * math.log(2)),
    "expm1": composite.expm1,
    "log": log,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": composite.log1p,
    "sigmoid": composite.sigmoid,
    "erf": erf,
    "erfc": lambda x: 1.0 - erf(x),
    # Trigonometric and hyperbolic functions
    "sin": sin,
    "cos": cos,
    "tan": lambda x: sin(x) / cos(x),
    "atan": composite.atan,
    "asin": lambda x: composite.atan(x / sqrt((1.0 - x) * (1.0 + x))),
    "acos": lambda x: 2.0 * composite.atan(sqrt((1.0 - x) / (1.0 + x))),
    "sinh": lambda x: (composite.expm1(x) - composite.expm1(-x)) * 0.5,
    "cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "tanh": composite.tanh,
    "asinh": composite.asinh,
    "acosh": composite.acosh,
    "atanh": lambda x: (composite.log1p(x) - composite.log1p(-x)) * 0.5,
}

# Operators that pass their input's values on, at most with another shape or dtype.
COPIES = {
    "alias",
    "detach",
    "clone",
    "lift_fresh_copy",
    "_to_copy",
    "view",
    "_unsafe_view",
    "expand",
    "unsqueeze",
    "squeeze",
}

# Operators that make a constant tensor, with that constant. None means their last argument.
FILLS: dict[str, float | None] = {
    **dict.fromkeys(("full", "full_like", "new_full", "scalar_tensor"), None),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), 0.0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1.0),
    # Uninitialised memory is NaN, so that an element that the code never sets gets noticed.
    **dict.fromkeys(("empty", "empty_like", "empty_permuted", "empty_strided"), math.nan),
}

# PyTorch has decompositions for these, but `core_aten_decompositions()` leaves them out.
_ALSO_DECOMPOSE = (
    "elu",
    "gelu",
    "leaky_relu",
    "hardtanh",
    "_prelu_kernel",
    "_prelu_kernel_backward",
)


@cache
def decompositions() -> dict[Any, Any]:
    """Return PyTorch's rules for breaking up the operators that the tables here lack."""
    extra_rules = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSE])
    rules = dict(core_aten_decompositions()) | extra_rules
    supported = {*ELEMENTWISE, *COPIES}
    return {op: rule for op, rule in rules.items() if op_name(op) not in supported}


def op_name(op: Any) -> str:
    """Return an operator's name in the tables: `add.Tensor` and `add_.Tensor` both give "add".

    A traced graph gives every result a new name, so in-place operators need no separate entry.
    """
    full_name = str(getattr(op, "__name__", op))
    return full_name.partition(".")[0].removesuffix("_")
