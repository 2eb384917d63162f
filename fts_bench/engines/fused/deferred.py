"""Let the image kernels work in channels-last layout, without the network ever seeing it.

A network may depend on PyTorch's default layout, for example by calling `view`. Converting after
every kernel would be slow, so a kernel returns a `Deferred` tensor instead. That has the default
strides but no memory yet, and holds the real, channels-last values privately.

The next kernel reads those private values directly. Any other operator first triggers `fill`,
which copies them into the tensor's own memory. From then on it behaves as a normal tensor.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Protocol

import torch
from torch import Tensor

from fts_bench.user_code.recorder import tensors_in

# For a smaller tensor, copying it costs less than the Python code that would avoid the copy.
MIN_DEFERRED_VALUES = 20_000


class PendingValues(Protocol):
    """A result that is computed only if it is needed, such as a batch norm's.

    It must read only private tensors, because the network may change any other in the meantime.
    """

    def values(self) -> Tensor: ...


class Deferred(Tensor):
    """A batch of images in the default layout, whose values are copied into it on first use."""

    # The private values, channels last, or what will compute them. None once the tensor is filled.
    source: Tensor | PendingValues | None = None
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(source: Tensor | PendingValues, shape: torch.Size) -> "Deferred":
        """Return an unfilled tensor of this shape, which will take its values from `source`."""
        tensor: Any = Tensor._make_wrapper_subclass(Deferred, shape, dtype=torch.float32)
        # Compiled code that asks for the missing memory should get an error, not a null pointer.
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        tensor.source = source
        return tensor

    def private_values(self) -> Tensor:
        """Return the channels-last values of an unfilled tensor, computing them if necessary."""
        assert self.source is not None
        if not isinstance(self.source, Tensor):
            self.source = self.source.values()
        return self.source

    def fill(self) -> None:
        """Give the tensor its own memory, in the default layout, unless it already has that."""
        if self.source is None:
            return
        with torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch(), torch.no_grad():
            values = self.private_values().clone(memory_format=torch.contiguous_format)
            self.source = None
            # Assigning to `data` keeps the tensor's place in autograd, and is not seen as a write.
            self.data = values

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """PyTorch calls this for every operator that has a `Deferred` argument."""
        for tensor in tensors_in((args, kwargs)):
            if isinstance(tensor, Deferred):
                tensor.fill()
        with torch._C._DisableTorchDispatch():
            return func(*args, **(kwargs or {}))

    # These methods read memory without calling an operator, so nothing would fill the tensor.
    # `detach` is an operator: it fills the tensor, and returns a plain one.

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
    """Whether `x` is a `Deferred` tensor that has not been filled."""
    return isinstance(x, Deferred) and x.source is not None


def has_default_layout(x: Tensor) -> bool:
    """Whether `x` has exactly the strides of a new tensor of its shape.

    The image kernels take only such inputs, because we know the layout of PyTorch's result only
    for those. `is_contiguous` would not do: it ignores the stride of an axis of size 1.
    """
    return x.stride() == _default_strides(x.shape)


@lru_cache(1024)
def _default_strides(shape: torch.Size) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()


def empty_channels_last(shape: Sequence[int]) -> Tensor:
    """Return uninitialised memory for a CPU kernel's result, [images, channels, height, width]."""
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


def channels_last(x: Tensor) -> Tensor:
    """Return a batch of images channels last, in memory that the network cannot change."""
    if isinstance(x, Deferred) and x.source is not None:
        return x.private_values()
    return x.detach().clone(memory_format=torch.channels_last)


def in_default_layout(values: Tensor) -> Tensor:
    """Return a kernel's result as the network should see it: deferred if large, or else copied."""
    is_image_batch = values.dim() == 4 and values.dtype is torch.float32
    if is_image_batch and values.numel() >= MIN_DEFERRED_VALUES:
        private = values.detach().contiguous(memory_format=torch.channels_last)
        return Deferred.of(private, values.shape)
    return values.clone(memory_format=torch.contiguous_format)


def gradient_for(x: Tensor | None, gradient: Tensor | None) -> Tensor | None:
    """Return the gradient of a kernel's input `x`, in the layout that its receiver expects.

    It stays channels last on its way to another kernel. Other code expects the layout of `x`.
    """
    if x is None or gradient is None:
        return gradient
    if x.is_contiguous() and not _came_from_kernel(x):
        return gradient.contiguous()
    return gradient


def _came_from_kernel(x: Tensor) -> bool:
    # Being deferred is not enough: the network's own `autograd.Function` may have passed it on.
    return is_deferred(x) and hasattr(x.grad_fn, "takes_any_layout")


def run_channels_last(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor | None:
    """Call a PyTorch function on channels-last inputs, and return its result as `Deferred`.

    The function must return one new tensor, whose values do not depend on its inputs' layout.
    Returns None, without calling it, if there is an `out` or an input in an unusual layout.
    """
    inputs = tensors_in((args, kwargs))
    if kwargs.get("out") is not None or not all(map(has_default_layout, inputs)):
        return None
    result = function(*_images_to_channels_last(args), **kwargs)
    return _ToDefaultLayout.apply(result)


def _images_to_channels_last(argument: Any) -> Any:
    """Convert each 4-D tensor, also inside a list such as the one that `torch.cat` takes."""
    if isinstance(argument, list | tuple):
        return [_images_to_channels_last(item) for item in argument]
    if isinstance(argument, Tensor) and argument.dim() == 4:
        return _ToChannelsLast.apply(argument)
    return argument


class _ToChannelsLast(torch.autograd.Function):
    """A differentiable `channels_last`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.came_from_kernel = _came_from_kernel(x)
        return channels_last(x).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient if ctx.came_from_kernel else gradient.contiguous()


class _ToDefaultLayout(torch.autograd.Function):
    """A differentiable `in_default_layout`."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.takes_any_layout = True  # see `_came_from_kernel`
        return in_default_layout(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if gradient.dim() != 4:
            return gradient
        return gradient.contiguous(memory_format=torch.channels_last)
