"""Keep the kernels' own layout out of a network's sight.

The kernels for images read and write channels last. The network gets a `Deferred` tensor instead,
with the shape and strides that PyTorch would have given it. A kernel reads the private values
behind it. Any other operator first has them copied into the tensor's own memory, and from then on
it is an ordinary tensor: views of it are views, and writes to it are seen.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

import torch
from torch import Tensor

from fts_bench.user_code.recorder import tensors_in

MIN_DEFERRED_VALUES = 20_000  # for fewer, a copy costs less than the Python that would save it


class Pending(Protocol):
    """Values that are computed only if they are needed, from tensors that no network can change."""

    def values(self) -> Tensor: ...


class Deferred(Tensor):
    source: Tensor | Pending | None = None  # its values, channels last. None once it has its own
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(source: Tensor | Pending, shape: torch.Size) -> "Deferred":
        tensor: Any = Tensor._make_wrapper_subclass(Deferred, shape, dtype=torch.float32)
        # It has no memory yet. Compiled code that asks for its address gets an error.
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        tensor.source = source
        return tensor

    def private_values(self) -> Tensor:
        assert self.source is not None
        if not isinstance(self.source, Tensor):
            self.source = self.source.values()
        return self.source

    def fill(self) -> None:
        if self.source is None:
            return
        with torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch(), torch.no_grad():
            values = self.private_values().clone(memory_format=torch.contiguous_format)
            self.source = None
            self.data = values  # which keeps its place in autograd, and counts as no write

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        for each in tensors_in((args, kwargs)):
            if isinstance(each, Deferred):
                each.fill()
        with torch._C._DisableTorchDispatch():
            return func(*args, **(kwargs or {}))

    # These reach the memory without any operator. `detach` fills it, and gives a plain tensor.
    def data_ptr(self) -> int:
        return self.detach().data_ptr()

    def tolist(self) -> Any:
        return self.detach().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.detach().numpy()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)


def is_deferred(x: object) -> bool:
    """Whether its values are still private."""
    return isinstance(x, Deferred) and x.source is not None


def has_default_layout(x: Tensor) -> bool:
    """Only for such inputs do we know the layout that PyTorch's result would have."""
    return x.stride() == _default_strides(x.shape)


@lru_cache(1024)
def _default_strides(shape: torch.Size) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()


def channels_last(x: Tensor) -> Tensor:
    """The values of a batch of images, channels last, in memory that the network cannot change."""
    if isinstance(x, Deferred) and x.source is not None:
        return x.private_values()
    return x.detach().clone(memory_format=torch.channels_last)


def in_default_layout(values: Tensor) -> Tensor:
    """What the network gets for a kernel's result."""
    if (
        values.dim() != 4
        or values.numel() < MIN_DEFERRED_VALUES
        or values.dtype is not torch.float32
    ):
        return values.clone(memory_format=torch.contiguous_format)
    return Deferred.of(values.detach().contiguous(memory_format=torch.channels_last), values.shape)


def gradient_for(x: Tensor | None, gradient: Tensor | None) -> Tensor | None:
    """A gradient stays channels last only on its way to another kernel."""
    if x is None or gradient is None or _came_from_kernel(x) or not x.is_contiguous():
        return gradient
    return gradient.contiguous()


def _came_from_kernel(x: Tensor) -> bool:
    """Being deferred is not enough: the network's own `autograd.Function` may have returned it."""
    return is_deferred(x) and hasattr(x.grad_fn, "takes_any_layout")


def run_channels_last(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor | None:
    """Call one of PyTorch's functions on private values. None if its inputs are not fit for that.

    The function must give one new tensor, whose values do not depend on its inputs' layout.
    """
    inputs = tensors_in((args, kwargs))
    if kwargs.get("out") is not None or not all(map(has_default_layout, inputs)):
        return None

    def private(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [private(each) for each in argument]
        is_image = isinstance(argument, Tensor) and argument.dim() == 4
        return _ToChannelsLast.apply(argument) if is_image else argument

    return _ToDefaultLayout.apply(function(*private(args), **kwargs))


class _ToChannelsLast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.for_a_kernel = _came_from_kernel(x)
        return channels_last(x).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient if ctx.for_a_kernel else gradient.contiguous()


class _ToDefaultLayout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.takes_any_layout = True
        return in_default_layout(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if gradient.dim() != 4:
            return gradient
        return gradient.contiguous(memory_format=torch.channels_last)
