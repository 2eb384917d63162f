"""Decide, for one layer of a network, whether the activation's kernels may run in its place.

The activation was traced on matrices, in layers made for the purpose. In a network it may meet
other shapes, lay its units along another axis, or have its attributes changed. So each layer is
compared with the kernels on each layout and with each setting, and else runs as it is written.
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
from fts_bench.engines.fused.activation import Activate, BoundActivation
from fts_bench.engines.fused.deferred import is_deferred
from fts_bench.engines.fused.operation import Operation, are_plain_fp32
from fts_bench.user_code.activations.agreement import Probe, ProgramRun, Results, by_autograd
from fts_bench.user_code.isolation import seeded
from fts_bench.user_code.python_state import snapshot

_MOST_CHECKS = 8  # of a layer in one mode. One that keeps changing is left to PyTorch.
_PROBED_VALUES = 2048
_TOLERANCE = 1e-5


class _Fit(NamedTuple):
    """How the program's parameters are found in the layer, and on which axis its units lie."""

    slots: list[ParameterSlot]
    axis: int | None


class ActivationLayer:
    """It makes the module's `forward` a function that a `KernelMode` can take over."""

    def __init__(
        self, module: nn.Module, run: RunSpec, bound: type[BoundActivation], device: str
    ) -> None:
        assert run.program
        self.module, self.activation, self.program = module, run.activation, run.program
        self.bound, self.device = bound, device
        # By training mode, so that no evaluation can change how it trains.
        self.fits: dict[bool, dict[Any, _Fit | None]] = {False: {}, True: {}}
        self.own_forward = own_forward = module.forward

        def offer(*args: Any, **kwargs: Any) -> Any:
            if args and has_torch_function_unary(args[0]):
                return handle_torch_function(offer, args[:1], *args, **kwargs)
            return own_forward(*args, **kwargs)

        self.offer = module.forward = offer

    def operation(self, x: Tensor) -> Operation | None:
        """The kernels' version of the layer's call on `x`, if they agree with it."""
        if not isinstance(x, Tensor) or x.dim() < 2 or not are_plain_fp32(x, device=self.device):
            return None
        if x.numel() < self.bound.min_values and not is_deferred(x):
            return None
        fits, case = (
            self.fits[self.module.training],
            (x.shape[1:], _axis_order(x), self._settings()),
        )
        if case not in fits and len(fits) < _MOST_CHECKS:
            fits[case] = self._find_fit(x)
        if not (fit := fits.get(case)):
            return None
        bound = self._bind(fit)
        if not all(
            are_plain_fp32(p, device=self.device) and p.is_contiguous() for p in bound.parameters
        ):
            return None
        return bound.operation_on(x)

    def _bind(self, fit: _Fit) -> BoundActivation:
        tensors = SampleLayer(self.module, (0, 0)).tensors
        parameters = [slot.part_of(tensors[slot.name]) for slot in fit.slots]
        # A program always has a `t`, even if it does not use it.
        return self.bound(
            self.program, parameters or [torch.empty((), device=self.device)], fit.axis
        )

    def _settings(self) -> Any:
        """All that the trace took for constants."""
        if isinstance(self.module, Formula):
            return None
        return snapshot(self.module, lambda x: None if x.requires_grad else (id(x), x._version))

    def _find_fit(self, x: Tensor) -> _Fit | None:
        axes = {1, x.dim() - 1} if "unit" in self.program.learning else {None}
        for axis in axes:
            layer = SampleLayer(self.module, (1, x.shape[axis] if axis else 0))
            with seeded(0), torch.enable_grad():
                try:
                    fit = _Fit(slots_of(self.activation, [layer]), axis)
                    if self._has_programs_parameters(fit, layer) and self._agrees(fit, layer, x):
                        return fit
                except torch.OutOfMemoryError:
                    raise
                except Exception:  # if it is the layer's fault, the network's own call will say so
                    continue
        return None

    def _has_programs_parameters(self, fit: _Fit, layer: SampleLayer) -> bool:
        learning = tuple(slot.learning for slot in fit.slots) or ("fixed",)
        units = {slot.values(layer).numel() for slot in fit.slots if slot.learning == "unit"}
        return learning == self.program.learning and units <= {layer.width}

    def _agrees(self, fit: _Fit, layer: SampleLayer, x: Tensor) -> bool:
        probe = _probe_like(x, fit.axis)
        with _varied([slot.values(layer).data for slot in fit.slots if slot.learning != "fixed"]):
            plain = by_autograd(self.own_forward, layer, fit.slots, probe)
            with torch.no_grad():
                kernels = Activate(probe.x, self._bind(fit))
                value = kernels.forward()
                x_gradient, *others = (g for g in kernels.backward(probe.incoming) if g is not None)
                program = ProgramRun(self.program, [s.values(layer) for s in fit.slots], probe)
        # The network may count on a layer that works in place, or on the layout of its result.
        if plain.reuses_input or (plain.value.stride(), plain.value.dtype) != (
            value.stride(),
            x.dtype,
        ):
            return False
        return not program.first_difference(plain, Results(value, x_gradient, others), _TOLERANCE)


def _axis_order(x: Tensor) -> tuple[int, ...]:
    """From the slowest in memory to the quickest."""
    if x.is_contiguous():
        return tuple(range(x.dim()))
    return tuple(sorted(range(x.dim()), key=lambda axis: -x.stride()[axis]))


def _probe_like(x: Tensor, unit_axis: int | None) -> Probe:
    """A few examples in the layout of `x`, with values of every size."""
    shape = 1 + math.ceil(_PROBED_VALUES / math.prod(x.shape[1:])), *x.shape[1:]
    values = torch.randn(shape) * 10 ** (2.5 * torch.rand(shape) - 1.5)
    laid_out = torch.empty_permuted(shape, _axis_order(x), device=x.device).copy_(values)
    return Probe(laid_out, (0.5 + torch.rand(shape)).to(x.device), unit_axis or -1)


@contextmanager
def _varied(parameters: list[Tensor]) -> Iterator[None]:
    """Make all their values differ for a while, so that no unit can pass for another."""
    originals = [values.clone() for values in parameters]
    try:
        for values in parameters:
            values += (values.abs() + 0.1) * torch.rand(values.shape).to(values.device) / 8
        yield
    finally:
        for values, original in zip(parameters, originals, strict=True):
            values.copy_(original)
