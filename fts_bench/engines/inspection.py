"""Look inside a run's network, whichever engine trains it.

`layer_statistics` measures a trained network's mean activations and dead units. The other two
functions describe the activation's trainable parameters before training. All work on the CPU.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fts_bench.activations.modules import trainable, value_and_slope
from fts_bench.core.records import LayerStatistics
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Engine
from fts_bench.engines.fused.gpu.streams import Streams
from fts_bench.engines.reference import ReferenceEngine, flat_values
from fts_bench.user_code.analysis.units import unit_axis
from fts_bench.user_code.isolation import on_cpu
from fts_bench.user_code.networks.inputs import (
    USER_CODE_EVALUATION_ROWS,
    as_tensor,
    evaluation_batches,
)
from fts_bench.user_code.networks.network import Network


def layer_statistics(engine: Engine, index: int, run: RunSpec) -> list[LayerStatistics]:
    """Return statistics for each call of the activation in a forward pass, in order.

    They are measured on the test set, without dropout. `index` is the run's position in its job.
    """
    with on_cpu(run), torch.no_grad():
        network = _trained_network(engine, index, run).eval()
        inputs = as_tensor(run.data.test.inputs)
        with torch.enable_grad():  # `unit_axis` reads autograd's graph
            sample_calls = _activation_calls(network, network, inputs[:2])
            unit_axes = [unit_axis(x) for _, x in sample_calls]

        sums_by_call: dict[int, Tensor] = {}
        for batch in evaluation_batches(len(inputs), USER_CODE_EVALUATION_ROWS):
            calls = _activation_calls(network, network.predict, inputs[batch])
            for call, (module, x) in enumerate(calls):
                # A network may call its activation more often on this batch than on the sample.
                axis = unit_axes[call] if call < len(unit_axes) else unit_axis(x)
                sums_by_call[call] = sums_by_call.get(call, 0) + _sums_by_unit(module, x, axis)
    return [_statistics(sums) for sums in sums_by_call.values()]


def _sums_by_unit(activation: nn.Module, x: Tensor, axis: int) -> Tensor:
    """Return each unit's sum of outputs, count of zero slopes and count of values, as [3, unit].

    A unit is a feature or a channel, and `axis` is where the units lie in `x`.
    """
    value, slope = value_and_slope(activation, x)
    value = value.movedim(axis, 0).reshape(value.shape[axis], -1)  # [unit, example and position]
    slope = slope.movedim(axis, 0).reshape(slope.shape[axis], -1)
    zero_slopes = (slope == 0).sum(1)
    counts = torch.full_like(zero_slopes, value.shape[1])
    return torch.stack([value.sum(1).double(), zero_slopes, counts])


def _statistics(sums: Tensor) -> LayerStatistics:
    outputs, zero_slopes, counts = sums
    return LayerStatistics(
        mean_activation=(outputs / counts).mean().item(),
        dead_units=100 * (zero_slopes == counts).double().mean().item(),
        zero_gradients=100 * (zero_slopes / counts).mean().item(),
    )


def _trained_network(engine: Engine, index: int, run: RunSpec) -> Network:
    """Return one of the engine's runs as a PyTorch module on the CPU."""
    if isinstance(engine, Streams):
        return engine.engines[index].network.cpu()
    if isinstance(engine, ReferenceEngine):
        return engine.network.cpu()

    # The cpu and cuda engines hold no module, so build one and copy the trained values into it.
    network = Network(run)
    for tensor, array in zip(network.weights(), engine.weights(index), strict=True):
        tensor.copy_(torch.from_numpy(array))
    learning_layers = [parameters for parameters in network.learned() if parameters]
    for parameters, learned in zip(learning_layers, engine.learned(index), strict=True):
        pieces = torch.tensor(learned).split([parameter.numel() for parameter in parameters])
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.copy_(piece.view_as(parameter))
    return network


def _activation_calls(
    network: Network, forward: Callable[[Tensor], Tensor], batch: Tensor
) -> list[tuple[nn.Module, Tensor]]:
    """Run `forward(batch)`, and return the module and input of each call of an activation."""
    calls: list[tuple[nn.Module, Tensor]] = []

    def note_call(module: nn.Module, args: tuple[Tensor, ...]) -> None:
        calls.append((module, args[0].clone()))  # the activation may overwrite its input

    hooks = [module.register_forward_pre_hook(note_call) for module in network.activations]
    forward(batch)
    for hook in hooks:
        hook.remove()
    return calls


def parameter_sizes(run: RunSpec) -> list[dict[str, int]]:
    """Return the name and size of each trainable parameter, for each activation layer.

    They label the flat values of `RunRecord.learned`. The result is empty if the network cannot be
    built, as when the user's code has changed since the run.
    """
    try:
        with on_cpu(run):
            layers = Network(run).activations
    except Exception:
        return []
    return [{name: p.numel() for name, p in trainable(layer).items()} for layer in layers]


def parameter_starts(run: RunSpec) -> tuple[tuple[float, ...], ...]:
    """Return the initial values of each activation layer's trainable parameters, flattened."""
    with on_cpu(run):
        layers = Network(run).learned()
    return tuple(tuple(flat_values(parameters)) for parameters in layers)
