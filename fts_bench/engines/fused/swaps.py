"""The one way in which kernels enter a network: as its code calls PyTorch's functions.

No module is replaced, so hooks, subclasses, shared weights and functional code work as they are
written. A call that no kernel accepts goes to PyTorch.
"""

import weakref
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fts_bench.engines.fused.operation import (
    Foldable,
    Node,
    Operation,
    Unfilled,
    ordinary,
    tensors_in,
)

# Takes the arguments of the function that it stands for. None leaves the call to PyTorch.
Handler = Callable[..., Operation | Tensor | None]

_SUMS = {torch.add: False, Tensor.add: False, Tensor.add_: True}  # by whether it is in place
_READS_NO_VALUE = {Tensor.dim, Tensor.size} | {
    getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")
}


def _opened(function: Any) -> Any:
    """A mode sees a function that is written in Python as one call, and nothing inside it."""
    names = function.__globals__ | {"has_torch_function": lambda tensors: False}
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)


_OPENED = {each: _opened(each) for each in [functional.multi_head_attention_forward]}


class Swaps(TorchFunctionMode):
    """`activations` are handlers too, and are the ones that may be given an unfilled tensor."""

    def __init__(self, kernels: Mapping[Any, Handler], activations: Mapping[Any, Handler]) -> None:
        super().__init__()
        self.handlers, self.activations = {**kernels, **activations}, activations
        self.calls = self.values = 0  # that it has seen, and that it has given to kernels
        self.counts = False
        self.waiting: list[weakref.ref[Unfilled]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, handler = kwargs or {}, self.handlers.get(func)
        self.calls += 1
        if self.waiting and func not in _READS_NO_VALUE:
            if not kwargs and _plain_autograd() and (folded := self._fold(func, args)) is not None:
                return folded
            self._fill_what_involves(tensors_in(args, kwargs), may_write=not handler)
        if handler and _plain_autograd():
            try:
                operation = handler(*args, **kwargs)
            except TypeError:  # arguments that it does not know
                operation = None
            if isinstance(operation, Operation):
                if self.counts:
                    self.values += sum(x.numel() for x in tensors_in(operation.inputs))
                if isinstance(operation, Foldable) and self.activations:
                    return self._waiting(operation)
                return operation.result()
            if operation is not None:
                return operation
        elif func in _OPENED:
            with self:
                return _OPENED[func](*args, **kwargs)
        return func(*args, **kwargs)

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        waiting, self.waiting = self._unfilled(), []
        for tensor in waiting:
            tensor.fill()

    def _waiting(self, operation: Foldable, changed: Tensor | None = None) -> Tensor:
        result = Node.apply(operation, True if changed is None else changed, *operation.inputs)
        self.waiting.append(weakref.ref(result))
        return result

    def _unfilled(self) -> list[Unfilled]:
        return [x for each in self.waiting if (x := each()) is not None and x.operation]

    def _fold(self, func: Any, args: Any) -> Tensor | None:
        if func in self.activations and len(args) == 1 and _unfilled_operation(args[0]):
            applied: Any = self.activations[func](args[0])
            pending = _unfilled_operation(args[0])  # unless checking the activation filled it
            operation = applied and pending and pending.then(applied.activation)
            return operation.result() if operation else None
        if func in _SUMS and len(args) == 2 and all(isinstance(x, Tensor) for x in args):
            in_place = _SUMS[func]
            first, second = args if in_place or _unfilled_operation(args[0]) else args[::-1]
            pending = _unfilled_operation(first)
            if pending and first is not second and first.shape == second.shape and ordinary(second):
                total = pending.plus(_unfilled_operation(second) or _filled(second))
                return self._waiting(total, first if in_place else None) if total else None
        return None

    def _fill_what_involves(self, tensors: list[Tensor], may_write: bool) -> None:
        """The results that a call may read, and those whose inputs it may change."""
        memory = {_memory(tensor) for tensor in tensors}
        for result in self._unfilled():
            assert result.operation
            involved = [result, *tensors_in(result.operation.inputs if may_write else ())]
            if not memory.isdisjoint(map(_memory, involved)):
                result.fill()
        self.waiting = [weakref.ref(result) for result in self._unfilled()]


def _unfilled_operation(x: Any) -> Foldable | None:
    """Not across the border of a no_grad, where folding would pass or cut gradients."""
    if not isinstance(x, Unfilled) or not x.operation:
        return None
    learns = any(each.requires_grad for each in tensors_in(x.operation.inputs))
    return x.operation if x.requires_grad == (learns and torch.is_grad_enabled()) else None


def _filled(x: Tensor) -> Tensor:
    if isinstance(x, Unfilled):
        x.fill()
    return x


def _memory(tensor: Tensor) -> int | None:
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else None


def _plain_autograd() -> bool:
    """Not under torch.func, forward mode, autocast or checkpointing, which replays the calls."""
    return not (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_any_autocast_enabled()
        or torch._C._autograd._top_saved_tensors_default_hooks(False)
    )
