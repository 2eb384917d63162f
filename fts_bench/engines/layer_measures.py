"""Measures a PyTorch network's activation layers: their outputs, slopes and gradients.

A *layer* is one call of the activation in a forward pass. A *unit* is a feature or a channel. A
*pair* is one unit on one example, and at one position of an image or a text. A unit or a pair is
*flat* if its slope is negligible.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fts_bench.core.dataset import Split
from fts_bench.core.records import NEGLIGIBLE_SLOPE, LayerState, LayerStatistics, finite_or_none
from fts_bench.core.task import Task
from fts_bench.user_code.analysis.units import unit_axis
from fts_bench.user_code.networks.inputs import (
    USER_CODE_EVALUATION_ROWS,
    as_tensor,
    evaluation_batches,
)
from fts_bench.user_code.networks.network import Network

# Slopes are looked at between ±1,000, on a grid that is finest near 0.
_GRID_POWERS_OF_TEN = (-3, 3)
_GRID_POINTS_PER_SIDE = 4096
# A slope "keeps growing" if it is this much steeper on the whole grid than on its inner half.
_GROWTH = 1.2
# Leaky ReLU's slope of 0.01 is exactly at the limit. This keeps rounding from making it negligible.
_JUST_UNDER = 0.9999


class _Call(NamedTuple):
    activation: nn.Module
    x: Tensor  # its input. A gradient with respect to it has passed through the activation


def layer_states(network: Network, task: Task, probe: Split, device: str) -> list[LayerState]:
    """Return each layer's state on the probe batch, without dropout."""
    network.eval()
    if len(probe) > 1:
        # Normalise as training does. Running averages lag behind, and mean nothing at the start.
        for module in network.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.train()

    tallies: list[_Tally] = []
    for inputs, labels in _batches(probe, device):
        outputs, calls = _recorded_pass(network, network, inputs)
        summed_loss, _ = task.score(outputs, labels)
        gradients = _gradients(summed_loss, calls)
        for call in calls[len(tallies) :]:
            reference = _reference_slope(call)
            tallies.append(_Tally(unit_axis(call.x), _JUST_UNDER * NEGLIGIBLE_SLOPE * reference))
        for tally, call, gradient in zip(tallies, calls, gradients, strict=False):
            tally.add(call)
            tally.add_gradient(gradient, len(inputs))
    return [tally.state() for tally in tallies]


def layer_statistics(network: Network, split: Split, device: str) -> list[LayerStatistics]:
    """Return each layer's mean and its slopes that are exactly 0, as in an evaluation."""
    network.eval()
    # `unit_axis` reads autograd's graph, which two examples are enough to build.
    _, sample_calls = _recorded_pass(network, network, as_tensor(split.inputs[:2], device))
    tallies = [_Tally(unit_axis(call.x), flat_slope=0) for call in sample_calls]
    for inputs, _ in _batches(split, device):
        _, calls = _recorded_pass(network, network.predict, inputs)
        # A network may call its activation more often on this batch than on the sample.
        tallies += [_Tally(unit_axis(call.x), flat_slope=0) for call in calls[len(tallies) :]]
        for tally, call in zip(tallies, calls, strict=False):
            tally.add(call)
    return [tally.statistics() for tally in tallies if tally.pairs]


class _Tally:
    """Running totals for one layer. A slope is flat if its size is at most `flat_slope`."""

    def __init__(self, axis: int, flat_slope: float) -> None:
        self.axis = axis  # where the units lie in the layer's input
        self.flat_slope = flat_slope
        self.pairs = 0
        self.flat_pairs = 0
        self.steepest_by_unit = torch.zeros(())
        self.mean = 0.0
        self.squared_deviations = 0.0  # from the mean, summed
        self.examples = 0
        self.squared_gradients = 0.0

    def add(self, call: _Call) -> None:
        """Count a batch's outputs and slopes."""
        value, slope = _value_and_steepness(call.activation, call.x, self.axis)
        self.flat_pairs += int(torch.count_nonzero(slope <= self.flat_slope))
        other_axes = [axis for axis in range(slope.dim()) if axis != self.axis % slope.dim()]
        steepest = slope.amax(other_axes) if other_axes else slope
        self.steepest_by_unit = torch.maximum(self.steepest_by_unit, steepest.cpu())

        # Merge variances, since a sum of squares would lose a saturated layer's tiny spread.
        pairs, mean = value.numel(), value.mean().item()
        shift, share = mean - self.mean, pairs / (self.pairs + pairs)
        self.squared_deviations += _sum_of_squares(value - mean)
        self.squared_deviations += shift * shift * self.pairs * share
        self.mean += shift * share
        self.pairs += pairs

    def add_gradient(self, gradient: Tensor | None, examples: int) -> None:
        """Count a batch's gradient. None makes the norm unknown."""
        self.examples += examples
        self.squared_gradients += math.nan if gradient is None else _sum_of_squares(gradient)

    def statistics(self) -> LayerStatistics:
        is_flat = self.steepest_by_unit <= self.flat_slope
        return LayerStatistics(
            mean_activation=self.mean,
            dead_units=100 * int(is_flat.sum()) / is_flat.numel(),
            zero_gradients=100 * self.flat_pairs / self.pairs,
        )

    def state(self) -> LayerState:
        statistics = self.statistics()
        slopes_are_known = not self.steepest_by_unit.isnan().any()
        return LayerState(
            flat_units=statistics.dead_units if slopes_are_known else None,
            flat_pairs=statistics.zero_gradients if slopes_are_known else None,
            output_mean=finite_or_none(self.mean),
            output_std=finite_or_none(math.sqrt(self.squared_deviations / self.pairs)),
            gradient_norm=finite_or_none(math.sqrt(self.squared_gradients / self.examples)),
        )


