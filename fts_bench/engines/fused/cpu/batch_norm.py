"""`batch_norm` on a CPU, in one operation with any sum and activation that follow it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fts_bench.engines.fused.cpu.channels_last import address, arranged, empty
from fts_bench.engines.fused.deferred import (
    Deferred,
    channels_last,
    has_default_layout,
    in_default_layout,
)
from fts_bench.engines.fused.operation import (
    Gradients,
    Operation,
    OperationFunction,
    are_plain_fp32,
)
from fts_bench.kernels.cpu.dense import batch_norm as kernels
from fts_bench.kernels.cpu.simd import LANES

LEAST_VALUES = 200_000  # for fewer, Python's share outweighs the passes that are saved


class _Term(NamedTuple):
    inputs: tuple[Any, Any, Any]  # x, weight and bias
    x: Tensor  # private, and channels last
    norm: Tensor  # as the kernels describe it
    training: bool
    is_normalised: bool  # or else it is added as it is


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> "FusedBatchNorm | None":
    vectors = weight, bias, running_mean, running_var
    if not (are_plain_fp32(input, *vectors) and input.dim() == 4 and eps > 0):
        return None
    channels, running = input.shape[1], [x for x in vectors[2:] if x is not None]
    if (
        channels % LANES
        or input.numel() < LEAST_VALUES
        or not has_default_layout(input)
        or any(x is not None and (x.shape, x.stride()) != ((channels,), (1,)) for x in vectors)
        or any(x.requires_grad for x in running)
        or len(running) not in ((0, 2) if training else (2,))
        or (training and input.numel() == channels)
    ):
        return None
    x = channels_last(input)
    norm = x.new_empty(4, channels)
    where = address(x), x.nbytes, 4 * channels, *map(address, (norm, *vectors))
    kernels.prepare(*where, bool(training), float(momentum), float(eps))
    return FusedBatchNorm([_Term((input, weight, bias), x, norm, training, True)])


def add(x: Tensor, other: Tensor) -> "FusedBatchNorm | None":
    """`x + other`, as one operation with the batch norm that is to give either."""
    return _sum(x, other) or _sum(other, x)


def add_in_place(x: Tensor, other: Tensor) -> Tensor | None:
    total = _sum(x, other)
    return OperationFunction.apply(total, x, *total.inputs) if total else None


def _sum(x: Tensor, other: Tensor) -> "FusedBatchNorm | None":
    first = pending_batch_norm(x)
    if not first or len(first.terms) > 1 or other is x or not isinstance(other, Tensor):
        return None
    if not (are_plain_fp32(other) and other.shape == x.shape and has_default_layout(other)):
        return None
    second = pending_batch_norm(other)
    if second and len(second.terms) == 1:
        return FusedBatchNorm(first.terms + second.terms)
    values = channels_last(other)
    identity = values.new_zeros(4, values.shape[1])
    identity[1:3] = 1
    return FusedBatchNorm(
        [*first.terms, _Term((other, None, None), values, identity, False, False)]
    )


def pending_batch_norm(x: object) -> "FusedBatchNorm | None":
    """The batch norm that is to give `x`, if a later operation may take it in.

    That operation joins autograd at the norm's inputs, so they must be as the norm found them.
    """
    if not isinstance(x, Deferred) or not isinstance(norm := x.source, FusedBatchNorm):
        return None
    needs_gradient = any(each is not None and each.requires_grad for each in norm.inputs)
    same_grad_mode = x.requires_grad == (needs_gradient and torch.is_grad_enabled())
    return norm if same_grad_mode and norm.versions == _versions(norm.inputs) else None


def _versions(tensors: tuple[Tensor | None, ...]) -> list[int]:
    return [tensor._version for tensor in tensors if tensor is not None]


class FusedBatchNorm(Operation):
    """It keeps only its inputs: to compute the rest again costs less than to store and fetch it."""

    def __init__(self, terms: list[_Term], activation: Any = None) -> None:
        self.terms, self.activation = terms, activation
        own = (x for term in terms for x in term.inputs)
        self.inputs = (*own, *(activation.parameters if activation else ()))
        self.versions = _versions(self.inputs)

    def forward(self) -> Tensor:
        """With no activation it computes nothing yet, so that a sum or activation can join it."""
        if self.activation:
            return in_default_layout(self.values())
        return Deferred.of(self, self.terms[0].x.shape)

    def _new_images(self) -> Tensor:
        return empty(self.terms[0].x.shape)

    def _operands(self) -> tuple[int, ...]:
        x = self.terms[0].x
        places = [address(each) for term in self.terms for each in (term.x, term.norm)]
        return *[*places, 0, 0][:4], x.nbytes, 4 * x.shape[1]

    def values(self) -> Tensor:
        a, out = self.activation, self._new_images()
        activate = (a.value_address, a.width, a.table) if a else (0, 0, 0)
        kernels.forward(*self._operands(), address(out), *activate)
        return out

    def backward(self, gradient: Tensor) -> Gradients:
        a, incoming = self.activation, arranged(gradient)
        channels = incoming.shape[1]
        before = self._new_images() if a else incoming
        learned = a.new_sums() if a and a.program.learned else None
        sums = incoming.new_zeros(2 * len(self.terms), channels).unbind()
        slopes = (a.slope_address, a.width, a.table, address(learned)) if a else (0, 0, 0, 0)
        kernels.backward_sums(
            *self._operands(), *map(address, (incoming, before, sums[0])), *slopes
        )
        found: list[Tensor | None] = []
        for term, dw, db in zip(self.terms, sums[::2], sums[1::2], strict=True):
            x, weight, bias = term.inputs
            dx = before if x.requires_grad else None
            if term.is_normalised and x.requires_grad:
                dx = before if a and term is self.terms[-1] else self._new_images()
                share = term.training * channels / x.numel()
                where = address(term.x), address(term.norm), x.nbytes, 4 * channels
                kernels.backward_input(*where, address(before), address(dw), share, address(dx))
            found += dx, None if weight is None else dw, None if bias is None else db
        return *found, *(a.parameter_gradients(learned) if a else ())
