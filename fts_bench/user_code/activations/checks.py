"""Checks that a traced program computes what the activation's own modules do.

A *program* is the activation's value and derivatives, traced into straight-line source for the fast
engines to compile. A trace misses state, random numbers, hooks and branches in Python. So each
check raises `NotElementwise` with its reason, and the activation then trains as it is written.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from fts_bench.activations.modules import make_ungated_module, trainable
from fts_bench.activations.trace.parameter_slots import ParameterSlot, SampleLayer, Shape, per_unit
from fts_bench.activations.trace.tensor_storage import memory_of
from fts_bench.activations.trace.transcriber import COUNTS_SELECTED
from fts_bench.activations.user_layers import has_gradient_hooks
from fts_bench.core.activation import Activation
from fts_bench.core.program import NotElementwise, Program
from fts_bench.user_code.activations.agreement import Probe, ProgramRun, by_autograd
from fts_bench.user_code.isolation import python_random_state, seeded
from fts_bench.user_code.python_state import contents, reachable, rewound, snapshot
from fts_bench.user_code.recorder import Call, Recorder, transcript

SMALL = (16, 16)  # the (batch, width) to use where the real shape does not matter
DIFFERS_BY_LAYER = "it differs from one layer or seed to the next"
_RANDOM_WHEN_MADE = "it draws random numbers when a layer is made"
# Added to parameters in turn. They are large, to cover what thousands of training steps might.
_UPDATES = (0.375, -1.0, 2.5, -5.0)
_TOLERANCE = 1e-4
_LEAVES_PYTORCH = (Tensor.numpy, Tensor.tolist, Tensor.__array__)
_DROPPED_BY_A_TRACE = {
    Tensor.data.__set__: "it assigns to a tensor's .data",  # type: ignore[attr-defined]
    Tensor.register_hook: "a hook acts on a gradient",
    **dict.fromkeys(_LEAVES_PYTORCH, "it computes with values outside PyTorch"),
}
_READS_SIZE = {
    Tensor.shape.__get__,  # type: ignore[attr-defined]
    *(Tensor.size, Tensor.numel, Tensor.nelement, Tensor.__len__, torch.numel),
}


def fresh_layers(activation: Activation, shapes: Sequence[Shape]) -> tuple[list[SampleLayer], bool]:
    """Return a new layer for each shape on each of two seeds, and whether they start at random."""
    layers, recorder = [], Recorder()
    for seed in (0, 1):
        with seeded(seed), rewound(activation.definition):
            before = python_random_state()
            with recorder:
                modules = [make_ungated_module(activation, width) for _, width in shapes]
            if python_random_state() != before:
                raise NotElementwise(_RANDOM_WHEN_MADE)
        layers += [SampleLayer(m.train(), shape) for m, shape in zip(modules, shapes, strict=True)]
    parameters = [p for layer in layers for p in trainable(layer.module).values()]
    if len(set(map(id, parameters))) < len(parameters):
        raise NotElementwise("its layers share a parameter")
    _require_randomness_only_in_parameters(recorder.calls, layers, parameters)
    return layers, any(call.drew_random_numbers for call in recorder.calls)


def _require_randomness_only_in_parameters(
    calls: list[Call], layers: list[SampleLayer], parameters: list[Tensor]
) -> None:
    """Randomness is allowed only to initialise parameters.

    Any other random value could change the function itself, on a seed that was never traced.
    """
    random_memory: set[object] = set()
    for call in calls:
        if call.drew_random_numbers or not random_memory.isdisjoint(map(memory_of, call.inputs)):
            reads_value = any(operator.gives_python_a_value for operator in call.operators)
            if reads_value or call.function in _LEAVES_PYTORCH:
                raise NotElementwise(_RANDOM_WHEN_MADE)
            random_memory.update(map(memory_of, call.outputs))
    random_memory -= set(map(memory_of, parameters))
    held = reachable([layer.module for layer in layers])
    if any(isinstance(value, Tensor) and memory_of(value) in random_memory for value in held):
        raise NotElementwise(_RANDOM_WHEN_MADE)


def require_traceable(layer: SampleLayer) -> None:
    """Raise if the layer does something that a trace would drop.

    Comparing results is not enough, since the effect may show only on values that we do not try.
    """
    module, x = layer.module, _grid(layer.shape).requires_grad_()
    state, random_state = snapshot(module, contents), python_random_state()
    passes, mode_changes = Recorder(), Recorder()
    for training in (False, True):
        with mode_changes:
            module.train(training)
        with torch.set_grad_enabled(training), passes:
            module(x.clone())

    if mode_changes.operators:
        raise NotElementwise("it computes in its train() or eval()")
    for call in passes.calls:
        if call.function in _DROPPED_BY_A_TRACE:
            raise NotElementwise(_DROPPED_BY_A_TRACE[call.function])
    if _counts_selected_values(passes.calls):
        raise NotElementwise(COUNTS_SELECTED)
    is_random = any(call.drew_random_numbers for call in passes.calls)
    if is_random or python_random_state() != random_state:
        raise NotElementwise("it draws random numbers")
    if snapshot(module, contents) != state:
        raise NotElementwise(
            "it keeps state between calls, or changes a tensor of its own in place"
        )
    for operator in passes.operators:
        if operator.gives_python_a_value:
            raise NotElementwise("it reads a tensor's value in Python, as `if` and `item()` do")


def _counts_selected_values(calls: list[Call]) -> bool:
    """Whether the code asks for the length of `x[mask]`, which follows the data."""
    selections: set[int] = set()
    for call in calls:
        from_selection = not selections.isdisjoint(map(id, call.inputs))
        if from_selection and call.function in _READS_SIZE:
            return True
        has_mask = any(index.dtype == torch.bool for index in call.inputs[1:])
        selects = call.function is Tensor.__getitem__ and has_mask
        if selects or from_selection:
            selections.update(id(output) for output in call.outputs if output.dim() == 1)
    return False


def require_same_as_program(
    program: Program, slots: list[ParameterSlot], layers: list[SampleLayer]
) -> None:
    """Raise unless every layer gives the program's values and gradients.

    This catches layers that differ, a parameter that is read as a constant, a branch on the layer's
    width, and a backward pass that does more than multiply by the derivative.
    """

    def width_for(layer: SampleLayer, default: int) -> int:
        return layer.width if per_unit(slots) else default

    transcripts: dict[int, list[str]] = {}
    for layer in layers:
        width = width_for(layer, 5)
        lines = _transcript_of_step(layer.module, width)
        if transcripts.setdefault(width, lines) != lines:
            raise NotElementwise(DIFFERS_BY_LAYER)
    if any(has_gradient_hooks(layer.module) for layer in layers):
        raise NotElementwise("a hook acts on its parameter's gradient")
    for layer in {layer.shape: layer for layer in layers}.values():
        _compare_step(program, slots, layer)
    for layer in (layers[0], layers[-1]):
        small = SampleLayer(layer.module, (SMALL[0], width_for(layer, SMALL[1])))
        for update in _move_parameters([slots[index].values(layer) for index in program.learned]):
            _compare_step(program, slots, small, one_sign=update > 0)


def _move_parameters(learned: list[Tensor]) -> Iterator[float]:
    """Change the parameters in place by each of `_UPDATES`, and yield that update each time.

    Each parameter moves alone first, since a NaN from one would hide errors in the others. No two
    parameters or units move by the same amount, so a program that confuses them is caught.
    """
    starts = [values.clone() for values in learned]
    groups = [[values] for values in learned]
    if len(learned) > 1:
        groups.append(learned)
    for moving in groups:
        for update in _UPDATES:
            for index, values in enumerate(moving):
                by_unit = torch.linspace(1, 0.5, values.numel()).reshape(values.shape)
                values += update * by_unit * 0.9**index
            yield update
        for values, start in zip(learned, starts, strict=True):
            values.copy_(start)


def _transcript_of_step(module: nn.Module, width: int) -> list[str]:
    x, parameters = torch.ones(3, width, requires_grad=True), list(trainable(module).values())
    module.zero_grad()
    with Recorder() as recorder:
        value = module(x.clone())
        if value.requires_grad:
            value.sum().backward()
    parameter_memory = set(map(memory_of, parameters))
    for operator in recorder.operators:
        if not parameter_memory.isdisjoint(map(memory_of, operator.written)):
            raise NotElementwise("it writes to its own parameter")
    return transcript(recorder.operators, [x, *parameters])


def _compare_step(
    program: Program, slots: list[ParameterSlot], layer: SampleLayer, one_sign: bool = False
) -> None:
    """Raise unless the layer and the program agree on one forward and backward pass."""
    module, x = layer.module, _grid(layer.shape)
    # The incoming gradients are powers of two from 2⁻²⁰ to 2¹⁰, so that dividing by them is exact.
    index = torch.arange(x.numel()).reshape(x.shape)
    signs = 1 if one_sign else torch.where(index % 2 == 0, 1, -1)
    probe = Probe(x, signs * 2.0 ** (index % 31 - 20))

    plain = by_autograd(module, layer, slots, probe)
    with torch.no_grad():
        evaluated = module.eval()(x.clone())
    module.train()
    if not torch.allclose(evaluated, plain.value, equal_nan=True):
        raise NotElementwise("it differs between training and evaluation")
    traced = ProgramRun(program, [slot.values(layer) for slot in slots], probe)
    difference = traced.first_difference(plain, traced.results, _TOLERANCE)
    if difference == "parameter":
        raise NotElementwise("its trace does not give its parameter PyTorch's gradient")
    if difference:
        raise NotElementwise(f"its trace does not give the same {difference} as PyTorch")


def _grid(shape: Shape) -> Tensor:
    return torch.linspace(-9.03, 9.01, shape[0] * shape[1]).reshape(shape)
