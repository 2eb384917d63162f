"""PyTorch's operations that a program can express, each in terms of the primitives."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from fts_bench.activations.trace import symbolic as s

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "reciprocal": lambda x: 1.0 / x,
    "pow": s.power,
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **dict.fromkeys(("logical_and", "bitwise_and"), s.both),
    **dict.fromkeys(("logical_or", "bitwise_or"), s.either),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda x: x == 0),
    **dict.fromkeys(("sign", "sgn"), s.sign),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), lambda a, b: s.truth(a) != s.truth(b)),
    "isnan": lambda x: x != x,
    "isinf": lambda x: s.absolute(x) == math.inf,
    "copy": lambda old, new: new,
    "where": s.where,
    "masked_fill": lambda x, mask, fill: s.where(mask, fill, x),
    "maximum": s.maximum,
    "minimum": s.minimum,
    "clamp": s.clamp,
    "clamp_min": s.maximum,
    "clamp_max": s.minimum,
    **dict.fromkeys(
        ("hardshrink_backward", "softshrink_backward"),
        lambda incoming, x, bound: s.where(s.absolute(x) <= bound, 0.0, incoming),
    ),
    "relu": lambda x: s.maximum(x, 0.0),
    "abs": s.absolute,
    "floor": s.floor,
    "ceil": lambda x: -s.floor(-x),
    "trunc": lambda x: s.where(x < 0, -s.floor(-x), s.floor(x)),
    "round": s.nearest,
    "sqrt": s.sqrt,
    "rsqrt": lambda x: 1.0 / s.sqrt(x),
    "exp": s.exp,
    "exp2": lambda x: s.exp(x * math.log(2)),
    "expm1": s.expm1,
    "log": s.log,
    "log2": lambda x: s.log(x) / math.log(2),
    "log10": lambda x: s.log(x) / math.log(10),
    "log1p": s.log1p,
    "sigmoid": s.sigmoid,
    "erf": s.erf,
    "erfc": lambda x: 1.0 - s.erf(x),
    "sin": s.sin,
    "cos": s.cos,
    "tan": lambda x: s.sin(x) / s.cos(x),
    "atan": s.atan,
    "asin": lambda x: s.atan(x / s.sqrt((1.0 - x) * (1.0 + x))),
    "acos": lambda x: 2.0 * s.atan(s.sqrt((1.0 - x) / (1.0 + x))),
    "asinh": s.asinh,
    "acosh": s.acosh,
    "atanh": lambda x: (s.log1p(x) - s.log1p(-x)) * 0.5,
    "sinh": lambda x: (s.expm1(x) - s.expm1(-x)) * 0.5,
    "cosh": lambda x: (s.exp(x) + s.exp(-x)) * 0.5,
    "tanh": s.tanh,
}
_RESHAPES = {"view", "_unsafe_view", "expand", "unsqueeze", "squeeze"}
COPIES = {"alias", "detach", "clone", "lift_fresh_copy", "_to_copy", *_RESHAPES}
# What each fills its tensor with. None stands for its last argument.
FILLS: dict[str, float | None] = {
    **dict.fromkeys(("full", "full_like", "new_full", "scalar_tensor")),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), 0.0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1.0),
    # An element that the code never sets must not pass for a number.
    **dict.fromkeys(("empty", "empty_like", "empty_permuted", "empty_strided"), math.nan),
}


@cache
def decompositions() -> dict[Any, Any]:
    also = ("elu", "gelu", "leaky_relu", "hardtanh", "_prelu_kernel", "_prelu_kernel_backward")
    table = dict(core_aten_decompositions()) | get_decompositions(
        [getattr(torch.ops.aten, name) for name in also]
    )
    return {op: rule for op, rule in table.items() if op_name(op) not in {*ELEMENTWISE, *COPIES}}


def op_name(op: Any) -> str:
    # A trace names each result anew, so an in-place op reads like its plain twin.
    return str(getattr(op, "__name__", op)).partition(".")[0].removesuffix("_")
