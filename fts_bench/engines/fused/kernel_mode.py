"""The one way in which kernels enter a network: as its code calls PyTorch's functions.

No module is replaced, so hooks, subclasses, shared weights and functional code work as they are
written. A call that no kernel accepts goes to PyTorch.
"""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fts_bench.engines.fused.deferred import Deferred
from fts_bench.engines.fused.operation import Operation

# Takes the arguments of the function that it stands for. None leaves the call to PyTorch.
Handler = Callable[..., Operation | Tensor | None]

# These can change a tensor unseen by autograd, or look at autograd's graph. A kernel keeps other
# tensors for its backward pass than PyTorch does, and may join several nodes into one.
_METHODS = """numpy __array__ __dlpack__ data_ptr storage untyped_storage set_ detach_
register_hook retain_grad backward"""
_BYPASSES_AUTOGRAD: dict[Any, str] = {
    **{getattr(Tensor, name): f"Tensor.{name}" for name in _METHODS.split()},
    Tensor.data.__get__: "Tensor.data",  # type: ignore[attr-defined]
    Tensor.data.__set__: "Tensor.data",  # type: ignore[attr-defined]
    Tensor.grad_fn.__get__: "Tensor.grad_fn",  # type: ignore[union-attr]
    torch.autograd.grad: "torch.autograd.grad",
    torch.autograd.backward: "torch.autograd.backward",
}


def _opened(function: Any) -> Any:
    """A mode sees a function that is written in Python as one call, and nothing inside it."""
    names = function.__globals__ | {"has_torch_function": lambda tensors: False}
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)


class KernelMode(TorchFunctionMode):
    """Enter it for one forward pass at a time.

    `bodies` has, for a function that is written in Python, the code to run if no handler takes it.
    The calls in that code come to this mode in turn.
    """

    def __init__(self, handlers: Mapping[Any, Handler], bodies: Mapping[Any, Any] = {}) -> None:
        super().__init__()
        attention = functional.multi_head_attention_forward
        self.handlers, self.bodies = handlers, {attention: _opened(attention), **bodies}
        self.begin_pass()

    def begin_pass(self) -> None:
        self.calls = 0  # that it has seen
        self.values = 0  # in the results of kernels, and in their inputs
        self.bypass = ""  # a function that the pass used to get around autograd

    @property
    def conflict(self) -> str:
        """The function because of which this pass may differ from PyTorch's, if there is one."""
        return self.bypass if self.values else ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.calls += 1
        if (handler := self.handlers.get(func)) and _plain_autograd():
            try:
                result = handler(*args, **kwargs)
            except TypeError:  # arguments that it does not know
                result = None
            if isinstance(result, Operation):
                self.values += sum(x.numel() for x in result.inputs if x is not None)
                return result.result()
            if result is not None:
                self.values += result.numel()
                return result
        if func in self.bodies:
            with self:
                return self.bodies[func](*args, **kwargs)
        if func in _BYPASSES_AUTOGRAD:
            self.bypass = _BYPASSES_AUTOGRAD[func]
            for each in args:
                if isinstance(each, Deferred):
                    each.fill()
        return func(*args, **kwargs)


def _plain_autograd() -> bool:
    """Not under torch.func, forward mode, autocast or checkpointing, which replays the calls."""
    return not (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_any_autocast_enabled()
        or torch._C._autograd._top_saved_tensors_default_hooks(False)
    )
