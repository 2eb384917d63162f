"""Try a user's network or activation before any training, and tell what it computes."""

import warnings
from dataclasses import replace
from typing import Any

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
from fts_bench.usercode import where_raised

_CPU = Backend("reference", "cpu", "cpu")


def check_network(run: Run, data: Dataset) -> int:
    """Returns the number of weights."""
    batch, name = _batch(run, data, 0), f"{run.model.label} with {run.activation.family}"
    last = batch[: len(data.train) % len(batch) or None]
    try:
        with torch_settings(_CPU):
            network, twin = Network(run, data), Network(run, data)
            for inputs in (batch, last):
                logits = network(inputs)
                if logits.shape != (len(inputs), data.classes):
                    raise ValueError(f"it gave shape {list(logits.shape)}")
                trained = _trained_through(logits.grad_fn)
                torch.autograd.grad(logits.sum(), trained)
    except Exception as error:
        raise InputError(
            f"{name} fails ({summary(error)}{where_raised(error)}). A network takes batches of "
            f"{' or '.join({str(len(b)): 0 for b in (batch, last)})} examples of shape "
            f"{list(data.shape)}, and gives {data.classes} logits for each. An activation keeps "
            "its input's shape."
        ) from error
    if not network.activations:
        raise InputError(
            f"{run.model.name} never calls its activation factory, so every row would be the "
            "same. Call its first argument for each activation layer."
        )
    if _state(network).keys() & _state(twin).keys():
        raise InputError(
            f"{name} reuses a layer that was made outside its function, so each run would go on "
            "from the last. Make the layer inside, or use copy.deepcopy on it there."
        )
    if set(map(id, trained)) - _state(network).keys():
        raise InputError(
            f"{name} uses a trainable tensor that is no parameter of its module, so it would never "
            "be trained. Hold it in an nn.Module, or freeze it with requires_grad_(False)."
        )
    return sum(parameter.numel() for parameter in network.parameters())


def _state(network: Network) -> dict[int, Tensor]:
    return {id(tensor): tensor for tensor in [*network.parameters(), *network.buffers()]}


def _trained_through(last_operation: Any) -> list[Tensor]:
    seen, waiting = set(), [last_operation]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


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
    state = _state(network)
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
