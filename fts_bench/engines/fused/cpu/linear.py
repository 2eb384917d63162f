"""Linear layers and matrix products on a CPU."""

from torch import Tensor

from fts_bench.engines.fused.operation import Gradients, Operation, are_plain_fp32
from fts_bench.kernels.cpu.dense.products import Strided, product, product_into

# Multiplications. With fewer, PyTorch is done before Python has called a kernel.
LEAST_WORK = 400_000


class Linear(Operation):
    """It makes no views: after each product PyTorch's code is out of the cache, and slow."""

    def __init__(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.inputs = x, weight, bias

    def forward(self) -> Tensor:
        x, weight, bias = self.inputs
        (outputs, inputs), (across, down) = weight.shape, weight.stride()
        self.sizes = rows, _, _ = x.numel() // inputs, inputs, outputs
        self.x, given = _as_rows(x, inputs)
        out, turned = x.new_empty((*x.shape[:-1], outputs)), (weight.data_ptr(), down, across)
        return product_into(out, given, turned, (rows, outputs, inputs), bias)

    def backward(self, gradient: Tensor) -> Gradients:
        (x, weight, bias), (rows, inputs, outputs) = self.inputs, self.sizes
        gradient, (address, down, across) = _as_rows(gradient, outputs)
        # No address is kept from the forward pass: the network may since have set `.data`.
        (_x, given), (_, weights) = _as_rows(self.x, inputs), _as_rows(weight, inputs)
        of_x = of_weight = of_bias = None
        if bias is not None and bias.requires_grad:
            of_bias = gradient.reshape(rows, outputs).sum(0)
        if weight.requires_grad:
            of_weight = x.new_empty((outputs, inputs))
            product_into(of_weight, (address, across, down), given, (outputs, inputs, rows))
        if x.requires_grad:  # last, so that the layer below finds it in the cache
            of_x = x.new_empty(x.shape)
            product_into(of_x, (address, down, across), weights, self.sizes)
        return of_x, of_weight, of_bias


def _as_rows(x: Tensor, width: int) -> tuple[Tensor, Strided]:
    """With the tensor that holds them."""
    if x.dim() == 2:
        down, across = x.stride()
        return x, (x.data_ptr(), down, across)
    x = x.contiguous()
    return x, (x.data_ptr(), width, 1)


class Stacked(Operation):
    def __init__(self, left: Tensor, right: Tensor) -> None:
        self.inputs = left, right

    def forward(self) -> Tensor:
        return product(*self.inputs)

    def backward(self, gradient: Tensor) -> Gradients:
        left, right = self.inputs
        return (
            product(gradient, right.mT) if left.requires_grad else None,
            product(left.mT, gradient) if right.requires_grad else None,
        )


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Operation | None:
    fits = (
        weight.dim() == 2
        and input.numel() * weight.shape[0] >= LEAST_WORK
        and are_plain_fp32(input, weight, bias)
        and input.shape[-1:] == weight.shape[1:]
        and (bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous()))
    )
    return Linear(input, weight, bias) if fits else None


def matmul(input: Tensor, other: Tensor) -> Operation | None:
    if input is None or other is None or not are_plain_fp32(input, other):
        return None
    if other.dim() == 2:
        return linear(input, other.t())
    fits = (
        input.dim() == other.dim() in (3, 4)
        and (*input.shape[:-2], input.shape[-1]) == other.shape[:-1]
        and input.numel() * other.shape[-1] >= LEAST_WORK
    )
    return Stacked(input, other) if fits else None


def bmm(input: Tensor, mat2: Tensor) -> Operation | None:
    return matmul(input, mat2) if input.dim() == mat2.dim() == 3 else None
