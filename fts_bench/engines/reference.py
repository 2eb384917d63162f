"""The oracle: nn.Module, autograd and torch.optim. It runs anything, on any device."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fts_bench.core.dataset import Split
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, Scores
from fts_bench.engines.torch_optimizer import make_torch_optimizer
from fts_bench.models.mlp import PairedDropout
from fts_bench.tasks.augmentation import augmented
from fts_bench.user_code.isolation import reseed, torch_settings
from fts_bench.user_code.networks.inputs import (
    USER_CODE_EVALUATION_ROWS,
    as_tensor,
    evaluation_batches,
)
from fts_bench.user_code.networks.network import Network
from fts_bench.util import seeding

_PRODUCTS = r"\b(Linear|_ConvNd|Embedding|RNNBase)\b"


class ReferenceEngine:
    """The fused engines replace `build`, `make_optimizer`, `outputs`, `rate` and `update`."""

    def __init__(self, run: RunSpec, backend: Backend) -> None:
        self.run, self.backend = run, backend
        self.key = seeding.dropout_key(run.seed)
        self._augmentation_key = seeding.augmentation_key(run.seed)
        self._settings = partial(torch_settings, backend.device, backend.precision)
        self.inputs, self.labels = self._on_device(run.data.train)
        with self._settings(self.key):
            self.network = self.build()
        self.dropouts = [m for m in self.network.modules() if isinstance(m, PairedDropout)]
        # The activations, by place, that no gradient has reached: they have learned nothing.
        self.idle = dict(enumerate(self.network.learned()))
        self.optimizer = self.make_optimizer()

    def build(self) -> Network:
        return Network(self.run).to(self.backend.device)

    def make_optimizer(self) -> torch.optim.Optimizer:
        return make_torch_optimizer(self.network, self.run.recipe)

    def _on_device(self, split: Split) -> tuple[Tensor, Tensor]:
        device = self.backend.device
        return as_tensor(split.inputs, device), as_tensor(split.labels, device)

    def outputs(self, inputs: Tensor) -> Tensor:
        return self.network(inputs) if self.network.training else self.network.predict(inputs)

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        order = as_tensor(orders[self.run.seed], self.backend.device)
        self.network.train()
        scores = []
        with self._settings():
            for step, rows in enumerate(order.split(self.run.recipe.batch_size), first_step):
                if (
                    self.run.has_user_code
                ):  # so that the user's random layers ignore where slices end
                    reseed(order.device, seeding.stir(self.key, step))
                scores.append(self.step(step, rows))
        return _collect(scores)

    def step(self, step: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        for dropout in self.dropouts:
            dropout.step = step
        inputs, targets = self.fetch(step, rows)
        loss, correct = self.run.task.score(self.outputs(inputs), targets)
        self.optimizer.zero_grad()
        (loss / len(rows)).backward()
        self.update(self.learning_rate(step))
        self.idle = {n: ps for n, ps in self.idle.items() if ps and all(p.grad is None for p in ps)}
        return loss.detach(), correct

    def fetch(self, step: int | Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A batch, without waiting for the device. In a graph, `step` is an integer tensor."""
        inputs, targets = self.run.task.batch(self.inputs, self.labels, rows)
        if self.run.recipe.augment:
            key = seeding.stir(self._augmentation_key, step)
            inputs = augmented(inputs, self.run.data.shape, key, rows)
        return inputs, targets

    def learning_rate(self, step: int) -> float:
        return self.run.recipe.lr * self.run.recipe.lr_factor(step, self.run.steps)

    def update(self, rate: float) -> None:
        if (
            self.run.has_user_code
        ):  # Adam and weight decay take no sparse gradient, as of an embedding
            for parameter in self.network.parameters():
                if parameter.grad is not None and parameter.grad.is_sparse:
                    parameter.grad = parameter.grad.to_dense()
        if clip := self.run.recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), clip)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()

    def _batches(self, split: Split) -> list[np.ndarray]:
        rows = (
            USER_CODE_EVALUATION_ROWS
            if self.run.has_user_code
            else self.backend.engine.evaluation_batch_size
        )
        return evaluation_batches(len(split), rows)

    def _predictions(self, split: Split) -> Iterator[tuple[Tensor, Tensor]]:
        """The outputs and the targets of each batch."""
        self.network.eval()
        inputs, labels = self._on_device(split)
        batches = self._batches(split)
        order = as_tensor(np.concatenate(batches), self.backend.device)
        for rows in order.split([len(batch) for batch in batches]):
            yield self.outputs(inputs.index_select(0, rows)), labels[rows]

    def evaluate(self, split: Split) -> Scores:
        with self._settings(self.key):
            return _collect([self.run.task.score(*batch) for batch in self._predictions(split)])

    def evaluate_each(self, split: Split) -> Scores:
        score = torch.vmap(self.run.task.score)
        with self._settings(self.key):
            scores = [score(x[:, None], y[:, None]) for x, y in self._predictions(split)]
        loss, correct = (torch.cat(each).numpy(force=True) for each in zip(*scores, strict=True))
        in_split_order = np.argsort(np.concatenate(self._batches(split)))
        return Scores(loss[None, in_split_order], correct[None, in_split_order])

    def weights(self, index: int) -> list[np.ndarray]:
        return [tensor.numpy(force=True).copy() for tensor in self.network.weights()]

    def learned(self, index: int) -> list[list[float]]:
        layers = [
            [v for p in layer if place not in self.idle for v in p.flatten().tolist()]
            for place, layer in enumerate(self.network.learned())
        ]
        return layers if any(layers) else []


def _collect(scores: list[tuple[Tensor, Tensor]]) -> Scores:
    return Scores(
        *(torch.stack(column).numpy(force=True)[None] for column in zip(*scores, strict=True))
    )