def _sum_of_squares(values: Tensor) -> float:
    """Scales the values first, because a vanishing gradient's squares would underflow in fp32."""
    largest = values.abs().max().item()
    if largest == 0:
        return 0.0
    return (values / largest).square_().sum().item() * largest * largest


def _batches(split: Split, device: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield inputs and labels, in the batches in which user code is evaluated."""
    for rows in evaluation_batches(len(split), USER_CODE_EVALUATION_ROWS):
        yield as_tensor(split.inputs[rows], device), as_tensor(split.labels[rows], device)


def _recorded_pass(
    network: Network, forward: Callable[[Tensor], Tensor], inputs: Tensor
) -> tuple[Tensor, list[_Call]]:
    """Return `forward(inputs)`, and each call of an activation that it made."""
    calls: list[_Call] = []
    originals: list[Tensor] = []

    def before(module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        originals.append(args[0])
        # Our own copy gets none of the gradient that skips the activation.
        x = args[0].clone().requires_grad_()
        calls.append(_Call(module, x))
        return x.clone(), *args[1:]  # the activation may overwrite its input

    def after(module: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> None:
        original = originals.pop()
        if args[0]._version:  # it did, and the network may rely on that
            original.copy_(args[0])

    hooks = [module.register_forward_pre_hook(before) for module in network.activations]
    hooks += [module.register_forward_hook(after) for module in network.activations]
    try:
        return forward(inputs), calls
    finally:
        for hook in hooks:
            hook.remove()


def _gradients(loss: Tensor, calls: list[_Call]) -> list[Tensor | None]:
    """Return the loss's gradient with respect to each call's input, or None where it has none."""
    try:
        return list(torch.autograd.grad(loss, [call.x for call in calls], allow_unused=True))
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:  # reentrant checkpointing, and cuDNN's RNNs in evaluation, do not allow it
        return [None] * len(calls)


def _value_and_steepness(activation: nn.Module, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return the activation's output, and the size of its slope at each value of `x`."""
    x = x.detach().requires_grad_()
    value = activation(x.clone())
    if not value.requires_grad:
        return value, torch.zeros_like(x)
    # The units take alternating signs. That changes no elementwise slope's size, but it keeps the
    # slopes of softmax and the like, whose outputs have a constant sum, from cancelling.
    shape = [1] * value.dim()
    shape[axis] = -1
    signs = 1 - 2 * (torch.arange(value.shape[axis], device=x.device) % 2)
    upstream = signs.to(value.dtype).view(shape).expand_as(value)
    (slope,) = torch.autograd.grad(value, x, upstream, materialize_grads=True)
    return value.detach(), slope.abs()


def _reference_slope(call: _Call) -> float:
    """Return the activation's steepest slope between -1 and 1, with its current parameters.

    If it is flat there, as sigmoid(x+12) is, the result is its steepest slope anywhere, provided
    that it has one. The grid is fixed, because a saturated layer's inputs never meet that slope.
    """
    side = torch.logspace(*_GRID_POWERS_OF_TEN, _GRID_POINTS_PER_SIDE)
    grid = torch.cat([-side, side])
    # Lay the grid out like the layer's inputs, which is the one shape that it is known to accept.
    example_shape = call.x.shape[1:]
    rows = max(math.ceil(len(grid) / example_shape.numel()), 2)
    places = torch.arange(rows * example_shape.numel()) % len(grid)
    x = grid[places].view(rows, *example_shape).to(call.x)

    value, slope = _value_and_steepness(call.activation, x, unit_axis(call.x))
    slope = slope.nan_to_num(nan=0, posinf=math.inf)
    is_near = x.abs() <= 1
    near_slope = slope[is_near].max().item()
    near_size = value[is_near].nan_to_num(nan=0).abs().max().item()
    is_flat_near_zero = near_slope < NEGLIGIBLE_SLOPE * max(near_size, 1)
    if not is_flat_near_zero:
        return near_slope

    steepest = slope.max().item()
    inner_steepest = slope[x.abs() <= side[-1].item() / 2].max().item()
    if math.isinf(steepest) or steepest > _GROWTH * inner_steepest:
        return near_slope
    return steepest
