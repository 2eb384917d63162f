"""The oracle: nn.Module, autograd and torch.optim. It runs anything, on any device."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fts_bench.core.dataset import Split
from fts_bench.core.recipe import BETA1, Recipe
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, Scores
from fts_bench.engines.torch_settings import reseed, torch_settings
from fts_bench.models.mlp import PairedDropout
from fts_bench.models.network import Network, as_tensor
from fts_bench.tasks.augmentation import augmented
from fts_bench.util import chance

_PRODUCTS = r"\b(Linear|_ConvNd|Embedding|RNNBase)\b"


class ReferenceEngine:
    """A subclass may replace `build`, `make_optimizer`, `fetch`, `rate`, `update` and `step`."""

    def __init__(self, run: RunSpec, backend: Backend) -> None:
        self.run, self.backend = run, backend
        self.key = chance.dropout_key(run.seed)
        self._augmentation_key = chance.augmentation_key(run.seed)
        self._settings = partial(torch_settings, backend.device, backend.precision)
        self.inputs, self.labels = self._on_device(run.data.train)
        with self._settings(self.key):
            self.network = self.build()
        self.dropouts = [m for m in self.network.modules() if isinstance(m, PairedDropout)]
        # The activations, by place, that no gradient has reached: they have learned nothing.
        self.idle = dict(enumerate(self.network.learned()))
        self.optimizer = self.make_optimizer()

    def build(self) -> Network:
        network = Network(self.run)
        # Decay goes by a parameter's shape, which a lazy layer does not have yet.
        if self.run.recipe.weight_decay:
            network.sized(self.run.data)
        return network.to(self.backend.device)

    def make_optimizer(self) -> torch.optim.Optimizer:
        return _optimizer(self.network, self.run.recipe)

    def _on_device(self, split: Split) -> tuple[Tensor, Tensor]:
        device = self.backend.device
        return as_tensor(split.inputs, device), as_tensor(split.labels, device)

    def _score(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self.run.task.score(self.network(inputs), labels)

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        order = as_tensor(orders[self.run.seed], self.backend.device)
        self.network.train()
        scores = []
        with self._settings():
            for step, rows in enumerate(order.split(self.run.recipe.batch_size), first_step):
                if self.run.foreign:  # so that the user's random layers ignore where slices end
                    reseed(order.device, chance.stir(self.key, step))
                scores.append(self.step(step, rows))
        return _collect(scores)

    def step(self, step: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        for dropout in self.dropouts:
            dropout.step = step
        loss, correct = self._score(*self.fetch(step, rows))
        self.optimizer.zero_grad()
        (loss / len(rows)).backward()
        self.update(self.rate(step))
        self.idle = {n: ps for n, ps in self.idle.items() if ps and all(p.grad is None for p in ps)}
        return loss.detach(), correct

    def fetch(self, step: int | Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A batch, without waiting for the device. In a graph, `step` is an integer tensor."""
        inputs, targets = self.run.task.batch(self.inputs, self.labels, rows)
        if self.run.recipe.augment:
            key = chance.stir(self._augmentation_key, step)
            inputs = augmented(inputs, self.run.data.shape, key, rows)
        return inputs, targets

    def rate(self, step: int) -> float:
        return self.run.recipe.lr * self.run.recipe.rate_share(step, self.run.steps)

    def update(self, rate: float) -> None:
        if clip := self.run.recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), clip)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()

    def _in_batches(self, tensor: Tensor) -> tuple[Tensor, ...]:
        """A last example joins the batch before: alone, a network's `squeeze()` would trip on it."""
        rows = self.backend.engine.evaluation_rows
        return tensor.tensor_split(list(range(rows, len(tensor) - 1, rows)))

    def evaluate(self, split: Split) -> Scores:
        self.network.eval()
        inputs, labels = map(self._in_batches, self._on_device(split))
        with self._settings(self.key), torch.no_grad():
            return _collect([self._score(*batch) for batch in zip(inputs, labels, strict=True)])

    def evaluate_each(self, split: Split) -> Scores:
        self.network.eval()
        score = torch.vmap(self.run.task.score)
        inputs, labels = map(self._in_batches, self._on_device(split))
        with self._settings(self.key), torch.no_grad():
            batches = zip(map(self.network, inputs), labels, strict=True)
            scores = [score(outputs[:, None], targets[:, None]) for outputs, targets in batches]
        return Scores(
            *(torch.cat(each).numpy(force=True)[None] for each in zip(*scores, strict=True))
        )

    def weights(self, index: int) -> list[np.ndarray]:
        return [tensor.numpy(force=True).copy() for tensor in self.network.weights()]

    def learned(self, index: int) -> list[list[float]]:
        layers = [
            [v for p in layer if place not in self.idle for v in p.flatten().tolist()]
            for place, layer in enumerate(self.network.learned())
        ]
        return layers if any(layers) else []


def _optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    decayed = {id(weights) for weights in matrices(network)} if recipe.weight_decay else set()
    groups = [
        {"params": members, "weight_decay": recipe.weight_decay * decays}
        for decays in (True, False)
        if (members := [p for p in network.parameters() if (id(p) in decayed) == decays])
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.lr, recipe.momentum)
    kind = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    return kind(groups, recipe.lr, (BETA1, recipe.beta2), fused=True)


def matrices(network: Network) -> list[Tensor]:
    """And kernels. Decay would bias a comparison if it dragged an activation's parameters to 0."""
    spared = {module for activation in network.activations for module in activation.modules()}
    return [
        parameter
        for module in network.modules()
        if module not in spared and not _is_normalisation(module)
        for name, parameter in module.named_parameters(recurse=False)
        if sum(size > 1 for size in parameter.shape) > 1
        # With one row or column, it is a matrix only in a layer that is known to multiply.
        or (parameter.ndim > 1 and re.search(_PRODUCTS, _kinds(module)))
        if "bias" not in name
    ]


def _kinds(module: torch.nn.Module) -> str:
    return " ".join(kind.__name__ for kind in type(module).__mro__)


def _is_normalisation(module: torch.nn.Module) -> bool:
    """By its name, unless it holds other layers, or is a product whose weights are normalised."""
    kinds = _kinds(module)
    return "Norm" in kinds and not any(module.children()) and not re.search(_PRODUCTS, kinds)


def _collect(scores: list[tuple[Tensor, Tensor]]) -> Scores:
    return Scores(
        *(torch.stack(column).numpy(force=True)[None] for column in zip(*scores, strict=True))
    )
