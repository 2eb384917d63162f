"""The oracle: nn.Module, autograd and torch.optim. It runs anything, on any device."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fts_bench.activations.state import GLOBAL_STATE, python_chance, uncompiled
from fts_bench.data.dataset import Dataset, Split
from fts_bench.engines import chance
from fts_bench.engines.backend import Backend
from fts_bench.engines.contract import Scores
from fts_bench.engines.networks import Network, PairedDropout, as_tensor
from fts_bench.spec import Run

EVALUATION_BATCH = 500


@contextmanager
def torch_settings(backend: Backend, seed: int = 0) -> Iterator[None]:
    """Set what torch keeps per process for one piece of work, and then put it back."""
    device = torch.device(backend.device)
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    precision = "tf32" if backend.precision == "tf32" else "ieee"
    wanted = [
        (cuda.matmul, "fp32_precision", precision),
        (cudnn.conv, "fp32_precision", precision),  # type: ignore[attr-defined]
        (cudnn.rnn, "fp32_precision", precision),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
    ] * (device.type == "cuda")
    with GLOBAL_STATE, python_chance(seed), uncompiled(), torch.enable_grad():
        generators = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()
            generators.append(torch.cuda.default_generators[device.index or 0])
        elif device.type == "mps":
            generators.append(torch.mps._get_default_mps_generator())
        states, threads = [g.get_state() for g in generators], torch.get_num_threads()
        before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
        try:
            torch.set_num_threads(1)  # sums, and so results, would vary with the thread count
            for generator in generators:
                generator.manual_seed(seed)
            for setting in wanted:
                setattr(*setting)
            yield
        finally:
            torch.set_num_threads(threads)
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            for setting in before:
                setattr(*setting)


def on_cpu(run: Run) -> AbstractContextManager[None]:
    """The settings under which the engine builds this run's network, to look at it beforehand."""
    return torch_settings(Backend("reference", "cpu", "cpu"), chance.dropout_key(run.seed))


class ReferenceEngine:
    def __init__(self, run: Run, data: Dataset, backend: Backend) -> None:
        self.run, self.backend, protocol = run, backend, run.protocol
        self.key = chance.dropout_key(run.seed)
        self.inputs, self.labels = self._on_device(data.train)
        with torch_settings(backend, self.key):
            self.network = Network(run, data).to(backend.device)
        self.dropouts = [m for m in self.network.modules() if isinstance(m, PairedDropout)]
        # The activations, by place, that no gradient has reached: they have learned nothing.
        self.idle = dict(enumerate(self.network.learned()))
        parameters = self.network.parameters()
        self.optimizer = (
            torch.optim.Adam(
                parameters, protocol.lr, weight_decay=protocol.weight_decay, fused=True
            )
            if protocol.optimizer == "adam"
            else torch.optim.SGD(
                parameters, protocol.lr, protocol.momentum, weight_decay=protocol.weight_decay
            )
        )

    def _on_device(self, split: Split) -> tuple[Tensor, Tensor]:
        device = self.backend.device
        return as_tensor(split.inputs, device), as_tensor(split.labels, device).long()

    def _score(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.network(inputs)
        return cross_entropy(logits, labels, reduction="sum"), (logits.argmax(1) == labels).sum()

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        order = as_tensor(orders[self.run.seed], self.backend.device)
        self.network.train()
        scores = []
        own_code = self.run.model.build or not isinstance(self.run.activation.definition, str)
        with torch_settings(self.backend):
            for step, rows in enumerate(order.split(self.run.protocol.batch_size), first_step):
                # Seeded for each step, so that the user's random layers ignore where slices end.
                seed = chance.stir(self.key, step)
                with torch_settings(self.backend, seed) if own_code else nullcontext():
                    scores.append(self._step(step, rows))
        return _collect(scores)

    def _step(self, step: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        for dropout in self.dropouts:
            dropout.step = step
        loss, correct = self._score(self.inputs.index_select(0, rows), self.labels[rows])
        self.optimizer.zero_grad()
        (loss / len(rows)).backward()
        self.optimizer.step()
        self.idle = {n: ps for n, ps in self.idle.items() if ps and all(p.grad is None for p in ps)}
        return loss.detach(), correct

    def evaluate(self, split: Split) -> Scores:
        self.network.eval()
        inputs, labels = (tensor.split(EVALUATION_BATCH) for tensor in self._on_device(split))
        with torch_settings(self.backend, self.key), torch.no_grad():
            return _collect([self._score(*batch) for batch in zip(inputs, labels, strict=True)])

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
