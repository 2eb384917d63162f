"""The update rules, written once for Numba's vectors, Triton's blocks and PyTorch's tensors.

Each takes a weight, its gradient, two running moments and the step's coefficients, and gives the
new weight and moments. They follow `torch.optim`, against which the tests hold them.
"""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from fts_bench.core.recipe import BETA1, Recipe
from fts_bench.core.run import RunSpec

# Each engine has its own of these, and `rules_for` puts them in.
abs: Any = None
sqrt: Any = None
where: Any = None


def _above(x: Any, least: Any) -> Any:
    """What decays for ever, as for a blank pixel, would end as a denormal, which is slow."""
    return where(abs(x) < least, 0.0, x)


# fmt: off
def sgd(w: Any, g: Any, m: Any, v: Any, rate: Any, decay: Any, a: Any, b: Any, c: Any) -> Any:
    return w - rate * _above(g + decay * w, 1e-17), m, v


def momentum(w: Any, g: Any, m: Any, v: Any, rate: Any, decay: Any, a: Any, b: Any, c: Any) -> Any:
    """Polyak's heavy ball (1964), where `a` is the momentum."""
    m = _above(a * m + g + decay * w, 1e-17)
    return w - rate * m, m, v


def adam(w: Any, g: Any, m: Any, v: Any, rate: Any, decay: Any, a: Any, b: Any, c: Any) -> Any:
    """Kingma and Ba (2015). `a` and `b` are 1 - β₁ and 1 - β₂, and `c` unbiases √v."""
    g = _above(g + decay * w, 1e-17)
    m = _above(m + a * (g - m), 1e-30)
    v = _above(v + b * (g * g - v), 1e-30)
    return w - rate * m / (c * sqrt(v) + 1e-8), m, v


def adamw(w: Any, g: Any, m: Any, v: Any, rate: Any, decay: Any, a: Any, b: Any, c: Any) -> Any:
    """Loshchilov and Hutter (2019): the decay shrinks the weight itself."""
    return adam(w - rate * _above(decay * w, 1e-17), g, m, v, rate, 0.0, a, b, c)
# fmt: on


class UpdateRule(NamedTuple):
    name: str
    moments: int  # that it keeps for each weight


COEFFICIENTS = 5  # from `rate` to `c`


def rule_of(recipe: Recipe) -> UpdateRule:
    if recipe.optimizer != "sgd":
        return UpdateRule(recipe.optimizer, 2)
    return UpdateRule("momentum", 1) if recipe.momentum else UpdateRule("sgd", 0)


def only_adds(recipe: Recipe) -> bool:
    """Whether a step only adds a multiple of the gradient, which a product can do by itself."""
    return rule_of(recipe).name == "sgd" and not recipe.weight_decay


def coefficients(run: RunSpec, first_step: int, steps: int) -> np.ndarray:
    """As [step, coefficient], with the rate as a multiple of the run's own."""
    recipe, total, numbers = run.recipe, run.steps, range(first_step, first_step + steps)
    table = np.zeros((steps, COEFFICIENTS))
    table[:, 0] = [recipe.lr_factor(step, total) for step in numbers]
    table[:, 1:3] = recipe.weight_decay, recipe.momentum
    if rule_of(recipe).moments == 2:
        table[:, 2:4] = 1 - BETA1, 1 - recipe.beta2
        # Python's own power: NumPy's last bit may depend on where in a slice a step falls.
        unbiased = np.array([1 - BETA1 ** (step + 1) for step in numbers])
        table[:, 4] = [(1 - recipe.beta2 ** (step + 1)) ** -0.5 for step in numbers]
        table[:, 0] /= unbiased  # which unbiases m
        if recipe.optimizer == "adamw":
            table[:, 1] *= unbiased  # and must not reach the decay
    return table


def rules_for(primitives: Mapping[str, Any], compiler: Callable[[Any], Any]) -> dict[str, Any]:
    """The rules by name, compiled among an engine's own primitives."""
    names = {"__name__": __name__, **primitives}
    for function in (_above, sgd, momentum, adam, adamw):
        names[function.__name__] = compiler(FunctionType(function.__code__, names))
    return names
