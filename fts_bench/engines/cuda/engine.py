"""Many runs of one model on one GPU."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fts_bench.data.dataset import Dataset, Split
from fts_bench.engines.backend import Backend
from fts_bench.engines.contract import Scores
from fts_bench.engines.cuda.stack import EVALUATION_ROWS, Stack
from fts_bench.engines.networks import as_tensor
from fts_bench.errors import summary
from fts_bench.spec import Run

GRAPH_STEPS = (16, 1)


class CudaEngine:
    """On a CPU device it runs under Triton's interpreter, without graphs, for tests."""

    def __init__(self, runs: Sequence[Run], data: Dataset, backend: Backend) -> None:
        self.device, self.data = torch.device(backend.device), data
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        with self._on_device():
            self.stack = Stack(runs, data, backend)
            self.splits: dict[Split, tuple[Tensor, Tensor]] = {
                split: (as_tensor(split.inputs, self.device), as_tensor(split.labels, self.device))
                for split in (data.train, data.test, data.validation)
                if split
            }
            if self.device.type == "cuda":
                self._record_graphs()

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
                yield
        except RuntimeError as error:
            if "out of memory" not in str(error):  # the driver and Triton have no class for it
                raise
            raise MemoryError(summary(error)) from None  # the trainer then splits the stack

    def _record_graphs(self) -> None:
        # Compiling cannot be recorded. With no examples on the clock, this step changes nothing.
        self.stack.step(*self.splits[self.data.train], True)
        gc.collect()  # freeing an earlier engine's graphs would break a recording
        for steps in GRAPH_STEPS:
            graph = self.graphs[steps] = torch.cuda.CUDAGraph()
            stream = torch.cuda.Stream()  # the default one for recording is tied to one device
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                for _ in range(steps):
                    self.stack.step(*self.splits[self.data.train], True)

    def _set_up(self, orders: np.ndarray, first_step: int) -> None:
        seeds, examples = orders.shape
        self.stack.orders[:seeds, :examples] = torch.from_numpy(orders).to(self.device)
        self.stack.clock.copy_(torch.tensor([0, first_step, examples], device="cpu"))

    def _scores(self, batches: int) -> Scores:
        loss, correct = self.stack.scores[:batches].numpy(force=True).astype(float).T
        return Scores(loss, correct)

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        stacked = np.stack([orders[seed] for seed in self.stack.seeds])
        left = batches = -(-stacked.shape[1] // self.stack.batch_size)
        with self._on_device():
            self._set_up(stacked, first_step)
            for steps, graph in self.graphs.items():
                replays, left = divmod(left, steps)
                for _ in range(replays):
                    graph.replay()
            for _ in range(left):
                self.stack.step(*self.splits[self.data.train], True)
            return self._scores(batches)

    def evaluate(self, split: Split) -> Scores:
        batches = -(-len(split) // EVALUATION_ROWS)
        with self._on_device():
            self._set_up(np.arange(len(split), dtype=np.int32)[None], 0)
            for _ in range(batches):
                self.stack.step(*self.splits[split], False)
            return self._scores(batches)

    def weights(self, index: int) -> list[np.ndarray]:
        return [
            tensor.numpy(force=True).copy()
            for below, layer in pairwise(self.stack.layers)
            for tensor in (
                layer.weights[index, : below.width, : layer.width].T,
                layer.biases[index, : layer.width],
            )
        ]

    def learned(self, index: int) -> list[list[float]]:
        return self.stack.ts[index, :, None].tolist() if self.stack.learnable[index] else []
