"""The optimizers' update rules, each written once for Numba, Triton and PyTorch.

A rule is plain arithmetic, so it works on a Numba vector, a Triton block or a tensor alike. All
rules have one signature, and ignore the arguments that they do not need:

    rule(weight, gradient, m, v, lr, decay, a, b, c) -> (weight, m, v)

`m` and `v` are the optimizer's running averages for that weight, its "moments". The last five are
the step's coefficients, which `coefficients` computes. The tests compare each rule with
`torch.optim`, and `core/optimizers.py` says which optimizer uses which rule.
"""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from fts_bench.core.optimizers import ADAM_BETA1
from fts_bench.core.recipe import Recipe
from fts_bench.core.run import RunSpec

COEFFICIENTS = 5  # lr, decay, a, b and c
_LR, _DECAY, _A, _B, _C = range(COEFFICIENTS)

# Placeholders. `rules_for` replaces them with Numba's, Triton's or PyTorch's own functions.
abs: Any = None
sqrt: Any = None
where: Any = None


def _flush_to_zero(x: Any, threshold: Any) -> Any:
    """A value that only decays, as for a blank pixel, would become a denormal, which is slow."""
    return where(abs(x) < threshold, 0.0, x)


def sgd(
    weight: Any, gradient: Any, m: Any, v: Any, lr: Any, decay: Any, a: Any, b: Any, c: Any
) -> Any:
    """Plain SGD, which has no moments."""
    return weight - lr * _flush_to_zero(gradient + decay * weight, 1e-17), m, v


def momentum(
    weight: Any, gradient: Any, m: Any, v: Any, lr: Any, decay: Any, a: Any, b: Any, c: Any
) -> Any:
    """SGD with heavy-ball momentum (Polyak, 1964). `a` is the momentum."""
    m = _flush_to_zero(a * m + gradient + decay * weight, 1e-17)
    return weight - lr * m, m, v


def adam(
    weight: Any, gradient: Any, m: Any, v: Any, lr: Any, decay: Any, a: Any, b: Any, c: Any
) -> Any:
    """Adam (Kingma and Ba, 2015). `a` is 1 - β₁, and `b` is 1 - β₂.

    `c` is the bias correction of √v. That of `m` is already part of `lr`.
    """
    gradient = _flush_to_zero(gradient + decay * weight, 1e-17)
    m = _flush_to_zero(m + a * (gradient - m), 1e-30)
    v = _flush_to_zero(v + b * (gradient * gradient - v), 1e-30)
    return weight - lr * m / (c * sqrt(v) + 1e-8), m, v


def adamw(
    weight: Any, gradient: Any, m: Any, v: Any, lr: Any, decay: Any, a: Any, b: Any, c: Any
) -> Any:
    """AdamW (Loshchilov and Hutter, 2019): shrink the weight, then take Adam's step."""
    shrunk = weight - lr * _flush_to_zero(decay * weight, 1e-17)
    return adam(shrunk, gradient, m, v, lr, 0.0, a, b, c)


_MOMENTS_BY_RULE = {"sgd": 0, "momentum": 1, "adam": 2, "adamw": 2}


class UpdateRule(NamedTuple):
    name: str  # of its function in this module
    moments: int  # how many running averages it keeps for each weight


def rule_of(recipe: Recipe) -> UpdateRule:
    """Return the rule for a recipe's optimizer, which must have a `fused_rule`."""
    name = recipe.optimizer_spec.fused_rule
    if name is None:
        raise ValueError(f"{recipe.optimizer_name} has no fused update rule")
    if name == "sgd" and recipe.momentum:
        name = "momentum"
    return UpdateRule(name, _MOMENTS_BY_RULE[name])


def only_adds(recipe: Recipe) -> bool:
    """Whether a step only adds a multiple of the gradient to the weights.

    The matrix product that computes the gradient can then add straight into the weights.
    """
    return rule_of(recipe).name == "sgd" and not recipe.weight_decay


def coefficients(run: RunSpec, first_step: int, steps: int) -> np.ndarray:
    """Return lr, decay, a, b and c for consecutive steps, as [step, coefficient].

    `lr` is a factor, which the caller multiplies by the run's learning rate. Runs that differ only
    in their learning rates can therefore share the table.
    """
    recipe, total_steps = run.recipe, run.steps
    rule = rule_of(recipe).name
    step_numbers = range(first_step, first_step + steps)
    table = np.zeros((steps, COEFFICIENTS))
    table[:, _LR] = [recipe.lr_factor(step, total_steps) for step in step_numbers]
    table[:, _DECAY] = recipe.weight_decay
    if rule == "momentum":
        table[:, _A] = recipe.momentum
    if rule in ("adam", "adamw"):
        table[:, _A] = 1 - ADAM_BETA1
        table[:, _B] = 1 - recipe.beta2
        # Python's `**`, because the last bit of NumPy's may depend on a value's place in the array.
        table[:, _C] = [(1 - recipe.beta2 ** (step + 1)) ** -0.5 for step in step_numbers]
        m_bias = np.array([1 - ADAM_BETA1 ** (step + 1) for step in step_numbers])
        table[:, _LR] /= m_bias
        if rule == "adamw":
            table[:, _DECAY] *= m_bias  # it shrinks by lr * decay, which needs no bias correction
    return table


def rules_for(primitives: Mapping[str, Any], compiler: Callable[[Any], Any]) -> dict[str, Any]:
    """Compile a copy of each rule with `compiler`, and return a namespace that has them by name.

    `primitives` become the copies' globals, and must supply `abs`, `sqrt` and `where`.
    """
    namespace = {"__name__": __name__, **primitives}
    for name in (_flush_to_zero.__name__, *_MOMENTS_BY_RULE):
        namespace[name] = compiler(FunctionType(globals()[name].__code__, namespace))
    return namespace
