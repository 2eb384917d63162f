"""`batch_norm` for the fused engine on a CPU, fused with any sum and activation that follow it.

A residual block ends in `activation(batch_norm(a) + b)`, which the network calls in three steps.
To compute them in one pass, `batch_norm` only measures its statistics, and returns a `Deferred`
tensor (../deferred.py) whose values are still pending. An addition or an activation that is given
that tensor then makes a new, larger `FusedBatchNorm` from the same inputs.

`batch_norm`, `add` and `add_in_place` are handlers: they take the arguments of PyTorch's function,
and return None to leave the call to PyTorch.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fts_bench.engines.fused.deferred import (
    Deferred,
    channels_last,
    empty_channels_last,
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
from fts_bench.kernels.cpu.dense.addresses import address_of
from fts_bench.kernels.cpu.dense.batch_norm import NO_ACTIVATION, ActivationCallback, NormTerm
from fts_bench.kernels.cpu.simd import LANES

MIN_VALUES = 200_000  # with fewer, the time spent in Python outweighs the passes that are saved


class _Summand(NamedTuple):
    """A batch norm, or a tensor that is added to one as it is."""

    x: Tensor  # `x`, `weight` and `bias` are the network's tensors, which autograd tracks
    weight: Tensor | None
    bias: Tensor | None
    term: NormTerm  # what the kernels read
    is_normalised: bool
    training: bool = False


class FusedBatchNorm(Operation):
    """The sum of one or two summands, and then the activation if there is one.

    It keeps only its inputs for the backward pass. Recomputing the rest is faster than loading it.
    `activation` is a layer's compiled activation, from activation.py.
    """

    def __init__(self, summands: list[_Summand], activation: Any = None) -> None:
        self.summands = summands
        self.activation = activation
        self._terms = [summand.term for summand in summands]
        self._shape = summands[0].term.x.shape
        inputs: list[Tensor | None] = []
        for summand in summands:
            inputs += [summand.x, summand.weight, summand.bias]
        if activation:
            inputs += activation.parameters
        self.inputs = tuple(inputs)
        self._versions = self._input_versions()

    def followed_by(self, activation: Any) -> "FusedBatchNorm":
        """Returns one operation that computes this one and then the activation."""
        return FusedBatchNorm(self.summands, activation)

    def inputs_are_unchanged(self) -> bool:
        """Whether no input has been modified in place since this operation was made."""
        return self._versions == self._input_versions()

    def _input_versions(self) -> list[int]:
        return [tensor._version for tensor in self.inputs if tensor is not None]

    def forward(self) -> Tensor:
        if self.activation:
            return in_default_layout(self.values())
        # Compute nothing yet, so that a sum or an activation can still be fused with it.
        return Deferred.of(self, self._shape)

    def values(self) -> Tensor:
        """Computes the result, channels last. A `Deferred` tensor calls this when it is read."""
        callback = NO_ACTIVATION
        if activation := self.activation:
            callback = ActivationCallback(
                activation.value_address, activation.width, activation.parameter_addresses()
            )
        output = empty_channels_last(self._shape)
        kernels.forward(self._terms, callback, output)
        return output

    def backward(self, gradient: Tensor) -> Gradients:
        grad_output = gradient.contiguous(memory_format=torch.channels_last)
        activation = self.activation
        if not activation:
            grad_affine = kernels.backward_to_sum(
                self._terms, NO_ACTIVATION, grad_output, grad_output
            )
            return self._summand_gradients(grad_output, grad_affine, may_overwrite=False)

        grad_sum = empty_channels_last(self._shape)
        parameter_sums = activation.new_sums() if activation.program.learned else None
        callback = ActivationCallback(
            activation.slope_address,
            activation.width,
            activation.parameter_addresses(),
            address_of(parameter_sums),
        )
        grad_affine = kernels.backward_to_sum(self._terms, callback, grad_output, grad_sum)
        gradients = self._summand_gradients(grad_sum, grad_affine, may_overwrite=True)
        return [*gradients, *activation.parameter_gradients(parameter_sums)]

    def _summand_gradients(
        self, grad_sum: Tensor, grad_affine: list[tuple[Tensor, Tensor]], may_overwrite: bool
    ) -> Gradients:
        """Returns the gradients of each summand's x, weight and bias, in the order of `inputs`."""
        gradients: list[Tensor | None] = []
        for summand, (grad_weight, grad_bias) in zip(self.summands, grad_affine, strict=True):
            if not summand.x.requires_grad:
                grad_x = None
            elif not summand.is_normalised:
                grad_x = grad_sum
            else:
                # After the last summand, nothing reads `grad_sum` again.
                in_place = may_overwrite and summand is self.summands[-1]
                grad_x = grad_sum if in_place else empty_channels_last(self._shape)
                kernels.backward_to_input(
                    summand.term, summand.training, grad_sum, grad_weight, grad_bias, grad_x
                )
            gradients.append(grad_x)
            gradients.append(None if summand.weight is None else grad_weight)
            gradients.append(None if summand.bias is None else grad_bias)
        return gradients


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> FusedBatchNorm | None:
    """Handles batch norm of images that have a multiple of 16 channels.

    Invalid arguments are left to PyTorch too, so that the user gets PyTorch's error.
    """
    if not (_supports_tensors(input, weight, bias, running_mean, running_var) and eps > 0):
        return None
    if not _can_get_statistics(input, running_mean, running_var, training):
        return None
    x = channels_last(input)
    term = kernels.normalised_term(
        x, weight, bias, running_mean, running_var, bool(training), float(momentum), float(eps)
    )
    summand = _Summand(input, weight, bias, term, is_normalised=True, training=training)
    return FusedBatchNorm([summand])


