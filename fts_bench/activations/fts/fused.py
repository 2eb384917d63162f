"""Flatten-T Swish (FTS) on a GPU, as one Triton kernel forward and one backward.

Only the input is saved for the backward pass. Whatever the kernels cannot handle falls back to the
plain PyTorch definition.
"""

import warnings
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from fts_bench.activations.fts.definition import plain_fts
from fts_bench.util.errors import summary

_BLOCK_SIZE = 1024


def fused_fts(x: Tensor, threshold: float | Tensor) -> Tensor:
    """Return FTS of `x`, computed by the kernels if they can take it and by PyTorch otherwise."""
    same_device = not isinstance(threshold, Tensor) or threshold.device == x.device
    suits_kernels = _is_plain_tensor(x) and x.is_floating_point() and x.numel() > 0 and same_device
    if suits_kernels and _triton_works(x.device):
        return _FusedFTS.apply(x, threshold)
    return plain_fts(x, threshold)


@triton.jit
def _load_widened(pointer: tl.tensor, offsets: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Load a block, and widen half precision to fp32."""
    x = tl.load(pointer + offsets, offsets < count, 0.0)
    if x.dtype != tl.float64:
        x = x.to(tl.float32)
    return x


@triton.jit
def forward_kernel(
    inputs: tl.tensor,
    outputs: tl.tensor,
    threshold_pointer: tl.tensor,  # None if the threshold is a plain number
    threshold_number: tl.float64,
    count: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Store FTS of each of the `count` inputs."""
    offsets = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    x = _load_widened(inputs, offsets, count)
    x = tl.where(x < 0, 0.0, x)
    if threshold_pointer is None:
        threshold = tl.full((), threshold_number, x.dtype)
    else:
        threshold = tl.load(threshold_pointer).to(x.dtype)
    tl.store(outputs + offsets, x / (1 + tl.exp(-x)) + threshold, offsets < count)


@triton.jit
def backward_kernel(
    inputs: tl.tensor,
    output_gradient: tl.tensor,
    input_gradient: tl.tensor,
    count: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Store the gradient of each of the `count` inputs."""
    offsets = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    x = _load_widened(inputs, offsets, count)
    sigmoid = 1 / (1 + tl.exp(-tl.abs(x)))  # needed only for x ≥ 0; abs keeps exp from overflowing
    gradient = _load_widened(output_gradient, offsets, count) * sigmoid * (1 + x * (1 - sigmoid))
    tl.store(input_gradient + offsets, tl.where(x < 0, 0.0, gradient), offsets < count)


class _FusedFTS(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, threshold: float | Tensor) -> Tensor:
        ctx.save_for_backward(x)
        y = torch.empty_like(x)
        x = _with_strides_of(y, x)
        if isinstance(threshold, Tensor):
            _launch(forward_kernel, x, y, threshold, 0.0)
        else:
            _launch(forward_kernel, x, y, None, float(threshold))
        return y

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x,) = ctx.saved_tensors
        input_gradient = threshold_gradient = None
        if ctx.needs_input_grad[0]:
            input_gradient = _input_gradient(x, output_gradient)
        if ctx.needs_input_grad[1]:
            at_least_fp32 = torch.promote_types(x.dtype, torch.float32)
            threshold_gradient = output_gradient.sum(dtype=at_least_fp32)
        return input_gradient, threshold_gradient


def _input_gradient(x: Tensor, output_gradient: Tensor) -> Tensor:
    # The kernel cannot be differentiated again, nor read a gradient that `vmap` has batched.
    if torch.is_grad_enabled() or not _is_plain_tensor(output_gradient):
        positive = torch.where(x < 0, 0, x)
        sigmoid = positive.sigmoid()
        return torch.where(x < 0, 0, output_gradient * sigmoid * (1 + positive * (1 - sigmoid)))

    input_gradient = torch.empty_like(x)
    x = _with_strides_of(input_gradient, x)
    output_gradient = _with_strides_of(input_gradient, output_gradient)
    _launch(backward_kernel, x, output_gradient, input_gradient)
    return input_gradient


def _launch(kernel: Any, x: Tensor, *arguments: Any) -> None:
    """Launch one of the kernels over all elements of `x`, on its device."""
    grid = (triton.cdiv(x.numel(), _BLOCK_SIZE),)
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
        kernel[grid](x, *arguments, x.numel(), _BLOCK_SIZE)


def _with_strides_of(template: Tensor, x: Tensor) -> Tensor:
    """Return `x` in the memory layout of `template`, copying it only if they differ.

    The kernels walk memory in order, so any dense layout will do if all their tensors share it.
    """
    if x.stride() == template.stride():
        return x
    return torch.empty_like(template).copy_(x)


def _is_plain_tensor(x: Tensor) -> bool:
    """Whether `x` is ordinary memory, with no transform or tracer that must see each operation."""
    return (
        type(x) in (Tensor, nn.Parameter)
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and torch._C._has_storage(x)
        and not x.is_nested
        and torch.autograd.forward_ad._current_level < 0
        and not torch.jit.is_tracing()
    )


@cache
def _triton_works(device: torch.device) -> bool:
    """Whether Triton can compile and launch a kernel on this device. Warns once if it cannot."""
    try:
        x = torch.zeros(16, dtype=torch.float32, device=device)
        _launch(forward_kernel, x, torch.empty_like(x), None, 0.0)
    except Exception as error:  # Triton needs a C compiler, and a GPU that it supports
        warnings.warn(f"FTS is not fused: Triton failed ({summary(error)}).", stacklevel=4)
        return False
    return True
