"""A run's network as a PyTorch module."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fts_bench.activations.modules import make_module, trainable
from fts_bench.activations.state import rewound, seeded
from fts_bench.data.dataset import Dataset
from fts_bench.engines import chance
from fts_bench.engines.builders import build_body
from fts_bench.errors import InputError
from fts_bench.spec import Run

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# An attribute of each activation, by which its copies are known too.
_MARK = "_is_fts_bench_activation"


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
        self.shape = data.shape if run.model.build else (data.features,)
        self.factory_called = False
        made: list[nn.Module] = []

        def activation(width: Any = None, inplace: bool = False) -> nn.Module:
            """`inplace` only saves memory, so it is accepted, also in first place, and ignored."""
            if not isinstance(width, Integral | None):
                raise InputError(
                    f"{run.model.name} gives its activation factory a {type(width).__name__}. The "
                    "factory makes a layer, from nothing or from the width: act = activation(), "
                    "and then act(x)."
                )
            units = None if width is None or isinstance(width, bool) else int(width)
            # Its own stream, or its draws would shift the next weights.
            with seeded(chance.stir(chance.dropout_key(run.seed), -1 - len(made))):
                made.append(make_module(run.activation, units))
            setattr(made[-1], _MARK, True)
            self.factory_called = True
            return made[-1]

        torch.default_generator.manual_seed(run.seed)
        with rewound(run.activation.definition):
            self.body = _body(run, data, activation)
        held = [module for module in self.modules() if hasattr(module, _MARK)]
        # One in a plain list or a closure still works, so long as it has nothing to learn.
        self.activations = held + [m for m in made if m not in held and not trainable(m)]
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
        return [list(trainable(module).values()) for module in self.activations]

    def state(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]

    def sized(self, data: Dataset) -> "Network":
        """With shapes for any lazy layers, which take them from their first input."""
        if any(map(nn.parameter.is_lazy, self.state())):
            with torch.no_grad():
                self.eval()(as_tensor(data.train.inputs[:2]))
        return self.train()

    def forward(self, inputs: Tensor) -> Tensor:
        dtype = torch.int64 if inputs.dtype == torch.int64 else next(self.parameters()).dtype
        scaled = (
            inputs.to(dtype) / 255 if inputs.dtype == torch.uint8 else inputs.to(dtype, copy=True)
        )
        return self.body(scaled.view(-1, *self.shape))


def _body(run: Run, data: Dataset, activation: Callable[..., nn.Module]) -> nn.Module:
    dropout = run.protocol.dropout
    if run.model.build:
        return build_body(
            run.model, activation, shape=data.shape, classes=data.classes, dropout=dropout
        )
    *hidden, last = (nn.Linear(*sizes) for sizes in pairwise(run.model.widths(data)))
    body = nn.Sequential()
    for layer, linear in enumerate(hidden):
        masks = PairedDropout(dropout, run.seed, layer)
        body.extend([linear, activation(linear.out_features), masks])
    return body.append(last)


def first_batch(run: Run, data: Dataset, start: int = 0) -> Tensor:
    size = min(run.protocol.batch_size, len(data.train))
    return as_tensor(data.train.inputs[(start + np.arange(size)) % len(data.train)])


def as_tensor(array: np.ndarray, device: str | torch.device = "cpu") -> Tensor:
    # DLPack shares the memory without the warning that from_numpy gives for read-only arrays.
    return torch.from_dlpack(array).to(device)
