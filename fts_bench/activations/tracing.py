"""Turn a PyTorch activation into a `Program`, by tracing it together with its gradient."""

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch._dynamo
from torch import Tensor, fx, nn
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx

from fts_bench.activations import symbolic as s
from fts_bench.activations.modules import Formula, passes_gradient, trainable
from fts_bench.activations.rehearsal import SMALL, Shape, fresh_layers, rehearse, require_steady
from fts_bench.activations.state import GLOBAL_STATE, seeded, uncompiled
from fts_bench.core.activation import Activation
from fts_bench.core.program import NotElementwise, Program
from fts_bench.util.errors import summary

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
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
    "isnan": lambda x: x != x,
    "copy": lambda old, new: new,
    "where": s.where,
    "masked_fill": lambda x, mask, fill: s.where(mask, fill, x),
    "maximum": s.maximum,
    "minimum": s.minimum,
    "clamp": s.clamp,
    "relu": lambda x: s.maximum(x, 0.0),
    "abs": s.absolute,
    "floor": s.floor,
    "ceil": lambda x: -s.floor(-x),
    "sqrt": s.sqrt,
    "rsqrt": lambda x: 1.0 / s.sqrt(x),
    "exp": s.exp,
    "expm1": s.expm1,
    "log": s.log,
    "log1p": s.log1p,
    "sigmoid": s.sigmoid,
    "erf": s.erf,
    "erfc": lambda x: 1.0 - s.erf(x),
    "sin": s.sin,
    "cos": s.cos,
    "tan": lambda x: s.sin(x) / s.cos(x),
    "atan": s.atan,
    "asinh": s.asinh,
    "sinh": lambda x: (s.expm1(x) - s.expm1(-x)) * 0.5,
    "cosh": lambda x: (s.exp(x) + s.exp(-x)) * 0.5,
    "tanh": s.tanh,
}
_RESHAPES = {"view", "_unsafe_view", "expand", "unsqueeze", "squeeze"}
_COPIES = {"alias", "detach", "clone", "lift_fresh_copy", "_to_copy", *_RESHAPES}
_SHAPE_ONLY = {"full_like", "ones_like", "zeros_like", "new_full", "new_zeros", "new_ones"}
_CONSTANTS = {"full", "ones", "zeros", "scalar_tensor", *_SHAPE_ONLY}


def trace(activation: Activation, shapes: Sequence[Shape]) -> Program:
    """Raises `NotElementwise`, with the reason, for what the fast engines cannot run."""
    try:
        with (
            GLOBAL_STATE,
            seeded(0),
            uncompiled(),
            torch._dynamo.config.patch(error_on_nested_fx_trace=False),
            torch.enable_grad(),
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore"),
        ):
            return _trace(activation, list(shapes) or [SMALL] * 3)
    except NotElementwise:
        raise
    except Exception as error:
        raise NotElementwise(f"it cannot be traced ({summary(error)})") from error


def _trace(activation: Activation, shapes: list[Shape]) -> Program:
    layers = fresh_layers(activation, shapes)
    module, learned = layers[0], trainable(layers[0])
    if isinstance(module, Formula):
        program = Program(_body(module, module.tensors(), (3, 5)), activation.learning)
    else:
        require_steady(module, shapes[0])
        body = _body(module, learned, (3, 5))
        if body != _body(module, learned, (1024, 7)):  # more rows than an evaluation has
            raise NotElementwise("what it computes depends on the input's shape")
        if body != _body(module.eval(), learned, (3, 5)):
            raise NotElementwise("it differs between training and evaluation")
        module.train()
        program = Program(
            body,
            ("layer" if learned else "fixed",),
            tuple(p.item() for p in learned.values()) or (0.0,),
        )
    if not passes_gradient(module, shapes[0]):
        raise NotElementwise("it passes no gradient")
    rehearse(program, program.starts(activation)[0], layers, shapes)
    return program


@cache
def _decompositions() -> dict[Any, Any]:
    also = ("elu", "gelu", "leaky_relu", "hardtanh", "_prelu_kernel", "_prelu_kernel_backward")
    table = dict(core_aten_decompositions()) | get_decompositions(
        [getattr(torch.ops.aten, name) for name in also]
    )
    return {op: rule for op, rule in table.items() if _op_name(op) not in {*_ELEMENTWISE, *_COPIES}}


