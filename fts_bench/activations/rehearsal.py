"""Hold a traced program against the user's own modules, in real steps, before trusting it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fts_bench.activations.draws import Draws
from fts_bench.activations.factories import has_gradient_hooks
from fts_bench.activations.modules import make_module, trainable
from fts_bench.activations.recording import Recording, contents, memory_of
from fts_bench.activations.slots import Layer, Shape, Slot, per_unit
from fts_bench.activations.state import (
    chance_state,
    keeps_python_state,
    python_chance_state,
    rewound,
    seeded,
)
from fts_bench.activations.transcriber import COUNTS_SELECTED
from fts_bench.core.activation import Activation
from fts_bench.core.program import PRIMITIVES, NotElementwise, Program

SMALL = (16, 16)
# Far larger than an optimizer's steps, to reach in four what training might in thousands.
_UPDATES = (0.375, -1.0, 2.5, -5.0)
_DRAWS = "it draws random numbers when a layer is made"
_UNSEEN_BY_A_TRACE = {
    Tensor.data.__set__: "it assigns to a tensor's .data",  # type: ignore[attr-defined]
    Tensor.register_hook: "a hook acts on a gradient",
    **dict.fromkeys(
        (Tensor.numpy, Tensor.tolist, Tensor.__array__), "it computes with values outside PyTorch"
    ),
}
_SIZES = {
    Tensor.shape.__get__,  # type: ignore[attr-defined]
    *(Tensor.size, Tensor.numel, Tensor.nelement, Tensor.__len__, torch.numel),
}


class _Traceable(TorchFunctionMode):
    """Stops at a call that a trace drops. Its effect may lie beyond any values that we try."""

    def __init__(self) -> None:
        super().__init__()
        self.selected: set[Tensor] = set()  # whose length follows the data

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _UNSEEN_BY_A_TRACE:
            raise NotElementwise(_UNSEEN_BY_A_TRACE[func])
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        from_selection = not self.selected.isdisjoint(given)
        if from_selection and func in _SIZES:
            raise NotElementwise(COUNTS_SELECTED)
        result = func(*args, **(kwargs or {}))
        masked = func is Tensor.__getitem__ and any(t.dtype == torch.bool for t in given[1:])
        if (masked or from_selection) and isinstance(result, Tensor) and result.dim() == 1:
            self.selected.add(result)
        return result


def fresh_layers(activation: Activation, shapes: Sequence[Shape]) -> tuple[list[Layer], bool]:
    """A module for each shape on each of two seeds, and whether their starts are drawn."""
    layers, draws = [], Draws()
    for seed in (0, 1):
        with seeded(seed), rewound(activation.definition):
            before = python_chance_state()
            with draws:
                modules = [make_module(activation, width) for _, width in shapes]
            if python_chance_state() != before:
                raise NotElementwise(_DRAWS)
        layers += [Layer(m.train(), shape) for m, shape in zip(modules, shapes, strict=True)]
    parameters = [p for layer in layers for p in trainable(layer.module).values()]
    if len(set(map(id, parameters))) < len(parameters):
        raise NotElementwise("its layers share a parameter")
    if not draws.end_in(parameters):
        raise NotElementwise(_DRAWS)
    return layers, bool(draws)


def require_steady(layer: nn.Module, shape: Shape) -> None:
    """Rule out, each with its own reason, what would only make a trace fail obscurely."""
    x, before = _grid(shape).requires_grad_(), chance_state()
    recording = Recording([x])

    def call() -> None:
        with recording, _Traceable():
            for training in (False, True):
                steps = len(recording.lines)
                layer.train(training)
                if len(recording.lines) > steps:
                    raise NotElementwise("it computes in its train() or eval()")
                with torch.set_grad_enabled(training):
                    layer(x.clone())

    held = _held_tensors(layer)
    keeps_state = keeps_python_state(layer, call) or held.items() - _held_tensors(layer).items()
    if chance_state() != before:
        raise NotElementwise("it draws random numbers")
    if keeps_state:
        raise NotElementwise("it keeps state between calls")
    if recording.gap:
        raise NotElementwise(f"it {recording.gap}")


def _held_tensors(layer: nn.Module) -> dict[tuple[nn.Module, str], str]:
    return {
        (module, name): contents(value)
        for module in layer.modules()
        for name, value in (vars(module) | dict(module.named_buffers(recurse=False))).items()
        if isinstance(value, Tensor)
    }


def rehearse(program: Program, slots: list[Slot], layers: list[Layer]) -> None:
    """Catch what a trace cannot see: layers that differ, a parameter that is written to or read
    as a constant, a branch on the layer's width, or a backward pass that is no plain product."""

    def width_for(layer: Layer, usual: int) -> int:
        return layer.width if per_unit(slots) else usual

    widths = [width_for(layer, 5) for layer in layers]
    seen = {(w, _operations(layer.module, w)) for w, layer in zip(widths, layers, strict=True)}
    if len(seen) > len(set(widths)):
        raise NotElementwise("it differs from one layer or seed to the next")
    if any(has_gradient_hooks(layer.module) for layer in layers):
        raise NotElementwise("a hook acts on its parameter's gradient")
    for layer in {layer.shape: layer for layer in layers}.values():
        _step(program, slots, layer, [slot.values(layer) for slot in slots])
    for layer in (layers[0], layers[-1]):
        small = Layer(layer.module, (SMALL[0], width_for(layer, SMALL[1])))
        values = [slot.values(layer) for slot in slots]
        for update in _wander([values[place] for place in program.learned]):
            _step(program, slots, small, values, one_sign=update > 0)


