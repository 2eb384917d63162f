"""Decide whether our kernels may replace one activation layer of a network.

The kernels are compiled from the activation's "program": source code that was traced from sample
layers on 2-D inputs. In a real network, a layer may meet other shapes, have its units along another
axis, or have an attribute changed during training, and so compute something else.

So whenever a layer meets a new case (input shape, layout and attributes), we compare it with the
kernels on random values. If they differ, the layer's own code runs in that case.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function_unary

from fts_bench.activations.formula.module import Formula
from fts_bench.activations.trace.parameter_slots import ParameterSlot, SampleLayer, slots_of
from fts_bench.core.run import RunSpec
from fts_bench.engines.fused.activation import (
    ApplyActivation,
    BoundActivation,
    axes_in_memory_order,
)
from fts_bench.engines.fused.deferred import is_deferred
from fts_bench.engines.fused.operation import Operation, are_plain_fp32
from fts_bench.user_code.activations.agreement import Probe, ProgramRun, Results, by_autograd
from fts_bench.user_code.isolation import seeded
from fts_bench.user_code.python_state import snapshot

_MAX_CASES = (
    8  # checked for one layer in training, and as many in evaluation. PyTorch gets the rest
)
_PROBE_VALUES = 2048  # a comparison uses at least this many
_TOLERANCE = 1e-5


class _Binding(NamedTuple):
    """How to connect the program to a layer."""

    slots: list[
        ParameterSlot
    ]  # which of the layer's tensors holds each of the program's parameters
    unit_axis: int | None  # of the input. None if no parameter has a value for each unit


class ActivationLayer:
    """Wraps one activation module, so that a `KernelMode` can intercept calls to it.

    Creating it replaces `module.forward` with `self.forward`. List `self.operation` as the mode's
    handler for that function.
    """

    def __init__(
        self, module: nn.Module, run: RunSpec, activation_class: type[BoundActivation], device: str
    ) -> None:
        assert run.program
        self.module = module
        self.activation = run.activation
        self.program = run.program
        self.activation_class = activation_class
        self.device = device
        # bindings[module.training][case] is None if the kernels disagree with the layer. Training
        # has its own table, so that an evaluation can never change how the run trains.
        self.bindings: dict[bool, dict[Any, _Binding | None]] = {False: {}, True: {}}
        self.original_forward = module.forward
        self.forward = module.forward = _interceptable(module.forward)

    def operation(self, x: Tensor) -> Operation | None:
        """Return the kernels' version of calling the layer on `x`, or None to run its own code."""
        if not isinstance(x, Tensor) or x.dim() < 2 or not are_plain_fp32(x, device=self.device):
            return None
        # For a deferred input the kernels always pay, because PyTorch would first have to copy it.
        if x.numel() < self.activation_class.min_values and not is_deferred(x):
            return None
        binding = self._checked_binding(x)
        if binding is None:
            return None
        bound = self._bind(binding)
        for parameter in bound.parameters:
            if not (are_plain_fp32(parameter, device=self.device) and parameter.is_contiguous()):
                return None
        return bound.operation_on(x)

    def _checked_binding(self, x: Tensor) -> _Binding | None:
        """Return the binding for this case, comparing layer and kernels if the case is new."""
        bindings = self.bindings[self.module.training]
        case = x.shape[1:], tuple(axes_in_memory_order(x)), self._attributes()
        if case not in bindings and len(bindings) < _MAX_CASES:
            bindings[case] = self._find_binding(x)
        return bindings.get(case)

    def _attributes(self) -> Any:
        """Return a value that changes with anything that the trace treated as a constant."""
        if isinstance(self.module, Formula):  # our own module, which has nothing to change
            return None

        def describe(tensor: Tensor) -> tuple[int, int] | None:
            # The kernels read trainable tensors afresh on each call, so those may change.
            return None if tensor.requires_grad else (id(tensor), tensor._version)

        return snapshot(self.module, describe)

    def _bind(self, binding: _Binding) -> BoundActivation:
        tensors = SampleLayer(self.module, shape=(0, 0)).tensors  # these do not depend on the shape
        parameters = [slot.part_of(tensors[slot.name]) for slot in binding.slots]
        if not parameters:  # every program takes at least one, even if it never reads it
            parameters = [torch.empty((), device=self.device)]
        return self.activation_class(self.program, parameters, binding.unit_axis)

    def _find_binding(self, x: Tensor) -> _Binding | None:
        """Return a binding with which the kernels match the layer on inputs like `x`, if any."""
        # Units lie along axis 1, as after a convolution, or the last, as after a linear layer.
        unit_axes = {1, x.dim() - 1} if "unit" in self.program.learning else {None}
        for unit_axis in unit_axes:
            units = 0 if unit_axis is None else x.shape[unit_axis]
            layer = SampleLayer(self.module, shape=(1, units))
            try:
                with seeded(0), torch.enable_grad():
                    binding = _Binding(slots_of(self.activation, [layer]), unit_axis)
                    if self._parameters_match(binding, layer) and self._agrees(binding, layer, x):
                        return binding
            except torch.OutOfMemoryError:
                raise
            except Exception:  # if the layer is at fault, the network's own call will raise again
                continue
        return None

    def _parameters_match(self, binding: _Binding, layer: SampleLayer) -> bool:
        """Whether the layer has the program's parameters, with the right number of units."""
        learning = tuple(slot.learning for slot in binding.slots) or ("fixed",)
        per_unit = [slot.values(layer) for slot in binding.slots if slot.learning == "unit"]
        has_right_sizes = all(values.numel() == layer.width for values in per_unit)
        return learning == self.program.learning and has_right_sizes

    def _agrees(self, binding: _Binding, layer: SampleLayer, x: Tensor) -> bool:
        """Whether the kernels give the layer's output and gradients on a random input like `x`."""
        probe = _probe_like(x, binding.unit_axis)
        learned = [slot.values(layer).data for slot in binding.slots if slot.learning != "fixed"]
        with _perturbed(learned):
            expected = by_autograd(self.original_forward, layer, binding.slots, probe)
            with torch.no_grad():
                actual = self._kernel_results(binding, probe)
                # The program in plain PyTorch, which tells how much rounding error to allow.
                parameters = [slot.values(layer) for slot in binding.slots]
                program_run = ProgramRun(self.program, parameters, probe)

        # The network may rely on a layer that works in place, or on its output's layout or type.
        if expected.reuses_input:
            return False
        if expected.value.stride() != actual.value.stride() or expected.value.dtype != x.dtype:
            return False
        return not program_run.first_difference(expected, actual, _TOLERANCE)

    def _kernel_results(self, binding: _Binding, probe: Probe) -> Results:
        operation = ApplyActivation(probe.x, self._bind(binding))
        output = operation.forward()
        gradients = [g for g in operation.backward(probe.incoming) if g is not None]
        return Results(output, x_gradient=gradients[0], parameter_gradients=gradients[1:])


