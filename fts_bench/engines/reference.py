"""The reference engine: one run, trained with nn.Module, autograd and torch.optim.

It trains any network on any device, and the tests compare every faster engine with it. `step` is
the whole training step. `contract.Engine` describes the methods that the training loop calls.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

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


class ReferenceEngine:
    """The fused engines subclass this, and override parts such as `outputs` and `update`."""

    def __init__(self, run: RunSpec, backend: Backend) -> None:
        self.run = run
        self.backend = backend
        # Each step's random numbers are a hash of one of these integers and the step's number.
        self.dropout_key = seeding.dropout_key(run.seed)
        self._augmentation_key = seeding.augmentation_key(run.seed)

        self.inputs, self.labels = self._on_device(run.data.train)
        with self._torch_settings(seed=self.dropout_key):
            self.network = self.build()
        self.optimizer = self.make_optimizer()
        self._dropouts = [m for m in self.network.modules() if isinstance(m, PairedDropout)]
        # The parameters of each activation layer that no gradient has reached yet, by its index.
        self._unused_layers = dict(enumerate(self.network.learned()))

    def build(self) -> Network:
        return Network(self.run).to(self.backend.device)

    def make_optimizer(self) -> torch.optim.Optimizer:
        return make_torch_optimizer(self.network, self.run)

    def _on_device(self, split: Split) -> tuple[Tensor, Tensor]:
        device = self.backend.device
        return as_tensor(split.inputs, device), as_tensor(split.labels, device)

    def _torch_settings(self, seed: int = 0) -> AbstractContextManager[None]:
        """Seed PyTorch and make it deterministic, and restore its global state afterwards."""
        return torch_settings(self.backend.device, self.backend.precision, seed)

    # Training

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        order = as_tensor(orders[self.run.seed], self.backend.device)
        batches = order.split(self.run.recipe.batch_size)
        self.network.train()
        scores = []
        with self._torch_settings():
            for step, indices in enumerate(batches, first_step):
                if self.run.has_user_code:
                    # A user's random layers must not depend on how many steps one call takes.
                    reseed(order.device, seeding.stir(self.dropout_key, step))
                scores.append(self.step(step, indices))
        return _as_scores(scores)

    def step(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Train on these examples, and return their summed loss and the number of right answers."""
        for dropout in self._dropouts:
            dropout.step = step
        scores = self.backpropagate(*self.fetch(step, indices))
        self.update(self.learning_rate(step))
        self._note_used_layers()
        return scores

    def backpropagate(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Set each parameter's gradient for this batch, and return the scores that `step` does."""
        loss, correct = self.run.task.score(self.outputs(inputs), targets)
        self.optimizer.zero_grad()
        (loss / len(inputs)).backward()
        return loss.detach(), correct

    def fetch(self, step: int | Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return a training batch's inputs and targets.

        This never waits for the GPU, so a CUDA graph can record it. `step` is then a tensor.
        """
        inputs, targets = self.run.task.batch(self.inputs, self.labels, indices)
        if self.run.recipe.augment:
            key = seeding.stir(self._augmentation_key, step)
            inputs = augmented(inputs, self.run.data.shape, key, indices)
        return inputs, targets

    def outputs(self, inputs: Tensor) -> Tensor:
        """Run the forward pass. In evaluation, the result has no gradient."""
        if self.network.training:
            return self.network(inputs)
        return self.network.predict(inputs)

    def learning_rate(self, step: int) -> float:
        return self.run.recipe.lr * self.run.recipe.lr_factor(step, self.run.steps)

    def update(self, learning_rate: float) -> None:
        """Clip the gradients, and take the optimizer's step."""
        if self.run.has_user_code:
            # An embedding may give a sparse gradient, which Adam and weight decay do not accept.
            for parameter in self.network.parameters():
                if parameter.grad is not None and parameter.grad.is_sparse:
                    parameter.grad = parameter.grad.to_dense()
        if self.run.recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.run.recipe.clip)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()

    def _note_used_layers(self) -> None:
        for layer, parameters in list(self._unused_layers.items()):
            if not parameters or any(parameter.grad is not None for parameter in parameters):
                del self._unused_layers[layer]

    # Evaluation

    def evaluate(self, split: Split) -> Scores:
        with self._torch_settings(seed=self.dropout_key):
            scores = [self.run.task.score(*prediction) for prediction in self._predictions(split)]
            return _as_scores(scores)

    def evaluate_each(self, split: Split) -> Scores:
        score_batches_of_one = torch.vmap(self.run.task.score)
        losses, corrects = [], []
        with self._torch_settings(seed=self.dropout_key):
            for outputs, targets in self._predictions(split):
                loss, correct = score_batches_of_one(outputs[:, None], targets[:, None])
                losses.append(loss)
                corrects.append(correct)
        unshuffle = np.argsort(np.concatenate(self._evaluation_batches(split)))
        return Scores(
            loss=torch.cat(losses).numpy(force=True)[None, unshuffle],
            correct=torch.cat(corrects).numpy(force=True)[None, unshuffle],
        )

    def _evaluation_batches(self, split: Split) -> list[np.ndarray]:
        """Return the indices of each batch's examples, which are shuffled in one fixed way."""
        if self.run.has_user_code:  # its results may depend on the batches, so all engines agree
            return evaluation_batches(len(split), USER_CODE_EVALUATION_ROWS)
        return evaluation_batches(len(split), self.backend.engine.evaluation_batch_size)

    def _predictions(self, split: Split) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the network's outputs and the targets for each evaluation batch."""
        self.network.eval()
        inputs, labels = self._on_device(split)
        batches = self._evaluation_batches(split)
        order = as_tensor(np.concatenate(batches), self.backend.device)  # one copy to the device
        with self._undoing_writes():
            for indices in order.split([len(batch) for batch in batches]):
                yield self.outputs(inputs.index_select(0, indices)), labels[indices]

    @contextmanager
    def _undoing_writes(self) -> Iterator[None]:
        """Restore parameters that the block writes, so that evaluating does not change the run.

        `nn.Embedding(max_norm=...)` rescales the rows that it looks up, even in evaluation.
        """
        parameters = list(self.network.parameters()) if self.run.has_user_code else []
        saved = [(parameter._version, parameter.detach().clone()) for parameter in parameters]
        yield
        for parameter, (version, values) in zip(parameters, saved, strict=True):
            if parameter._version != version:
                parameter.detach().copy_(values)

    # Results

    def weights(self, index: int) -> list[np.ndarray]:
        return [tensor.numpy(force=True).copy() for tensor in self.network.weights()]

    def learned(self, index: int) -> list[list[float]]:
        # A layer that the network never used has learned nothing, so its values are left out.
        layers = [
            [] if layer in self._unused_layers else flat_values(parameters)
            for layer, parameters in enumerate(self.network.learned())
        ]
        return layers if any(layers) else []


def flat_values(tensors: list[Tensor]) -> list[float]:
    """Return all the values of these tensors in one list."""
    return [value for tensor in tensors for value in tensor.flatten().tolist()]


def _as_scores(batch_scores: list[tuple[Tensor, Tensor]]) -> Scores:
    """Turn each batch's (loss, correct) into two arrays of shape [1 run, batch]."""
    losses, corrects = zip(*batch_scores, strict=True)
    return Scores(
        loss=torch.stack(losses).numpy(force=True)[None],
        correct=torch.stack(corrects).numpy(force=True)[None],
    )
