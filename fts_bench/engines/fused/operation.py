"""`Operation`, one call of one of our kernels, and the autograd function that runs any of them.

To add a kernel to the fused engine, subclass `Operation`, and write a handler that returns one for
the calls that it supports. `cpu/handlers.py` lists the handlers.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fts_bench.engines.fused.deferred import Deferred, gradient_for

Gradients = Sequence[Tensor | None]
_PLAIN_TENSOR_TYPES = (Tensor, nn.Parameter, Deferred)


class Operation(ABC):
    """The forward and backward pass of one call, such as one linear layer on one batch.

    An operation may keep whatever `backward` needs, except its own result. The result refers to
    the operation through autograd, so that would make a reference cycle.
    """

    inputs: tuple[Any, ...]  # the tensors to differentiate by. None stands for an absent one

    @abstractmethod
    def forward(self) -> Tensor:
        """Return the result, in new memory and with the strides that PyTorch's would have."""

    @abstractmethod
    def backward(self, gradient: Tensor) -> Gradients:
        """Return a gradient for each of `inputs`. It may be None where none is required."""

    def result(self) -> Tensor:
        """Run `forward`, and record it in autograd's graph if gradients are enabled."""
        if torch.is_grad_enabled():
            return OperationFunction.apply(self, None, *self.inputs)
        return self.forward()


class OperationFunction(torch.autograd.Function):
    """Makes an `Operation` a node of autograd's graph."""

    @staticmethod
    def forward(ctx: Any, operation: Any, overwritten: Deferred | None, *inputs: Any) -> Tensor:
        """`overwritten` is the tensor that an in-place operation writes to, and otherwise None."""
        ctx.operation = operation
        ctx.takes_any_layout = True  # tells `gradient_for` that our gradient may be channels last
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        if overwritten is None:
            return operation.forward()
        # Nothing is computed yet. The tensor asks the operation for its values when it needs them.
        ctx.mark_dirty(overwritten)
        overwritten.source = operation
        return overwritten

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        if gradient is None or gradient._is_zerotensor():
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled():
            raise RuntimeError("the kernels cannot be differentiated twice")
        inputs = ctx.saved_tensors  # this raises if any of them has been modified in place
        operation = ctx.operation
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            # Free the operation's tensors early, so their memory is reused while still in cache.
            ctx.operation = None
        gradients = operation.backward(gradient.resolve_neg())
        return None, None, *map(gradient_for, inputs, gradients)


def are_plain_fp32(*tensors: Any, device: str = "cpu") -> bool:
    """Whether each is a non-empty fp32 tensor on this device, whose memory a kernel can read.

    None is accepted too, for an optional argument such as a bias. `device` is "cpu" or "cuda".
    """
    for x in tensors:
        if x is None:
            continue
        is_plain = (
            type(x) in _PLAIN_TENSOR_TYPES
            and x.dtype is torch.float32
            and (x.is_cpu if device == "cpu" else x.is_cuda)
            and x.layout is torch.strided
            and not x.is_nested
            and not x.is_neg()  # a lazy negation, which the memory does not show
            and x.numel() > 0
        )
        if not is_plain:
            return False
    return True
