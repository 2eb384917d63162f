"""One call of a kernel, and how it joins PyTorch's autograd."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

Gradients = Sequence[Tensor | None]


class Operation(ABC):
    """It may keep what `backward` needs, but not its result, which would keep it alive in turn."""

    inputs: tuple[Any, ...]  # tensors, or None

    @abstractmethod
    def forward(self) -> Tensor: ...

    @abstractmethod
    def backward(self, gradient: Tensor) -> Gradients:
        """One for each input. Those that require none may get None."""

    @abstractmethod
    def plain(self, *inputs: Any) -> Tensor:
        """The same in PyTorch's own operations, which can be differentiated twice."""

    def result(self) -> Tensor:
        if torch.is_grad_enabled():
            return Node.apply(self, None, *self.inputs)
        return self.forward()


class Foldable(Operation):
    """One that can take in a sum or an activation that follows, and so save passes over memory.

    It is filled late or never, so filling has no other effect.
    """

    @abstractmethod
    def empty(self) -> Tensor: ...

    @abstractmethod
    def fill(self, out: Tensor) -> None: ...

    def plus(self, other: "Foldable | Tensor") -> "Foldable | None":
        """`other` has this result's shape."""
        return None

    def then(self, activation: Any) -> Operation | None:
        """`activation` is a `Bound`."""
        return None

    def forward(self) -> Tensor:
        self.fill(out := self.empty())
        return out


class Unfilled(Tensor):
    """A foldable's result, which has its memory and its place in autograd from the start.

    Whatever reads it fills it first, even TorchScript, which no function mode sees.
    """

    operation: Foldable | None = None  # until it is filled
    versions: list[int]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def wait_for(self, operation: Foldable) -> None:
        self.operation, self.versions = operation, _versions(operation)

    def fill(self) -> None:
        operation, self.operation = self.operation, None
        if operation:
            if self.versions != _versions(operation):
                raise RuntimeError("scripted code wrote to a tensor that a kernel had yet to read")
            with torch.no_grad(), torch._C.DisableTorchFunction():
                with torch._C._DisableTorchDispatch():
                    out = self.data  # which autograd does not count as a write
                operation.fill(out)

    # PyTorch refuses these three to a subclass. `detach` gives a plain tensor.
    def tolist(self) -> Any:
        return self.detach().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.detach().numpy()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        for tensor in tensors_in(args, kwargs or {}):
            if isinstance(tensor, Unfilled):
                tensor.fill()
        with torch._C._DisableTorchDispatch():
            return func(*args, **(kwargs or {}))


def _versions(operation: Operation) -> list[int]:
    return [tensor._version for tensor in operation.inputs if tensor is not None]


def tensors_in(*given: Any) -> list[Tensor]:
    found = []
    for each in given:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, list | tuple | dict):
            found += tensors_in(*(each.values() if isinstance(each, dict) else each))
    return found


_ORDINARY = (Tensor, nn.Parameter, Unfilled)


def ordinary(*tensors: Any, device: str = "cpu") -> bool:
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


class Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Any, unfilled: Any, *inputs: Any) -> Tensor:
        """`unfilled` is None to compute now, True to wait, or a result that changes in place."""
        ctx.operation = operation
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        if unfilled is None:
            return operation.forward()
        if unfilled is True:
            unfilled = Tensor._make_subclass(Unfilled, operation.empty())
        else:
            ctx.mark_dirty(unfilled)
        unfilled.wait_for(operation)
        return unfilled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        if gradient is None:
            return (None,) * len(ctx.needs_input_grad)
        inputs, operation = ctx.saved_tensors, ctx.operation  # the first raises if any has changed
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.operation = None  # so that its memory is used again while it is in the cache
        if torch.is_grad_enabled() or not _readable(gradient):
            return None, None, *_plain_gradients(operation, inputs, gradient)
        return None, None, *operation.backward(gradient)


def _readable(gradient: Tensor) -> bool:
    """Under vmap it has no memory of its own, and nor have the zeros that some functions give."""
    return torch._C._has_storage(gradient) and not (gradient._is_zerotensor() or gradient.is_neg())


def _plain_gradients(operation: Operation, inputs: Sequence[Any], gradient: Tensor) -> Gradients:
    twice = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through aliases, or an input that another comes from would be counted along both ways.
        aliases = [x.view_as(x) if x is not None and x.requires_grad else x for x in inputs]
        wanted = [x for x in aliases if x is not None and x.requires_grad]
        result = operation.plain(*aliases)
    found = torch.autograd.grad(result, wanted, gradient, create_graph=twice, allow_unused=True)
    by_input = dict(zip(map(id, wanted), found, strict=True))
    return [by_input.get(id(x)) for x in aliases]
