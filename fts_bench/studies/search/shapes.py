"""What can be told about a formula without training, from its values and slopes on a grid."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from fts_bench.activations.formula import syntax
from fts_bench.activations.modules import make_ungated_module, value_and_slope
from fts_bench.core.activation import Activation
from fts_bench.util.digests import digest

# Symmetric, with 0 itself, and with a step that lands on no other round number.
_INPUTS = torch.arange(-128, 129, dtype=torch.float64) * math.pi / 50
# Two formulas may also differ only near 0, or only far from it, as a ReLU clipped at 20 does.
_EXTREMES = torch.logspace(-3, 2, 21, dtype=torch.float64)
_FURTHER_INPUTS = torch.cat([-_EXTREMES.flip(0), _EXTREMES])
_NORMAL_WEIGHTS = torch.softmax(-(_INPUTS**2) / 2, dim=0).numpy()
_SIGNIFICANT_BITS = 20


@dataclass(frozen=True)
class Shape:
    """A formula's values and slopes for inputs from -8 to 8."""

    values: np.ndarray
    slopes: np.ndarray
    further_values: np.ndarray  # for tiny and for huge inputs; these may overflow

    @classmethod
    def of(cls, activation: Activation) -> "Shape":
        inputs = torch.cat([_INPUTS, _FURTHER_INPUTS])
        module = make_ungated_module(activation, len(inputs)).double()
        values, slopes = (row[0].detach().numpy() for row in value_and_slope(module, inputs[None]))
        usual = len(_INPUTS)
        if np.isnan(slopes[usual // 2]):  # at exactly 0, as for sqrt(abs(x)), which seldom matters
            slopes[usual // 2] = 0
        return cls(values[:usual], slopes[:usual], values[usual:])

    @property
    def fault(self) -> str:
        """Why a network could not train with it, or "" if nothing shows."""
        if not np.isfinite(self.values).all() or not np.isfinite(self.slopes).all():
            return "not finite"
        if np.ptp(self.values) < 1e-9:
            return "constant"
        if not self.slopes.any():
            return "no gradient"
        return ""

    @property
    def fingerprint(self) -> str:
        """Equal for formulas that compute the same function, but for rounding."""
        numbers = np.nan_to_num(np.concatenate([self.values, self.further_values]))
        numbers = np.clip(numbers, -1e30, 1e30)
        mantissas, exponents = np.frexp(np.round(numbers, 9))
        rounded = np.ldexp(np.round(mantissas * 2**_SIGNIFICANT_BITS), exponents)
        return digest((rounded + 0.0).tobytes())  # adding 0.0 turns -0.0 into 0.0

    @property
    def mirror_images(self) -> list["Shape"]:
        """The shapes of -f(x), f(-x) and -f(-x), which train alike from symmetric weights."""
        reflected = Shape(self.values[::-1], -self.slopes[::-1], self.further_values[::-1])
        return [self._negated(), reflected, reflected._negated()]

    def _negated(self) -> "Shape":
        return Shape(-self.values, -self.slopes, -self.further_values)

    @property
    def gain(self) -> float:
        """How much a layer scales small changes of normal inputs: the root mean square slope."""
        return math.sqrt(float(_NORMAL_WEIGHTS @ self.slopes**2))


def scaled(activation: Activation, factor: float) -> Activation:
    """Return the formula times a factor, as a formula of its own with the same parameter values."""
    formula = f"{factor:g}*({activation.definition})"
    names = syntax.parameters(formula)  # a catalogue entry's are called by their symbols
    parameters = tuple(
        replace(parameter, name=name)
        for parameter, name in zip(activation.parameters, names, strict=True)
    )
    return Activation(formula, formula, parameters, source=formula)
