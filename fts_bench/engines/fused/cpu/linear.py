"""`linear`, `matmul` and `bmm` for the fused engine on a CPU: handlers and autograd operations.

A handler takes the arguments of PyTorch's function. It returns an operation that runs our kernels,
or None to leave the call to PyTorch.
"""

from torch import Tensor

from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.dense.products import MatrixView, batched_product, product_into

# Multiplications in a product. With fewer, PyTorch is done before Python has called a kernel.
MIN_MULTIPLICATIONS = 400_000


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Operation | None:
    """Handles `functional.linear`, for an input and a weight with any strides."""
    supported = (
        weight.dim() == 2
        and input.numel() * weight.shape[0] >= MIN_MULTIPLICATIONS
        and are_plain_fp32(input, weight, bias)
        and input.shape[-1:] == weight.shape[1:]
        and (bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous()))
    )
    return FusedLinear(input, weight, bias) if supported else None


def matmul(input: Tensor, other: Tensor) -> Operation | None:
    """Handles `input @ other`, where `other` is a matrix or both have the same batch axes."""
    if input is None or other is None or not are_plain_fp32(input, other):
        return None
    if other.dim() == 2:
        return linear(input, other.t())
    supported = (
        input.dim() in (3, 4)
        and other.dim() == input.dim()
        and other.shape[:-2] == input.shape[:-2]
        and other.shape[-2] == input.shape[-1]
        and input.numel() * other.shape[-1] >= MIN_MULTIPLICATIONS
    )
    return FusedBatchedProduct(input, other) if supported else None


def bmm(input: Tensor, mat2: Tensor) -> Operation | None:
    """Handles `torch.bmm`."""
    return matmul(input, mat2) if input.dim() == mat2.dim() == 3 else None


class FusedLinear(Operation):
    """`x @ weight.T + bias`, where all of the leading axes of `x` count as rows.

    It describes matrices by address and strides instead of making tensor views. Each product
    pushes PyTorch's own code out of the cache, so that even a view is slow after it.
    """

    def __init__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.inputs = (x, weight, bias)
        self.out_features, self.in_features = weight.shape
        self.rows = x.numel() // self.in_features

    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        self.x = _with_evenly_spaced_rows(x)
        output = x.new_empty((*x.shape[:-1], self.out_features))
        shape = (self.rows, self.out_features, self.in_features)
        product_into(output, _matrix(self.x), _transposed_matrix(weight), shape, bias)
        return output

    def backward(self, gradient: Tensor) -> Gradients:
        x, weight, bias = self.inputs
        # Check the layout again, since the network may have assigned to `x.data` in the meantime.
        x_rows = _with_evenly_spaced_rows(self.x)
        gradient = _with_evenly_spaced_rows(gradient)
        grad_x = grad_weight = grad_bias = None
        if bias is not None and bias.requires_grad:
            grad_bias = gradient.reshape(self.rows, self.out_features).sum(0)
        if weight.requires_grad:
            grad_weight = x.new_empty((self.out_features, self.in_features))
            shape = (self.out_features, self.in_features, self.rows)
            product_into(grad_weight, _transposed_matrix(gradient), _matrix(x_rows), shape)
        if x.requires_grad:  # last, so that the previous layer finds it in the cache
            grad_x = x.new_empty(x.shape)
            shape = (self.rows, self.in_features, self.out_features)
            product_into(grad_x, _matrix(gradient), _matrix(weight), shape)
        return grad_x, grad_weight, grad_bias


def _with_evenly_spaced_rows(x: Tensor) -> Tensor:
    """Returns `x`, or a copy of it, that can be read as one [rows, features] matrix."""
    return x if x.dim() == 2 else x.contiguous()


def _matrix(x: Tensor) -> MatrixView:
    """Describes a matrix, or a contiguous tensor, as [rows, features]."""
    if x.dim() == 2:
        row_stride, column_stride = x.stride()
        return x.data_ptr(), row_stride, column_stride
    return x.data_ptr(), x.shape[-1], 1


def _transposed_matrix(x: Tensor) -> MatrixView:
    address, row_stride, column_stride = _matrix(x)
    return address, column_stride, row_stride


class FusedBatchedProduct(Operation):
    """`left @ right`, for two tensors with the same batch axes."""

    def __init__(self, left: Tensor, right: Tensor) -> None:
        self.inputs = (left, right)

    def forward(self) -> Tensor:
        left, right = self.inputs
        return batched_product(left, right)

    def backward(self, gradient: Tensor) -> Gradients:
        left, right = self.inputs
        grad_left = batched_product(gradient, right.mT) if left.requires_grad else None
        grad_right = batched_product(left.mT, gradient) if right.requires_grad else None
        return grad_left, grad_right
