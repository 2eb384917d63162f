"""Turn a PyTorch activation into a `Program`, by tracing it together with its gradient."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch._dynamo
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from fts_bench.activations.modules import Formula, passes_gradient
from fts_bench.activations.operations import decompositions
from fts_bench.activations.rehearsal import SMALL, fresh_layers, rehearse, require_steady
from fts_bench.activations.slots import Layer, Shape, Slot, per_unit, slots_of, starts_of
from fts_bench.activations.state import GLOBAL_STATE, seeded, uncompiled
from fts_bench.activations.transcriber import Transcriber
from fts_bench.core.activation import Activation
from fts_bench.core.program import NotElementwise, Program
from fts_bench.util.errors import InputError, summary

_FEW, _MANY = (3, 5), (1024, 7)  # more rows than an evaluation has


class Unlearnable(InputError):
    """Unlike other errors in a trace, it would hold on the reference engine too."""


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
    except (NotElementwise, Unlearnable):
        raise
    except Exception as error:
        raise NotElementwise(f"it cannot be traced ({summary(error)})") from error


def _trace(activation: Activation, shapes: list[Shape]) -> Program:
    layers, drawn = fresh_layers(activation, shapes)
    first, slots = layers[0], slots_of(activation, layers)
    if isinstance(first.module, Formula):
        program = Program(_body(first, slots, _FEW), activation.learning)
        _require_moving(activation, program)
    else:
        starts, vary = starts_of(slots, layers)
        # Layers that fit inputs of different widths cannot be compared, so each is traced.
        kinds = {layer.width: layer for layer in layers}.values() if per_unit(slots) else [first]
        body, *others = (_steady_body(layer, slots) for layer in kinds)
        if any(other != body for other in others):
            raise NotElementwise("it differs from one layer or seed to the next")
        learning = tuple(slot.learning for slot in slots)
        program = Program(body, learning or ("fixed",), starts or (0.0,), drawn or vary)
    if not passes_gradient(first.module, first.shape):
        raise NotElementwise("it passes no gradient")
    rehearse(program, slots, layers)
    return program


def _require_moving(formula: Activation, program: Program) -> None:
    lines = dict(line.split(" = ", 1) for line in program.body.splitlines())
    for place in program.learned:
        if lines.get(lines[f"{program.names[place]}_slope"]) == "zero + 0.0":
            raise Unlearnable(
                f"No gradient reaches {formula.parameters[place].name} in {formula.definition}, so "
                "it would never learn: comparisons, floor and sign pass none. Give it a fixed "
                "value, or use a smooth step such as sigmoid."
            )


def _steady_body(layer: Layer, slots: list[Slot]) -> str:
    require_steady(layer.module, layer.shape)
    body = _body(layer, slots, _FEW)
    if body != _body(layer, slots, _MANY):
        raise NotElementwise("what it computes depends on the input's shape")
    layer.module.eval()
    if body != _body(layer, slots, _FEW):
        raise NotElementwise("it differs between training and evaluation")
    layer.module.train()
    return body


def _body(layer: Layer, slots: list[Slot], shape: Shape) -> str:
    shape = (shape[0], layer.width) if per_unit(slots) else shape
    vectors = list(dict.fromkeys(slot.name for slot in slots if slot.index is not None))
    # A program always has a `t`.
    parameters = [slot.values(layer).requires_grad_(slot.learning != "fixed") for slot in slots]
    parameters = parameters or [torch.zeros(())]

    def with_gradients(x: Tensor, *given: Tensor) -> list[Tensor]:
        leaves, wholes = [x, *given[: len(parameters)]], given[len(parameters) :]
        tensors = {slot.name: leaf for slot, leaf in zip(slots, leaves[1:], strict=False)}
        tensors |= dict(zip(vectors, wholes, strict=True))
        coefficients = _Coefficients()
        for slot, leaf in zip(slots, leaves[1:], strict=False):
            if slot.index is not None:
                coefficients.held.setdefault(tensors[slot.name], []).append(leaf)
        with coefficients if vectors else nullcontext():
            value = torch.func.functional_call(layer.module, tensors, (x.clone(),))
        slopes: dict[Tensor, Tensor] = {}
        if value.requires_grad:
            moving = [leaf for leaf in leaves if leaf.requires_grad]
            incoming = torch.ones_like(value)
            found = torch.autograd.grad(value, moving, incoming, materialize_grads=True)
            slopes = dict(zip(moving, found, strict=True))
        return [value, *(slopes.get(leaf, torch.zeros_like(leaf)) for leaf in leaves)]

    wholes = [layer.tensors[name].detach().requires_grad_() for name in vectors]
    inputs = [torch.ones(shape, requires_grad=True), *parameters, *wholes]
    graph = make_fx(with_gradients, decompositions())(*inputs)
    learning = tuple(slot.learning for slot in slots) or ("fixed",)
    return Transcriber(graph, inputs, learning, vectors).body()


class _Coefficients(TorchFunctionMode):
    """Answers an index into a vector of coefficients with a scalar that has its own gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.held: dict[Tensor, list[Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (Tensor.__getitem__, Tensor.unbind) and (held := self.held.get(args[0])):
            if func is Tensor.unbind:
                return tuple(held)
            if type(args[1]) is int:
                return held[args[1]]
            if isinstance(args[1], slice):
                self.held[result] = held[args[1]]
        return result
