"""A run's network as a PyTorch module."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fts_bench.activations.modules import make_module, trainable
from fts_bench.activations.state import rewound, seeded
from fts_bench.core.dataset import Dataset
from fts_bench.core.run import RunSpec
from fts_bench.models.units import find_axes, on_units
from fts_bench.util import chance
from fts_bench.util.errors import InputError

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# An attribute of each activation, by which its copies are known too.
_MARK = "_is_fts_bench_activation"


class Network(nn.Module):
    """Takes flat examples as a `Split` holds them. Draws on torch's global random state."""

    def __init__(self, run: RunSpec) -> None:
        super().__init__()
        self.shape = run.dense_widths[:1] or run.data.shape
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
            return made[-1] if run.dense_widths else on_units(made[-1], units)

        torch.default_generator.manual_seed(run.seed)
        with rewound(run.activation.definition):
            self.body = run.model.build(activation, run.task, run.recipe, run.seed)
        held = [module for module in self.modules() if hasattr(module, _MARK)]
        # One in a plain list or a closure still works, so long as it has nothing to learn.
        self.activations = held + [m for m in made if m not in held and not trainable(m)]
        self.float()
        if run.recipe.init != "own":
            for layer, module in enumerate(self.weighted()):
                shape = tuple(module.weight.shape)
                weights = chance.initial_weights(run.seed, layer, shape, run.recipe.init)
                module.weight.data.copy_(torch.from_numpy(weights))
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        find_axes(self, lambda: self._evaluated(as_tensor(run.data.train.inputs[:2])))

    def _evaluated(self, inputs: Tensor) -> Tensor:
        try:
            return self.eval()(inputs)
        finally:
            self.train()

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
                self._evaluated(as_tensor(data.train.inputs[:2]))
        return self.train()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.body(as_inputs(inputs, self.shape, next(self.parameters()).dtype))


def as_inputs(flat: Tensor, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    """A copy of flat examples, as a network takes them: pixels from 0 to 1, and ids as they are."""
    dtype = torch.int64 if flat.dtype == torch.int64 else dtype
    scaled = flat.to(dtype) / 255 if flat.dtype == torch.uint8 else flat.to(dtype, copy=True)
    return scaled.view(-1, *shape)


def first_batch(run: RunSpec, start: int = 0) -> Tensor:
    train = run.data.train
    return as_tensor(train.inputs[(start + np.arange(run.batch_size)) % len(train)])


def as_tensor(array: np.ndarray, device: str | torch.device = "cpu") -> Tensor:
    # DLPack shares the memory without the warning that from_numpy gives for read-only arrays.
    return torch.from_dlpack(array).to(device)
