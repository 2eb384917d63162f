"""`KernelMode`, which intercepts a network's calls to PyTorch and hands some to our kernels.

This is the only way in which kernels enter a network. No module is replaced, so hooks, subclasses,
shared weights and functional code work as written. A call that no kernel accepts goes to PyTorch.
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

# A handler takes the arguments of the PyTorch function that it replaces. It returns an `Operation`
# to run, or the finished result, or None to leave this call to PyTorch.
Handler = Callable[..., Operation | Tensor | None]

# Functions that can change a tensor without autograd noticing, or that look at autograd's graph.
# They may behave differently with our kernels, which save other tensors for the backward pass than
# PyTorch does, and may merge several nodes of the graph into one. The values are for messages.
_BYPASSING_METHODS = (
    "numpy",
    "__array__",
    "__dlpack__",
    "data_ptr",
    "storage",
    "untyped_storage",
    "set_",
    "detach_",
    "register_hook",
    "retain_grad",
    "backward",
)
_BYPASSES_AUTOGRAD: dict[Any, str] = {
    **{getattr(Tensor, name): f"Tensor.{name}" for name in _BYPASSING_METHODS},
    Tensor.data.__get__: "Tensor.data",  # type: ignore[attr-defined]
    Tensor.data.__set__: "Tensor.data",  # type: ignore[attr-defined]
    Tensor.grad_fn.__get__: "Tensor.grad_fn",  # type: ignore[union-attr]
    torch.autograd.grad: "torch.autograd.grad",
    torch.autograd.backward: "torch.autograd.backward",
}


class KernelMode(TorchFunctionMode):
    """A context manager for one forward pass at a time. Call `begin_pass` before each.

    `handlers` maps a PyTorch function to its handler.

    PyTorch turns a mode off while the mode handles a call, so it would miss the calls inside a
    function that is written in Python. `python_bodies` maps such a function to code that does its
    work. If no handler takes the call, that code runs with the mode turned on again.
    """

    def __init__(
        self, handlers: Mapping[Any, Handler], python_bodies: Mapping[Any, Any] | None = None
    ) -> None:
        super().__init__()
        self.handlers = handlers
        attention = functional.multi_head_attention_forward
        self.python_bodies = {attention: _without_dispatch(attention), **(python_bodies or {})}
        self.begin_pass()

    def begin_pass(self) -> None:
        """Reset what is noted about a forward pass."""
        self.calls = 0  # all calls that the mode has seen
        self.kernel_values = 0  # how many tensor elements the kernels have processed
        self._bypass = ""  # the name of a function in `_BYPASSES_AUTOGRAD` that was called
        self.read_values = False  # whether the network may have read a tensor without an operator

    @property
    def conflict(self) -> str:
        """The name of a function that may make this pass differ from PyTorch's, or "" if none."""
        return self._bypass if self.kernel_values else ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.calls += 1
        handler = self.handlers.get(func)
        if handler and _is_plain_autograd():
            result = self._run_handler(handler, args, kwargs)
            if result is not None:
                return result
        if func in self.python_bodies:
            with self:
                return self.python_bodies[func](*args, **kwargs)
        if func is Tensor.tolist:
            self.read_values = True
        elif func in _BYPASSES_AUTOGRAD:
            self.read_values = True
            self._bypass = _BYPASSES_AUTOGRAD[func]
            # The function may read the tensor's memory, and a deferred tensor has none yet.
            for argument in args:
                if isinstance(argument, Deferred):
                    argument.fill()
        return func(*args, **kwargs)

    def _run_handler(self, handler: Handler, args: Any, kwargs: Any) -> Tensor | None:
        """Return the result of the call, or None if the handler does not accept it."""
        try:
            result = handler(*args, **kwargs)
        except TypeError:  # the call has arguments that the handler does not know
            return None
        if isinstance(result, Operation):
            self.kernel_values += sum(x.numel() for x in result.inputs if x is not None)
            return result.result()
        if result is not None:
            self.kernel_values += result.numel()
        return result


def _without_dispatch(function: Any) -> Any:
    """Return a copy of one of PyTorch's Python functions that runs its own body.

    The original starts by checking `has_torch_function`, and would pass itself back to the mode.
    """
    namespace = function.__globals__ | {"has_torch_function": lambda tensors: False}
    return FunctionType(function.__code__, namespace, argdefs=function.__defaults__)


def _is_plain_autograd() -> bool:
    """False under torch.func, forward-mode AD, autocast or activation checkpointing.

    Our kernels support none of those. Checkpointing would replay the calls outside this mode.
    """
    return not (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_any_autocast_enabled()
        or torch._C._autograd._top_saved_tensors_default_hooks(False)
    )