def _interceptable(forward: Any) -> Any:
    """Wrap `forward` so that a `TorchFunctionMode` sees it, as it sees PyTorch's own functions."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if args and has_torch_function_unary(args[0]):
            return handle_torch_function(wrapper, args[:1], *args, **kwargs)
        return forward(*args, **kwargs)

    return wrapper


def _probe_like(x: Tensor, unit_axis: int | None) -> Probe:
    """Return a small random batch in the shape and layout of `x`, and a gradient for its output."""
    example_shape = x.shape[1:]
    examples = 1 + math.ceil(_PROBE_VALUES / math.prod(example_shape))
    shape = (examples, *example_shape)
    values = torch.randn(shape) * 10 ** (2.5 * torch.rand(shape) - 1.5)  # scales from 0.03 to 10
    inputs = torch.empty_permuted(shape, axes_in_memory_order(x), device=x.device).copy_(values)
    output_gradient = (0.5 + torch.rand(shape)).to(x.device)
    return Probe(inputs, output_gradient, -1 if unit_axis is None else unit_axis)


@contextmanager
def _perturbed(parameters: list[Tensor]) -> Iterator[None]:
    """Temporarily add noise to the parameters.

    All units usually start from one value, which would hide a mix-up of units or axes.
    """
    originals = [values.clone() for values in parameters]
    try:
        for values in parameters:
            values += (values.abs() + 0.1) * torch.rand(values.shape).to(values.device) / 8
        yield
    finally:
        for values, original in zip(parameters, originals, strict=True):
            values.copy_(original)
