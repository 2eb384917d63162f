"""The optimizer's step on a tile of weights, called by each kernel that computes a gradient.

Updating inside those kernels means that a weight's gradient is never written to memory. The
equations are those of `kernels/update_rules.py`, compiled here for Triton.
"""

import triton
import triton.language as tl

from fts_bench.kernels.cuda.dense.layout import BATCH_INDEX
from fts_bench.kernels.update_rules import COEFFICIENTS, rules_for

_COEFFICIENTS = tl.constexpr(COEFFICIENTS)


# The rules get wrappers, not `tl.abs` and the like. Triton's interpreter replaces the built-ins in
# `tl` while it runs, so they must be looked up there on each call.
@triton.jit
def _abs(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def _sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def _where(condition: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where(condition, x, y)


# Each optimizer's update as a Triton function, by name. Kernels take one of them as `RULE`.
RULES = rules_for(
    {"tl": tl, "Any": tl.tensor, "abs": _abs, "sqrt": _sqrt, "where": _where}, triton.jit
)


@triton.jit
def load_coefficients(
    run: tl.tensor,
    learning_rates: tl.tensor,  # [run]
    schedule: tl.tensor,  # [batch, coefficient]; the first is a factor on the learning rate
    clock: tl.tensor,
) -> tl.tensor:
    """Return this run's learning rate at the current step, its weight decay, and three more
    coefficients whose meaning depends on the optimizer."""
    row = schedule + tl.load(clock + BATCH_INDEX).to(tl.int64) * _COEFFICIENTS
    learning_rate = tl.load(learning_rates + run) * tl.load(row)
    return learning_rate, tl.load(row + 1), tl.load(row + 2), tl.load(row + 3), tl.load(row + 4)


@triton.jit
def apply_update(
    pointers: tl.tensor,  # to the weights
    weights: tl.tensor,  # their current values, which the caller has loaded
    gradient: tl.tensor,
    mask: tl.tensor,
    moment_stride: tl.tensor,  # from a weight to its first moment, and from there to its second
    coefficients: tl.tensor,  # from `load_coefficients`
    WEIGHT_DECAY: tl.constexpr,  # whether weight decay applies to this tensor
    RULE: tl.constexpr,  # None for SGD with neither momentum nor weight decay
    MOMENTS: tl.constexpr,  # how many moments the rule keeps for each weight
) -> None:
    """Take one optimizer step, and store the new weights and moments."""
    learning_rate, weight_decay, a, b, c = coefficients
    if RULE is None:
        weights -= learning_rate * gradient
    else:
        # A rule ignores a moment that it does not keep, so the weights serve as a placeholder.
        m = tl.load(pointers + moment_stride, mask, 0) if MOMENTS > 0 else weights
        v = tl.load(pointers + 2 * moment_stride, mask, 0) if MOMENTS > 1 else weights
        decay = weight_decay if WEIGHT_DECAY else 0.0
        weights, m, v = RULE(weights, gradient, m, v, learning_rate, decay, a, b, c)
        if MOMENTS > 0:
            tl.store(pointers + moment_stride, m, mask)
        if MOMENTS > 1:
            tl.store(pointers + 2 * moment_stride, v, mask)
    tl.store(pointers, weights, mask)
