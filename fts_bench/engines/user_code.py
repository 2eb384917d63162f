"""Try a user's network or activation before any training, and tell what it computes."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from fts_bench.activations.state import keeps_python_state
from fts_bench.data.dataset import Dataset
from fts_bench.engines.backend import Backend
from fts_bench.engines.networks import Network, as_tensor
from fts_bench.engines.reference import torch_settings
from fts_bench.errors import InputError, summary
from fts_bench.files import digest
from fts_bench.spec import Run

_CPU = Backend("reference", "cpu", "cpu")


def check_network(run: Run, data: Dataset) -> int:
    """Returns the number of weights."""
    batch = _batch(run, data, 0)
    try:
        with torch_settings(_CPU):
            network = Network(run, data)
            logits = network(batch)
            if logits.shape != (len(batch), data.classes):
                raise ValueError(f"it gave shape {list(logits.shape)}")
            logits.sum().backward()
    except Exception as error:
        raise InputError(
            f"{run.model.name} with {run.activation.family} fails on a batch ({summary(error)}). "
            f"A network takes inputs of shape {[len(batch), *data.shape]} and gives "
            f"{data.classes} logits for each. An activation keeps its input's shape."
        ) from error
    if not network.activations:
        raise InputError(
            f"{run.model.name} never calls its activation factory, so every row would be the "
            "same. Call its first argument for each activation layer."
        )
    return sum(parameter.numel() for parameter in network.parameters())


def _batch(run: Run, data: Dataset, start: int) -> Tensor:
    size = min(run.protocol.batch_size, len(data.train))
    return as_tensor(data.train.inputs[(start + np.arange(size)) % len(data.train)])


def computation_digest(run: Run, data: Dataset) -> str | None:
    """A digest of the initial state and of every operation, forward and backward.

    None if a trace would miss something: branches on values, Python's own chance or counters,
    or arithmetic done outside PyTorch, which shows as constants that follow the input.
    """
    run = replace(run, seed=0)
    try:
        with torch_settings(_CPU), warnings.catch_warnings(action="ignore"):
            first, second = (_describe(run, data, _batch(run, data, start)) for start in (0, 1))
            return first if first == second else None
    except Exception:
        return None


def _describe(run: Run, data: Dataset, batch: Tensor) -> str | None:
    network = Network(run, data)
    with torch.no_grad():
        network.eval()(batch)  # lazy layers take their shapes
    state = {id(tensor): tensor for tensor in [*network.parameters(), *network.buffers()]}
    parts = [_contents(tensor) for tensor in state.values()]
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]

    def step(batch: Tensor) -> object:
        logits = network.train()(batch)
        return logits, torch.autograd.grad(logits.sum(), trained, allow_unused=True)

    for traced in (step, lambda batch: network.eval()(batch)):
        graph = make_fx(traced)(batch)
        parts.append(graph.code)
        for node in graph.graph.nodes:
            if getattr(node.target, "namespace", "aten") != "aten":
                return None
            if node.op == "get_attr" and id(constant := getattr(graph, node.target)) not in state:
                parts.append(_contents(constant))
    return None if keeps_python_state(network.train(), lambda: step(batch)) else digest(*parts)


def _contents(tensor: Tensor) -> str:
    raw = tensor.detach().contiguous().flatten().view(torch.uint8).numpy()
    return digest(f"{tensor.dtype} {tensor.shape}", raw.data)
