"""Turn a PyTorch activation into a `Program`, by tracing it together with its gradient."""

import operator
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx

from fts_bench.activations import symbolic as s
from fts_bench.activations.activation import Activation
from fts_bench.activations.modules import Formula, make_module, value_and_slope
from fts_bench.activations.program import PRIMITIVES, NotElementwise, Program
from fts_bench.activations.state import GLOBAL_STATE, keeps_python_state, python_chance
from fts_bench.errors import summary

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
    "sinh": lambda x: (s.expm1(x) - s.expm1(-x)) * 0.5,
    "cosh": lambda x: (s.exp(x) + s.exp(-x)) * 0.5,
    "tanh": s.tanh,
}
_RESHAPES = {"view", "_unsafe_view", "expand", "unsqueeze", "squeeze"}
_COPIES = {"alias", "detach", "clone", "lift_fresh_copy", "_to_copy", *_RESHAPES}
_SHAPE_ONLY = {"full_like", "ones_like", "zeros_like", "new_full", "new_zeros", "new_ones"}
_CONSTANTS = {"full", "ones", "zeros", "scalar_tensor", *_SHAPE_ONLY}


def trace(activation: Activation, shapes: Iterable[tuple[int, int]]) -> Program:
    """Raises `NotElementwise`, with the reason, for what the fast engines cannot run."""
    try:
        with (
            GLOBAL_STATE,
            torch.random.fork_rng(devices=[]),
            python_chance(0),
            torch.enable_grad(),
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore"),
        ):
            return _trace(activation, shapes)
    except NotElementwise:
        raise
    except Exception as error:
        raise NotElementwise(f"it cannot be traced ({summary(error)})") from error


def _trace(activation: Activation, shapes: Iterable[tuple[int, int]]) -> Program:
    module = make_module(activation)
    learned: dict[str, Tensor]
    learned = {name: p for name, p in module.named_parameters() if p.requires_grad}
    if sum(p.numel() for p in learned.values()) > 1:
        raise NotElementwise("it has more than one trainable value")
    if isinstance(module, Formula):
        program = Program(_body(module, {"t": module.t}, (3, 5)), bool(learned))
    else:
        body = _body(module.train(), learned, (3, 5))
        if keeps_python_state(module, lambda: module(torch.ones(3, 5))):
            raise NotElementwise("it keeps state between calls, or draws random numbers")
        if body != _body(module.eval(), learned, (4, 7)):
            raise NotElementwise("it depends on the input's shape, the training mode or chance")
        starts = [p.item() for p in learned.values()]
        if starts != [p.item() for p in make_module(activation).parameters() if p.requires_grad]:
            raise NotElementwise("its parameter starts at a random value")
        program = Program(body, bool(learned), *starts)
    for shape in [(16, 16), *shapes]:
        _verify(program, module.train(), program.start(activation), shape)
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
            writes = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
            if writes and (node not in self.known or self.tensors[node].shape != self.shape):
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
            raise NotElementwise(f"it uses {name}, which the fast engines do not have")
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


def _verify(program: Program, module: nn.Module, t: float, shape: tuple[int, int]) -> None:
    """Catch what a trace cannot see: a detour through NumPy, a branch on the layer's width, or a
    backward pass that is not a plain product, as with clipping."""
    x = torch.linspace(-9.03, 9.01, shape[0] * shape[1]).reshape(shape)
    # Powers of two from 2⁻²⁰ to 2¹⁰, of both signs, so that dividing by them is exact.
    place = torch.arange(x.numel()).reshape(shape)
    incoming = 2.0 ** (place % 31 - 20) * (1 - place % 2 * 2)
    names = {name: getattr(torch, name) for name in PRIMITIVES}
    names |= {"x": x, "t": torch.full_like(x, t), "zero": torch.zeros_like(x)}
    exec(program.body, names)  # our own lines: operators, primitives and numbers
    value, passed = value_and_slope(module, x, incoming)
    for name, expected in (("value", value), ("slope", passed / incoming)):
        if not torch.allclose(names[name], expected, rtol=1e-3, atol=1e-4, equal_nan=True):
            raise NotElementwise(f"its trace does not give the same {name} as PyTorch")
