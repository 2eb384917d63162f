"""`scaled_dot_product_attention` for the fused engine on a CPU: its handler and autograd operation.

A handler takes the arguments of PyTorch's function. It returns an operation that runs our kernels,
or None to leave the call to PyTorch.
"""

from torch import Tensor

from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.dense import attention as kernels

# Multiplications for the scores. With fewer, PyTorch is done before Python has called a kernel.
MIN_MULTIPLICATIONS = 100_000


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Operation | None:
    """Handles full or causal attention that has no mask, dropout or broadcasting."""
    if attn_mask is not None or dropout_p or not are_plain_fp32(query, key, value):
        return None
    if not all(_has_supported_layout(tensor) for tensor in (query, key, value)):
        return None
    batch, heads, queries, width = query.shape
    keys = key.shape[2]
    if not key.shape == value.shape == (batch, heads, keys, width):
        return None
    if is_causal and queries != keys:
        return None
    if query.numel() * keys < MIN_MULTIPLICATIONS:
        return None
    if scale is None:
        scale = width**-0.5
    return FusedAttention(query, key, value, is_causal, scale)


def _has_supported_layout(x: Tensor) -> bool:
    """Whether `x` is [batch, heads, length, width], and only its last axis is the innermost."""
    return x.dim() == 4 and x.stride(3) == 1 and min(x.stride()[:3]) > 1


class FusedAttention(Operation):
    """Attention that keeps only its inputs for the backward pass, and not its weights."""

    def __init__(
        self, query: Tensor, key: Tensor, value: Tensor, causal: bool, scale: float
    ) -> None:
        self.inputs = (query, key, value)
        self.causal = causal
        self.scale = scale

    def forward(self) -> Tensor:
        query, key, value = self.inputs
        return kernels.forward(query, key, value, self.causal, self.scale)

    def backward(self, gradient: Tensor) -> Gradients:
        query, key, value = self.inputs
        return kernels.backward(query, key, value, gradient, self.causal, self.scale)
