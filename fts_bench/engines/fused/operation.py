"""One call of a kernel, and how it joins PyTorch's autograd."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fts_bench.engines.fused.deferred import Deferred, gradient_for

Gradients = Sequence[Tensor | None]
_ORDINARY = (Tensor, nn.Parameter, Deferred)


class Operation(ABC):
    """It may keep what `backward` needs, but not its result, which would keep it alive in turn.

    Its result has the strides that PyTorch's own would have, and memory of its own.
    """

    inputs: tuple[Any, ...]  # tensors, or None

    @abstractmethod
    def forward(self) -> Tensor: ...

    @abstractmethod
    def backward(self, gradient: Tensor) -> Gradients:
        """One for each input. Those that require none may get None."""

    def result(self) -> Tensor:
        if torch.is_grad_enabled():
            return OperationFunction.apply(self, None, *self.inputs)
        return self.forward()


class OperationFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Any, overwritten: Deferred | None, *inputs: Any) -> Tensor:
        """If the operation is in place, it becomes the source of the `overwritten` tensor."""
        ctx.operation, ctx.takes_any_layout = operation, True
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        if overwritten is None:
            return operation.forward()
        ctx.mark_dirty(overwritten)
        overwritten.source = operation
        return overwritten

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        if gradient is None or gradient._is_zerotensor():
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled():
            raise RuntimeError("the kernels cannot be differentiated twice")
        inputs, operation = ctx.saved_tensors, ctx.operation  # the first raises if any has changed
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.operation = None  # so that its memory is used again while it is in the cache
        gradients = operation.backward(gradient.resolve_neg())
        return None, None, *map(gradient_for, inputs, gradients)


def are_plain_fp32(*tensors: Any, device: str = "cpu") -> bool:
    """Whether a kernel can read each one's memory as fp32. None stands for one that is left out."""
    for x in tensors:
        if x is not None and not (
            type(x) in _ORDINARY
            and x.dtype is torch.float32
            and (x.is_cpu if device == "cpu" else x.is_cuda)
            and x.layout is torch.strided
            and not x.is_nested
            and not x.is_neg()
            and x.numel()
        ):
            return False
    return True
