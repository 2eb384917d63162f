"""Where in a network the activation's program may stand for its layer.

The activation was traced on matrices, in layers made for the purpose. In a network it may meet
other shapes, lay its units along another axis, or have its attributes changed. So each layer is
held against the kernels on each shape and with each setting, and else stays as it is written.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.stateless import _reparametrize_module
from torch.overrides import handle_torch_function, has_torch_function_unary

from fts_bench.activations.modules import Formula
from fts_bench.activations.slots import Layer, Slot, slots_of
from fts_bench.activations.state import held_numbers, seeded
from fts_bench.core.run import RunSpec
from fts_bench.engines.fused.activation import Activate, Bound
from fts_bench.engines.fused.operation import Unfilled, ordinary

_MOST_CHECKS = 8  # of a layer in one mode. One that keeps changing is left to PyTorch.
_PROBED_VALUES = 2048


class _Fit(NamedTuple):
    slots: list[Slot]
    axis: int | None


class Site:
    """One layer, whose `forward` becomes a function that a mode can take over."""

    def __init__(self, module: nn.Module, run: RunSpec, bound: type[Bound], device: str) -> None:
        assert run.program
        self.module, self.row, self.program = module, run.activation, run.program
        self.bound, self.device, self.forward = bound, device, module.forward
        # Apart by mode, so that no evaluation can change how it trains.
        self.fits: dict[bool, dict[Any, _Fit | None]] = {False: {}, True: {}}
        module.forward = partial(_offered, self.forward)

    def __call__(self, x: Tensor) -> Activate | None:
        if not isinstance(x, Tensor) or x.dim() < 2 or not ordinary(x, device=self.device):
            return None
        if x.numel() < self.bound.least_values and not isinstance(x, Unfilled):
            return None
        fits, case = self.fits[self.module.training], (x.shape[1:], self._settings())
        if case not in fits and len(fits) < _MOST_CHECKS:
            fits[case] = self._fit(x)
        if not (fit := fits.get(case)):
            return None
        tensors = Layer(self.module, (0, 0)).tensors
        parameters = [slot.part_of(tensors[slot.name]) for slot in fit.slots]
        if not all(ordinary(p, device=self.device) and p.is_contiguous() for p in parameters):
            return None
        return self._operation(fit, x, parameters)

    def _operation(self, fit: _Fit, x: Tensor, parameters: list[Tensor]) -> Activate:
        plain = partial(self._plain, fit.slots)
        return Activate(x, self.bound(self.program, parameters or [_unused(x)], fit.axis, plain))

    def _settings(self) -> Any:
        """All that the trace took for constants."""
        if isinstance(self.module, Formula):
            return None
        held = (each for m in self.module.modules() for each in vars(m).values())
        tensors = [*self.module.buffers(), *self.module.parameters(), *held]
        fixed = [x for x in tensors if isinstance(x, Tensor) and not x.requires_grad]
        return *held_numbers(self.module), *((id(x), x._version) for x in fixed)

    def _plain(self, slots: list[Slot], x: Tensor, *parameters: Tensor) -> Tensor:
        tensors = {slot.name: given for slot, given in zip(slots, parameters, strict=False)}
        for name in {slot.name for slot in slots if slot.index is not None}:
            tensors[name] = torch.stack(
                [parameters[n] for n, s in enumerate(slots) if s.name == name]
            )
        with _reparametrize_module(self.module, tensors):
            return self.forward(x)

    def _fit(self, x: Tensor) -> _Fit | None:
        axes = {1, x.dim() - 1} if "unit" in self.program.learning else {None}
        for axis in axes:
            layer = Layer(self.module, (1, x.shape[axis] if axis else 0))
            with seeded(0), torch.enable_grad():
                try:
                    fit = _Fit(slots_of(self.row, [layer]), axis)
                    probe, parameters, wanted = self._probed(fit, layer, x)
                    if _agrees(self._operation(fit, probe, parameters), *wanted):
                        return fit
                except torch.OutOfMemoryError:
                    raise
                except Exception:  # if it is the layer's fault, the network's own call will say so
                    continue
        return None

    def _probed(self, fit: _Fit, layer: Layer, x: Tensor) -> tuple[Tensor, list[Tensor], Any]:
        """Inputs of every size, parameters that all differ, and what the layer makes of them."""
        learning = tuple(slot.learning for slot in fit.slots) or ("fixed",)
        units = {s.values(layer).numel() for s in fit.slots if s.learning == "unit"}
        if learning != self.program.learning or units - {layer.width}:
            raise ValueError("other parameters")
        shape = 1 + math.ceil(_PROBED_VALUES / math.prod(x.shape[1:])), *x.shape[1:]
        probe = (torch.randn(shape) * 10 ** (2.5 * torch.rand(shape) - 1.5)).to(x.device)
        parameters = []
        for slot, start in zip(fit.slots, self.program.starts(self.row), strict=False):
            learns = slot.learning != "fixed"
            values = start + learns * (abs(start) + 0.1) * torch.rand(slot.values(layer).shape) / 8
            parameters.append(values.to(x.device).requires_grad_(learns))
        given = probe.requires_grad_().clone()
        value = self._plain(fit.slots, given, *parameters)
        if given._version or value.shape != shape or value.dtype != x.dtype:
            raise ValueError("it works in place, which the network may count on")
        incoming = (0.5 + torch.rand(shape)).to(x.device)
        moving = [each for each in (probe, *parameters) if each.requires_grad]
        return probe, parameters, (value, incoming, torch.autograd.grad(value, moving, incoming))


@torch.no_grad()
def _agrees(operation: Activate, value: Tensor, incoming: Tensor, slopes: list[Tensor]) -> bool:
    """To within rounding. Where a function saturates, its slope is all rounding times x."""
    size = 1 + operation.inputs[0].abs()
    ours = [operation.forward(), *(g for g in operation.backward(incoming) if g is not None)]
    for found, wanted in zip(ours, (value, *slopes), strict=True):
        if wanted.shape == size.shape:
            allowed = 1e-5 * (size + wanted.abs())
        else:
            allowed = 1e-5 * size.sum() / wanted.numel() + 1e-3 * wanted.abs()
        same = ((found - wanted).abs() <= allowed) | ~(found.isfinite() | wanted.isfinite())
        if not same.all():
            return False
    return True


def _unused(x: Tensor) -> Tensor:
    """A program always has a `t`."""
    return x.new_empty(())


def _offered(forward: Callable[..., Any], *given: Any, **options: Any) -> Any:
    if given and has_torch_function_unary(given[0]):
        return handle_torch_function(forward, given[:1], *given, **options)
    return forward(*given, **options)
