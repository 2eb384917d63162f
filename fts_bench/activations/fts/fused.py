"""FTS on CUDA: one Triton kernel forward and one backward, which keep only the input."""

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

BLOCK = 1024


@triton.jit
def _load(pointer: tl.tensor, at: tl.tensor, count: tl.tensor) -> tl.tensor:
    x = tl.load(pointer + at, at < count, 0.0)
    if x.dtype != tl.float64:
        x = x.to(tl.float32)
    return x


@triton.jit
def forward_kernel(
    inputs: tl.tensor,
    outputs: tl.tensor,
    learned: tl.tensor,  # a pointer to T, or None
    fixed: tl.float64,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = _load(inputs, at, count)
    x = tl.where(x < 0, 0.0, x)
    threshold = tl.full((), fixed, x.dtype) if learned is None else tl.load(learned).to(x.dtype)
    tl.store(outputs + at, x / (1 + tl.exp(-x)) + threshold, at < count)


@triton.jit
def backward_kernel(
    inputs: tl.tensor,
    incoming: tl.tensor,
    outgoing: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = _load(inputs, at, count)
    sigma = 1 / (1 + tl.exp(-tl.abs(x)))
    gradient = _load(incoming, at, count) * sigma * (1 + x * (1 - sigma))
    tl.store(outgoing + at, tl.where(x < 0, 0.0, gradient), at < count)


def _launch(kernel: Any, x: Tensor, *arguments: Any) -> None:
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
        kernel[(triton.cdiv(x.numel(), BLOCK),)](x, *arguments, x.numel(), BLOCK)


def _laid_out_like(model: Tensor, x: Tensor) -> Tensor:
    """The kernels walk memory in order, so any dense layout will do if all tensors share it."""
    return x if x.stride() == model.stride() else torch.empty_like(model).copy_(x)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, threshold: float | Tensor) -> Tensor:
        ctx.save_for_backward(x)
        y = torch.empty_like(x)
        given = (threshold, 0.0) if isinstance(threshold, Tensor) else (None, float(threshold))
        _launch(forward_kernel, _laid_out_like(y, x), y, *given)
        return y

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x,), outgoing = ctx.saved_tensors, None
        if ctx.needs_input_grad[0] and (torch.is_grad_enabled() or not _is_plain(incoming)):
            # A kernel has no derivative of its own, and cannot read a batched gradient.
            positive = torch.where(x < 0, 0, x)
            sigma = positive.sigmoid()
            outgoing = torch.where(x < 0, 0, incoming * sigma * (1 + positive * (1 - sigma)))
        elif ctx.needs_input_grad[0]:
            outgoing = torch.empty_like(x)
            x, dense = (_laid_out_like(outgoing, tensor) for tensor in (x, incoming))
            _launch(backward_kernel, x, dense, outgoing)
        wide = torch.promote_types(x.dtype, torch.float32)
        return outgoing, incoming.sum(dtype=wide) if ctx.needs_input_grad[1] else None


def _is_plain(x: Tensor) -> bool:
    """Real memory, with no transform or tracer that has to see each operation."""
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
def _builds(device: torch.device) -> bool:
    try:
        x = torch.zeros(16, dtype=torch.float32, device=device)
        _launch(forward_kernel, x, torch.empty_like(x), None, 0.0)
    except Exception as error:  # Triton needs a C compiler, and a card that it supports
        warnings.warn(f"FTS is not fused: Triton failed ({summary(error)}).", stacklevel=4)
        return False
    return True


def fused_fts(x: Tensor, threshold: float | Tensor) -> Tensor:
    near = not isinstance(threshold, Tensor) or threshold.device == x.device
    if _is_plain(x) and x.is_floating_point() and x.numel() and near and _builds(x.device):
        return _Fused.apply(x, threshold)
    return plain_fts(x, threshold)