def _op_name(op: Any) -> str:
    # A trace names each result anew, so an in-place op reads like its plain twin.
    return str(getattr(op, "__name__", op)).partition(".")[0].removesuffix("_")


def _body(module: nn.Module, parameter: dict[str, Tensor], shape: tuple[int, int]) -> str:
    t = next(iter(parameter.values()), torch.zeros(()))

    def with_gradients(x: Tensor, t: Tensor) -> tuple[Tensor, ...]:
        value = torch.func.functional_call(module, dict.fromkeys(parameter, t), (x.clone(),))
        if not value.requires_grad:
            return value, torch.zeros_like(x), torch.zeros_like(t)
        inputs = (x, t) if t.requires_grad else (x,)
        slopes = torch.autograd.grad(value, inputs, torch.ones_like(value), materialize_grads=True)
        return (value, *slopes, torch.zeros_like(t))[:3]

    inputs = torch.ones(shape, requires_grad=True), t.detach().requires_grad_(t.requires_grad)
    graph = make_fx(with_gradients, _decompositions())(*inputs)
    return _Transcriber(graph, shape).body(*inputs)


class _Transcriber:
    """Reads a traced graph backwards from its results, writing one line per operation."""

    def __init__(self, graph: fx.GraphModule, shape: tuple[int, int]) -> None:
        self.graph, self.shape = graph, shape
        self.listing = s.Listing()
        inputs = graph.graph.find_nodes(op="placeholder")
        self.known: dict[fx.Node, s.Operand] = {
            node: s.Value(self.listing, name) for node, name in zip(inputs, "xt", strict=True)
        }
        self.tensors: dict[fx.Node, Any] = {}
        self.summing = False

    def body(self, *inputs: Tensor) -> str:
        interpreter = fx.Interpreter(self.graph, garbage_collect_values=False)
        interpreter.run(*(tensor.detach() for tensor in inputs))
        self.tensors = interpreter.env
        results = []
        outputs: Any = self.graph.graph.output_node().args[0]
        for name, node in zip(("value", "slope", "t_slope"), outputs, strict=True):
            # t's gradient is a sum over elements, which the engines take themselves.
            self.summing = name == "t_slope"
            result = s.as_number(self.read(node))
            if not isinstance(result, s.Value):
                result = s.Value(self.listing, "zero") + result
            results.append(f"{name} = {result.name}")
        for node in self.graph.graph.nodes:
            # Reading backwards would miss a write to a parameter, a buffer or part of the input.
            if _writes(node) and (node not in self.known or self.tensors[node].shape != self.shape):
                raise NotElementwise("it changes its own state, or part of a tensor, in place")
        return "\n".join(self.listing.lines() + results)

    def read(self, node: Any) -> s.Operand:
        if not isinstance(node, fx.Node):
            return node
        if node not in self.known:
            self.known[node] = self._transcribe(node)
        return self.known[node]

    def _transcribe(self, node: fx.Node) -> s.Operand:
        name, tensor = _op_name(node.target), self.tensors[node]
        if node.op == "get_attr" or name in _CONSTANTS:
            if node.op == "get_attr" and (tensor.numel() != 1 or tensor.requires_grad):
                raise NotElementwise("it holds a tensor of values")
            return tensor.flatten()[0].item()
        if name == "sum" and self.summing:
            return self.read(node.args[0])
        if name not in _ELEMENTWISE and name not in _COPIES:
            manner = " in place" * _writes(node)
            raise NotElementwise(f"it uses {name}{manner}, which the fast engines do not have")
        if tensor.numel() != 1 and tensor.shape != self.shape:
            raise NotElementwise("it changes the input's shape")
        if tensor.is_floating_point() and tensor.dtype != torch.float32 and tensor.numel() != 1:
            raise NotElementwise(f"it computes in {tensor.dtype}")
        if name == "_to_copy" and tensor.dtype not in (torch.float32, torch.float64, torch.bool):
            raise NotElementwise(f"it rounds to {tensor.dtype}")
        operands = [self.read(argument) for argument in node.args]
        if name in _COPIES:
            return s.truth(operands[0]) if tensor.dtype == torch.bool else s.as_number(operands[0])
        options = {key: self.read(value) for key, value in node.kwargs.items()}
        return _ELEMENTWISE[name](*operands, **options)


def _writes(node: fx.Node) -> bool:
    return getattr(getattr(node.target, "_schema", None), "is_mutable", False)
