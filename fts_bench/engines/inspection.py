"""Look inside a trained network: what flows forward, and where gradients stop."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fts_bench.activations.modules import trainable, value_and_slope
from fts_bench.core.records import LayerStatistics
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Engine
from fts_bench.engines.fused.gpu.streams import Streams
from fts_bench.engines.reference import ReferenceEngine
from fts_bench.user_code.analysis.units import unit_axis
from fts_bench.user_code.isolation import on_cpu
from fts_bench.user_code.networks.inputs import (
    USER_CODE_EVALUATION_ROWS,
    as_tensor,
    evaluation_batches,
)
from fts_bench.user_code.networks.network import Network


def layer_statistics(engine: Engine, index: int, run: RunSpec) -> list[LayerStatistics]:
    """One entry for each use of the activation, measured on the test set without dropout."""
    with on_cpu(run), torch.no_grad():
        network = _trained_network(engine, index, run).eval()
        inputs = as_tensor(run.data.test.inputs)
        with torch.enable_grad():  # the axis of the units is read from autograd's graph
            axes = [unit_axis(x) for _, x in _activation_inputs(network, network, inputs[:2])]
        sums: dict[int, Tensor] = {}  # per use: [activations, zero slopes, rows], each per unit
        for rows in evaluation_batches(len(inputs), USER_CODE_EVALUATION_ROWS):
            uses = _activation_inputs(network, network.predict, inputs[rows])
            for use, (module, x) in enumerate(uses):
                value, slope = value_and_slope(module, x)
                axis = axes[use] if use < len(axes) else unit_axis(x)
                totals = _by_unit(value, slope, axis)
                sums[use] = sums.get(use, 0) + totals
    return [
        LayerStatistics(
            (values / rows).mean().item(),
            100 * (zeros == rows).double().mean().item(),
            100 * (zeros / rows).mean().item(),
        )
        for values, zeros, rows in sums.values()
    ]


def _by_unit(value: Tensor, slope: Tensor, axis: int) -> Tensor:
    """A unit is a channel or a feature, at whatever position."""
    value, slope = (x.movedim(axis, 0).reshape(x.shape[axis], -1) for x in (value, slope))
    sums, zeros = value.sum(1), (slope == 0).sum(1)
    return torch.stack([sums.double(), zeros, torch.full_like(zeros, value.shape[1])])


def parameter_sizes(run: RunSpec) -> list[dict[str, int]]:
    """The names and sizes behind `Engine.learned`. Empty if the code cannot be built any more."""
    try:
        with on_cpu(run):
            layers = Network(run).activations
    except Exception:
        return []
    return [{name: p.numel() for name, p in trainable(layer).items()} for layer in layers]


def parameter_starts(run: RunSpec) -> tuple[tuple[float, ...], ...]:
    """What the reference engine's activations start from on this seed, layer by layer."""
    with on_cpu(run):
        layers = Network(run).learned()
    return tuple(tuple(v for p in layer for v in p.flatten().tolist()) for layer in layers)


def _trained_network(engine: Engine, index: int, run: RunSpec) -> Network:
    engine = engine.engines[index] if isinstance(engine, Streams) else engine
    if isinstance(engine, ReferenceEngine):
        return engine.network.cpu()
    network = Network(run)
    for tensor, array in zip(network.weights(), engine.weights(index), strict=True):
        tensor.copy_(torch.from_numpy(array))
    for tensors, flat in zip(filter(None, network.learned()), engine.learned(index), strict=True):
        parts = torch.tensor(flat).split([tensor.numel() for tensor in tensors])
        for tensor, values in zip(tensors, parts, strict=True):
            tensor.copy_(values.view_as(tensor))
    return network


def _activation_inputs(
    network: Network, forward: Callable[[Tensor], Tensor], batch: Tensor
) -> list[tuple[nn.Module, Tensor]]:
    seen: list[tuple[nn.Module, Tensor]] = []
    hooks = [
        module.register_forward_pre_hook(lambda module, x: seen.append((module, x[0].clone())))
        for module in network.activations
    ]
    forward(batch)
    for hook in hooks:
        hook.remove()
    return seen
