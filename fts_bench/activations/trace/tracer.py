"""Trace a PyTorch activation together with its gradient."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from fts_bench.activations.trace.operations import decompositions
from fts_bench.activations.trace.parameter_slots import ParameterSlot, SampleLayer, Shape, per_unit
from fts_bench.activations.trace.transcriber import Transcriber


def traced_body(layer: SampleLayer, slots: list[ParameterSlot], shape: Shape) -> str:
    """The lines of a `Program` that computes what the layer does on an input of this shape."""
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
