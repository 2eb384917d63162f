"""`Formula`, the PyTorch module that evaluates a formula such as `x*sigmoid(beta*x)`.

It walks the syntax tree that `syntax.py` has checked, and calls PyTorch for each node.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fts_bench.activations.formula import syntax
from fts_bench.activations.fts.definition import plain_fts
from fts_bench.core.activation import Activation
from fts_bench.core.program import parameter_names
from fts_bench.util.errors import InputError

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# The Taylor series of sin(a)/a in powers of a², with enough terms for fp64 while |a| < 0.5.
_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]


def _sinc(x: Tensor) -> Tensor:
    """Return sin(πx)/(πx). `torch.sinc` is the same, but its slope is inaccurate near 0."""
    angle = math.pi * x
    is_small = angle.abs() < 0.5
    # Each branch gets only inputs that suit it, since an unused one can still give NaN gradients.
    small = torch.where(is_small, angle, 0.0)
    large = torch.where(is_small, 1.0, angle)
    square = small * small
    series = torch.zeros_like(square)
    for coefficient in reversed(_SINC_SERIES):
        series = series * square + coefficient
    return torch.where(is_small, series, torch.sin(large) / large)


# The functions that are not simply PyTorch's function of the same name.
_SPECIAL_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "fts": plain_fts,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "leaky_relu": lambda x, slope: torch.where(x > 0, x, slope * x),  # the slope is a tensor
    "max": torch.maximum,
    "min": torch.minimum,
    "normcdf": torch.special.ndtr,
    "sinc": _sinc,
}


def _find_function(name: str) -> Callable[..., Tensor]:
    if name in _SPECIAL_FUNCTIONS:
        return _SPECIAL_FUNCTIONS[name]
    return getattr(torch if hasattr(torch, name) else functional, name)


_FUNCTIONS = {name: _find_function(name) for name in syntax.FUNCTIONS}


class Formula(nn.Module):
    """One layer of an activation that is defined by a formula.

    Learned parameters are `nn.Parameter`s, and fixed ones are buffers. Each is a scalar, unless it
    is learned for each unit (`learn_each`), in which case it has `width` values.
    """

    def __init__(self, activation: Activation, width: int | None = None) -> None:
        super().__init__()
        self.family = activation.family  # its name in error messages
        self.tree = syntax.parse(activation.definition)
        self.names = syntax.parameters(activation.definition)
        # Tensors are registered as t, t1, ..., since the user's names, such as `train`, could clash
        # with attributes of nn.Module. A formula without parameters still has an unused t.
        self.attributes = parameter_names(len(activation.learning))

        for attribute, learning, start in zip(
            self.attributes, activation.learning, activation.starts, strict=True
        ):
            if learning == "fixed":
                self.register_buffer(attribute, torch.full([], start))
            elif learning == "layer":
                self.register_parameter(attribute, nn.Parameter(torch.full([], start)))
            elif width is not None:
                self.register_parameter(attribute, nn.Parameter(torch.full([width], start)))
            else:
                raise InputError(
                    f"{self.family} needs its layer's width, for learn_each. In your network, pass "
                    "the number of units or channels to the factory, as in activation(64)."
                )

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensor of each parameter, fixed or learned, in order and by attribute name."""
        return {attribute: getattr(self, attribute) for attribute in self.attributes}

    def forward(self, x: Tensor) -> Tensor:
        parameters = {}
        for name, tensor in zip(self.names, self.tensors().values(), strict=False):
            is_per_unit = tensor.dim() == 1
            parameters[name] = self._align_with_units(tensor, x) if is_per_unit else tensor
        return _evaluate(self.tree, x, parameters).to(x.dtype)

    def _align_with_units(self, values: Tensor, x: Tensor) -> Tensor:
        """Reshape per-unit values to broadcast along the units of `x`: axis 1 or the last axis."""
        width = len(values)
        fits_axis_1 = x.dim() > 2 and x.shape[1] == width
        fits_last_axis = x.shape[-1] == width
        if not fits_axis_1 and not fits_last_axis:
            raise InputError(
                f"{self.family} was made for a width of {width}, and is given shape "
                f"{list(x.shape)}. learn_each needs a layer of its own for each width: pass the "
                "factory the size of axis 1 for channels, or else of the last axis."
            )
        # Three axes may be [batch, channel, time] or [batch, time, feature]. With more, assume
        # PyTorch's channels-first layout.
        if fits_axis_1 and fits_last_axis and x.dim() == 3 and width > 1:
            raise InputError(
                f"{self.family} is given shape {list(x.shape)}, so learn_each cannot tell which "
                f"axis has the {width} units. Call act(x.flatten(0, 1)).view_as(x) if it is the "
                "last, or act(x[..., None])[..., 0] if it is axis 1."
            )
        if fits_axis_1:
            trailing_axes = [1] * (x.dim() - 2)
            return values.view(width, *trailing_axes)
        return values


def _evaluate(node: ast.expr, x: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """Return the value of a subtree. A comparison gives a boolean tensor."""

    def number(child: ast.expr) -> Tensor:
        """Evaluate a child for use in arithmetic, where a comparison counts as 0 or 1."""
        value = _evaluate(child, x, parameters)
        return value.to(x.dtype) if value.dtype == torch.bool else value

    match node:
        case ast.Constant(value=int() | float() as constant):
            return x.new_full((), float(constant))
        case ast.Name(id="x"):
            return x
        case ast.Name(id=name) if name in parameters:
            return parameters[name]
        case ast.Name(id=name):
            return x.new_full((), syntax.CONSTANTS[name])
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](number(node.operand))
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int() | float() as exponent)):
            return number(node.left) ** float(exponent)  # much faster than a tensor exponent
        case ast.BinOp():
            return _OPERATORS[type(node.op)](number(node.left), number(node.right))
        case ast.Compare(ops=[comparison], comparators=[right]):
            return _OPERATORS[type(comparison)](number(node.left), number(right))
        case (
            ast.Call(func=ast.Name(id="where"), args=[condition, if_true, if_false])
            | ast.IfExp(test=condition, body=if_true, orelse=if_false)
        ):
            mask = _evaluate(condition, x, parameters).bool()
            return torch.where(mask, number(if_true), number(if_false))
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](*[number(argument) for argument in node.args])
    raise AssertionError("syntax.parse allows no other kind of node")
