"""An `Activation` as a PyTorch module."""

import ast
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
_FUNCTIONS: dict[str, Any] = {
    name: getattr(torch, name, None) or getattr(functional, name, None) for name in syntax.FUNCTIONS
} | {
    "fts": plain_fts,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "leaky_relu": lambda x, slope: torch.where(x > 0, x, slope * x),
    "max": torch.maximum,
    "min": torch.minimum,
    "normcdf": torch.special.ndtr,
}


def _evaluate(node: ast.expr, x: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    def number(node: ast.expr) -> Tensor:
        value = _evaluate(node, x, parameters)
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
            return number(node.left) ** float(exponent)  # far quicker than a tensor exponent
        case ast.BinOp():
            return _OPERATORS[type(node.op)](number(node.left), number(node.right))
        case ast.Compare(ops=[op], comparators=[right]):
            return _OPERATORS[type(op)](number(node.left), number(right))
        case ast.Call(func=ast.Name(id="where"), args=[test, yes, no]) | ast.IfExp(test, yes, no):
            return torch.where(_evaluate(test, x, parameters).bool(), number(yes), number(no))
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](*map(number, node.args))
    raise AssertionError("syntax.parse lets nothing else through")


class Formula(nn.Module):
    def __init__(self, activation: Activation, width: int | None = None) -> None:
        super().__init__()
        self.family, self.tree = activation.family, syntax.parse(activation.definition)
        self.names = syntax.parameters(activation.definition)
        if "unit" in activation.learning and width is None:
            raise InputError(
                f"{self.family} needs its layer's width, for learn_each. In your network, pass the "
                "number of units or channels to the factory, as in activation(64)."
            )
        # Not the user's names, which could be those of a module's own attributes.
        self.attributes = [f"t{place or ''}" for place in range(len(activation.learning))]
        settings = zip(self.attributes, activation.learning, activation.starts, strict=True)
        for attribute, learning, start in settings:
            tensor = torch.full([width or 0] if learning == "unit" else [], start)
            if learning == "fixed":
                self.register_buffer(attribute, tensor)
            else:
                self.register_parameter(attribute, nn.Parameter(tensor))

    def tensors(self) -> dict[str, Tensor]:
        """Its parameters by their attributes' names, in the order of `Activation.learning`."""
        return {attribute: getattr(self, attribute) for attribute in self.attributes}

    def forward(self, x: Tensor) -> Tensor:
        parameters = {
            name: self._along_units(tensor, x) if tensor.dim() == 1 else tensor
            for name, tensor in zip(self.names, self.tensors().values(), strict=False)
        }
        return _evaluate(self.tree, x, parameters).to(x.dtype)

    def _along_units(self, values: Tensor, x: Tensor) -> Tensor:
        width = len(values)
        first, last = x.dim() > 2 and x.shape[1] == width, x.shape[-1] == width
        if not (first or last):
            raise InputError(
                f"{self.family} was made for a width of {width}, and is given shape "
                f"{list(x.shape)}. learn_each needs a layer of its own for each width: pass the "
                "factory the size of axis 1 for channels, or else of the last axis."
            )
        if first and last and x.dim() == 3 and width > 1:
            raise InputError(
                f"{self.family} is given shape {list(x.shape)}, so learn_each cannot tell which "
                f"axis has the {width} units. Call act(x.flatten(0, 1)).view_as(x) if it is the "
                "last, or act(x[..., None])[..., 0] if it is axis 1."
            )
        return values.view(width, *[1] * (x.dim() - 2)) if first else values