def _supports_tensors(x: Tensor, *per_channel: Tensor | None) -> bool:
    if not (are_plain_fp32(x, *per_channel) and x.dim() == 4):
        return False
    channels = x.shape[1]
    vectors = [vector for vector in per_channel if vector is not None]
    return (
        channels % LANES == 0
        and x.numel() >= MIN_VALUES
        and has_default_layout(x)
        and all(vector.shape == (channels,) and vector.stride() == (1,) for vector in vectors)
    )


def _can_get_statistics(
    x: Tensor, running_mean: Tensor | None, running_var: Tensor | None, training: bool
) -> bool:
    if training and x.numel() == x.shape[1]:  # one value for each channel has no variance
        return False
    if running_mean is None and running_var is None:
        return training
    if running_mean is None or running_var is None:
        return False
    return not (running_mean.requires_grad or running_var.requires_grad)


def add(x: Tensor, other: Tensor) -> FusedBatchNorm | None:
    """Handles `x + other`, if either is a batch norm that has not been computed yet."""
    return _add_to_pending(x, other) or _add_to_pending(other, x)


def add_in_place(x: Tensor, other: Tensor) -> Tensor | None:
    """Handles `x += other`, if `x` is a batch norm that has not been computed yet."""
    fused = _add_to_pending(x, other)
    if fused is None:
        return None
    return OperationFunction.apply(fused, x, *fused.inputs)


def _add_to_pending(x: Tensor, other: Tensor) -> FusedBatchNorm | None:
    first = pending_batch_norm(x)
    if first is None or len(first.summands) > 1:  # the kernels add at most two terms
        return None
    if other is x or not isinstance(other, Tensor):
        return None
    if not (are_plain_fp32(other) and other.shape == x.shape and has_default_layout(other)):
        return None
    second = pending_batch_norm(other)
    if second is not None and len(second.summands) == 1:
        return FusedBatchNorm(first.summands + second.summands)
    term = kernels.identity_term(channels_last(other))
    shortcut = _Summand(other, weight=None, bias=None, term=term, is_normalised=False)
    return FusedBatchNorm([*first.summands, shortcut])


def pending_batch_norm(x: object) -> FusedBatchNorm | None:
    """Returns the batch norm that has yet to compute `x`, if a later step can be fused with it.

    The fused operation joins autograd at the batch norm's inputs. That is only right if they have
    not been modified since, and if gradients have not been switched on or off.
    """
    if not (isinstance(x, Deferred) and isinstance(x.source, FusedBatchNorm)):
        return None
    norm = x.source
    inputs_require_grad = any(tensor is not None and tensor.requires_grad for tensor in norm.inputs)
    same_grad_mode = x.requires_grad == (inputs_require_grad and torch.is_grad_enabled())
    return norm if same_grad_mode and norm.inputs_are_unchanged() else None
