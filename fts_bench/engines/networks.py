"""A run's network as a PyTorch module."""

import inspect
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fts_bench.activations.modules import make_module
from fts_bench.data.dataset import Dataset
from fts_bench.engines import chance
from fts_bench.spec import Run

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class PairedDropout(nn.Module):
    """Inverted dropout with the masks that every engine uses."""

    def __init__(self, rate: float, seed: int, layer: int) -> None:
        super().__init__()
        self.rate, self.key, self.layer = rate, chance.dropout_key(seed), layer
        self.step = 0

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        # On a CPU, NumPy does these many small operations several times faster.
        count: Any = np.arange if x.is_cpu else partial(torch.arange, device=x.device)
        rows, units = (count(n, dtype=np.int32 if x.is_cpu else torch.int32) for n in x.shape)
        key = chance.stir(chance.stir(self.key, self.step), self.layer)
        bits = chance.stir(chance.stir(key, rows)[:, None], units)
        kept = torch.as_tensor(bits >= chance.dropout_cutoff(self.rate)).view(torch.uint8)
        return x * kept.to(x.dtype).mul_(1 / (1 - self.rate))


class Network(nn.Module):
    """Takes flat examples as a `Split` holds them. Draws on torch's global random state."""

    def __init__(self, run: Run, data: Dataset) -> None:
        super().__init__()
        self.activations: list[nn.Module] = []
        self.shape = data.shape if run.model.build else (data.features,)

        def activation() -> nn.Module:
            with torch.random.fork_rng(devices=[]):  # or its draws would shift the next weights
                self.activations.append(make_module(run.activation))
            return self.activations[-1]

        torch.default_generator.manual_seed(run.seed)
        if build := run.model.build:
            offered = {
                "shape": data.shape,
                "classes": data.classes,
                "dropout": run.protocol.dropout,
            }
            asked = inspect.signature(build).parameters
            self.body = build(activation, **{k: v for k, v in offered.items() if k in asked})
            if not isinstance(self.body, nn.Module):
                raise TypeError(f"it returned {type(self.body).__name__}, not a torch.nn.Module")
        else:
            *hidden, last = (nn.Linear(*sizes) for sizes in pairwise(run.model.widths(data)))
            self.body = nn.Sequential()
            for layer, linear in enumerate(hidden):
                dropout = PairedDropout(run.protocol.dropout, run.seed, layer)
                self.body.extend([linear, activation(), dropout])
            self.body.append(last)
        self.float()
        if run.protocol.init != "own":
            for layer, module in enumerate(self.weighted()):
                shape = tuple(module.weight.shape)
                weights = chance.initial_weights(run.seed, layer, shape, run.protocol.init)
                module.weight.data.copy_(torch.from_numpy(weights))
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def weighted(self) -> list[nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d]:
        inside = {module for activation in self.activations for module in activation.modules()}
        return [m for m in self.modules() if isinstance(m, _WEIGHTED) and m not in inside]

    def weights(self) -> list[Tensor]:
        return [parameter for module in self.weighted() for parameter in module.parameters()]

    def learned(self) -> list[list[Tensor]]:
        return [[p for p in module.parameters() if p.requires_grad] for module in self.activations]

    def forward(self, inputs: Tensor) -> Tensor:
        dtype = next(self.parameters()).dtype
        scaled = (
            inputs.to(dtype) / 255 if inputs.dtype == torch.uint8 else inputs.to(dtype, copy=True)
        )
        return self.body(scaled.view(-1, *self.shape))


def as_tensor(array: np.ndarray, device: str | torch.device = "cpu") -> Tensor:
    # DLPack shares the memory without the warning that from_numpy gives for read-only arrays.
    return torch.from_dlpack(array).to(device)
