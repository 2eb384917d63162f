"""Look inside a trained network: what flows forward, and where gradients stop."""

import torch
from torch import Tensor, nn

from fts_bench.activations.modules import trainable, value_and_slope
from fts_bench.core.records import LayerStatistics
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Engine
from fts_bench.engines.reference import ReferenceEngine
from fts_bench.engines.registry import REFERENCE
from fts_bench.engines.torch_settings import on_cpu
from fts_bench.models.network import Network, as_tensor


def layer_statistics(engine: Engine, index: int, run: RunSpec) -> list[LayerStatistics]:
    """One entry for each use of the activation, measured on the test set without dropout."""
    with on_cpu(run), torch.no_grad():
        network = _trained_network(engine, index, run).eval()
        sums: dict[int, Tensor] = {}  # per use: [activations, zero slopes, rows], each per unit
        for batch in as_tensor(run.data.test.inputs).split(REFERENCE.evaluation_rows):
            for use, (module, x) in enumerate(_activation_inputs(network, batch)):
                value, slope = value_and_slope(module, x)
                totals = torch.stack([value, slope == 0, torch.ones_like(value)]).sum(1).double()
                sums[use] = sums.get(use, 0) + totals
    return [
        LayerStatistics(
            (values / rows).mean().item(),
            100 * (zeros == rows).double().mean().item(),
            100 * (zeros / rows).mean().item(),
        )
        for values, zeros, rows in sums.values()
    ]


def parameter_sizes(run: RunSpec) -> list[dict[str, int]]:
    """The names and sizes behind `Engine.learned`. Empty if the code cannot be built any more."""
    try:
        with on_cpu(run):
            layers = Network(run).sized(run.data).activations
    except Exception:
        return []
    return [{name: p.numel() for name, p in trainable(layer).items()} for layer in layers]


def _trained_network(engine: Engine, index: int, run: RunSpec) -> Network:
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


def _activation_inputs(network: Network, batch: Tensor) -> list[tuple[nn.Module, Tensor]]:
    seen: list[tuple[nn.Module, Tensor]] = []
    hooks = [
        module.register_forward_pre_hook(lambda module, x: seen.append((module, x[0].clone())))
        for module in network.activations
    ]
    network(batch)
    for hook in hooks:
        hook.remove()
    return seen
