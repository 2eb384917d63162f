"""Trace an activation module's forward and backward pass, and return them as source code.

The source is the body of a program (`core/program.py`), which the fast engines compile. `make_fx`
records the two passes as one graph of PyTorch operators, and `transcriber.py` writes it out.
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from fts_bench.activations.trace.operations import decompositions
from fts_bench.activations.trace.parameter_slots import ParameterSlot, SampleLayer, Shape, per_unit
from fts_bench.activations.trace.transcriber import Transcriber


def traced_body(layer: SampleLayer, slots: list[ParameterSlot], shape: Shape) -> str:
    """Return source that computes what the layer does to an input of this shape.

    `slots` says where the module keeps each of the program's parameters. Raises `NotElementwise`
    if the layer cannot be written as a program.
    """
    if per_unit(slots):
        shape = (shape[0], layer.width)  # per-unit parameters fit only the layer's own width
    parameters = [slot.values(layer).requires_grad_(slot.learning != "fixed") for slot in slots]
    learning = tuple(slot.learning for slot in slots)
    if not slots:  # a program always takes at least one parameter
        parameters = [torch.zeros(())]
        learning = ("fixed",)

    # A vector of coefficients gives one parameter for each element. The whole vector is an input of
    # the graph too, so that the transcriber can see whether anything uses it directly.
    vector_names = list(dict.fromkeys(slot.name for slot in slots if slot.index is not None))
    vectors = [layer.tensors[name].detach().requires_grad_() for name in vector_names]

    def value_and_gradients(x: Tensor, *inputs: Tensor) -> list[Tensor]:
        traced_parameters = inputs[: len(parameters)]
        traced_vectors = dict(zip(vector_names, inputs[len(parameters) :], strict=True))
        value = _call_with(layer.module, x, slots, traced_parameters, traced_vectors)
        return [value, *_gradients(value, [x, *traced_parameters])]

    inputs = [torch.ones(shape, requires_grad=True), *parameters, *vectors]
    graph = make_fx(value_and_gradients, decompositions())(*inputs)
    return Transcriber(graph, inputs, learning, vector_names).body()


def _call_with(
    module: nn.Module,
    x: Tensor,
    slots: list[ParameterSlot],
    parameters: tuple[Tensor, ...],
    vectors: dict[str, Tensor],
) -> Tensor:
    """Call the module on `x`, with these tensors in place of its own."""
    replacements = dict(vectors)
    elements: dict[Tensor, list[Tensor]] = {vector: [] for vector in vectors.values()}
    for slot, parameter in zip(slots, parameters, strict=False):
        if slot.index is None:
            replacements[slot.name] = parameter
        else:
            elements[vectors[slot.name]].append(parameter)

    with _IndexIntoScalars(elements) if vectors else nullcontext():
        # The module may work in place, so it gets a copy of x.
        return torch.func.functional_call(module, replacements, (x.clone(),))


def _gradients(value: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """Return the gradient of `value.sum()` for each input, or zeros where there is none."""
    gradients: dict[Tensor, Tensor] = {}
    if value.requires_grad:
        learned = [tensor for tensor in inputs if tensor.requires_grad]
        upstream = torch.ones_like(value)
        results = torch.autograd.grad(value, learned, upstream, materialize_grads=True)
        gradients = dict(zip(learned, results, strict=True))
    return [gradients.get(tensor, torch.zeros_like(tensor)) for tensor in inputs]


class _IndexIntoScalars(TorchFunctionMode):
    """While active, `vector[i]` and `for c in vector` give separate scalar tensors.

    Each coefficient is then its own input of the graph, with its own gradient. Real indexing would
    scatter the gradients back into the vector, which an elementwise program cannot express.
    """

    def __init__(self, elements: dict[Tensor, list[Tensor]]) -> None:
        super().__init__()
        self.elements = elements  # the scalars that stand in for each vector's elements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in (Tensor.__getitem__, Tensor.unbind):
            return result
        scalars = self.elements.get(args[0])
        if not scalars:
            return result

        if func is Tensor.unbind:  # which is how a tensor is iterated over
            return tuple(scalars)
        index = args[1]
        if type(index) is int:
            return scalars[index]
        if isinstance(index, slice):  # the slice may be indexed in turn
            self.elements[result] = scalars[index]
        return result