def _wander(learned: list[Tensor]) -> Iterator[float]:
    """Move each parameter alone, since one that gives NaN would hide the rest, and then all.

    No two parameters or units move alike, so that none can pass for another.
    """
    starts = [values.clone() for values in learned]
    for moving in [[values] for values in learned] + [learned] * (len(learned) > 1):
        for update in _UPDATES:
            for place, values in enumerate(moving):
                by_unit = torch.linspace(1, 0.5, values.numel()).reshape(values.shape)
                values += update * by_unit * 0.9**place
            yield update
        for values, start in zip(learned, starts, strict=True):
            values.copy_(start)


def _operations(layer: nn.Module, width: int) -> tuple[str, ...]:
    x, parameters = torch.ones(3, width, requires_grad=True), list(trainable(layer).values())
    before = [(memory_of(p), contents(p)) for p in parameters]
    with Recording([x, *parameters]) as recording:
        if (value := layer(x.clone())).requires_grad:
            value.sum().backward()
    if before != [(memory_of(p), contents(p)) for p in parameters]:
        raise NotElementwise("it writes to its own parameter")
    return tuple(recording.lines)


def _step(
    program: Program, slots: list[Slot], tried: Layer, values: list[Tensor], one_sign: bool = False
) -> None:
    layer, x = tried.module, _grid(tried.shape)
    # Powers of two from 2⁻²⁰ to 2¹⁰, so that dividing by them is exact.
    place = torch.arange(x.numel()).reshape(x.shape)
    incoming = 2.0 ** (place % 31 - 20) * (1 if one_sign else 1 - place % 2 * 2)
    ours = {name: getattr(torch, name) for name in PRIMITIVES}
    ours |= {"x": x, "zero": torch.zeros_like(x)}
    for name, given in zip(program.names, values or [torch.zeros(())], strict=True):
        ours[name] = given.float().flatten().expand_as(x)
    exec(program.body, ours)  # our own lines: operators, primitives and numbers

    leaf = x.clone().requires_grad_()
    layer.zero_grad()
    if (value := layer(leaf.clone())).requires_grad:
        value.backward(incoming)
    with torch.no_grad():
        tested = layer.eval()(x.clone())
    layer.train()
    if not torch.allclose(tested, value, equal_nan=True):
        raise NotElementwise("it differs between training and evaluation")
    for name, theirs in (("value", value), ("slope", _gradient(leaf) / incoming)):
        if not torch.allclose(ours[name], theirs, rtol=1e-3, atol=1e-4, equal_nan=True):
            raise NotElementwise(f"its trace does not give the same {name} as PyTorch")
    for learned in program.learned:
        slot, terms = slots[learned], ours[f"{program.names[learned]}_slope"] * incoming
        theirs = slot.part_of(_gradient(tried.tensors[slot.name])).flatten()
        over = (0,) if slot.learning == "unit" else (0, 1)
        # Where a function saturates, its slope is all rounding, which x then multiplies.
        allowed = (1e-3 * terms.abs() + 1e-6 * incoming.abs() * x.abs().clamp(min=1)).sum(over)
        total = terms.sum(over)
        if (((total - theirs).abs() > allowed) | (total.isfinite() != theirs.isfinite())).any():
            raise NotElementwise("its trace does not give its parameter PyTorch's gradient")


def _grid(shape: Shape) -> Tensor:
    return torch.linspace(-9.03, 9.01, shape[0] * shape[1]).reshape(shape)


def _gradient(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
