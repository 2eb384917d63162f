"""Many runs of one model on one GPU."""

import gc
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
import triton
from torch import Tensor

from fts_bench.core.dataset import Split
from fts_bench.engines.contract import Job, Scores
from fts_bench.engines.cuda import self_check
from fts_bench.engines.cuda.stack import Stack
from fts_bench.kernels.cuda.activation import rows_of
from fts_bench.kernels.update_rules import coefficients
from fts_bench.user_code.networks.inputs import as_tensor
from fts_bench.util import seeding
from fts_bench.util.errors import summary

GRAPH_STEPS = (16, 1)


class CudaEngine:
    """On a CPU device it runs under Triton's interpreter, without graphs, for tests."""

    def __init__(self, job: Job) -> None:
        self.device, self.data = torch.device(job.backend.device), job.first_run.data
        self.job = job
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        with self._on_device():
            self.stack = Stack(job)
            self.splits: dict[Split, tuple[Tensor, Tensor]] = {
                split: (as_tensor(split.inputs, self.device), as_tensor(split.labels, self.device))
                for split in (self.data.train, self.data.test, self.data.validation)
                if split
            }
            self._build()
            if self.device.type == "cuda":
                self._record_graphs()
            self_check.check(
                self.stack,
                self._trial_step,
                min(len(self.data.test), self.stack.evaluation_batch_size),
            )
            self.stack.start()

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
                yield
        except RuntimeError as error:
            if "out of memory" not in str(error):  # the driver and Triton have no class for it
                raise
            raise MemoryError(summary(error)) from None  # the trainer then splits the stack

    def _build(self) -> None:
        def launch_each_kernel() -> None:
            for split, tensors in self.splits.items():
                self.stack.clock.zero_()  # no examples
                self.stack.step(*tensors, split is self.data.train)

        try:
            launch_each_kernel()
        except Exception:
            # Triton trusts its cache, and stops at a damaged file or a full disk.
            scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            with scratch as folder, triton.knobs.cache.scope():
                triton.knobs.cache.dir = folder
                launch_each_kernel()

    def _record_graphs(self) -> None:
        gc.collect()  # freeing an earlier engine's graphs would break a recording
        for steps in GRAPH_STEPS:
            graph = self.graphs[steps] = torch.cuda.CUDAGraph()
            stream = torch.cuda.Stream()  # the default one for recording is tied to one device
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                for _ in range(steps):
                    self.stack.step(*self.splits[self.data.train], True)

    def _trial_step(self, training: bool, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        split, stack = self.data.train if training else self.data.test, self.stack
        seeds = stack.seeds if training else [0]
        orders = np.stack([seeding.batch_order(seed, 0, len(split))[:rows] for seed in seeds])
        self._advance(split, orders, self_check.STEP, training)
        sources = stack.by_seed if training else stack.shared
        examples = torch.from_numpy(orders).to(self.device)[sources]
        inputs, labels = (tensor[examples] for tensor in self.splits[split])
        return inputs / 255 if inputs.dtype == torch.uint8 else inputs, labels, stack.scores[0]

    def _advance(self, split: Split, orders: np.ndarray, first_step: int, training: bool) -> Scores:
        stack, (seeds, examples) = self.stack, orders.shape
        left = batches = -(
            -examples // (stack.batch_size if training else stack.evaluation_batch_size)
        )
        with self._on_device():
            stack.orders[:seeds, :examples] = torch.from_numpy(orders).to(self.device)
            stack.clock.copy_(torch.tensor([0, first_step, examples], device="cpu"))
            for steps, graph in self.graphs.items() if training else ():
                replays, left = divmod(left, steps)
                for _ in range(replays):
                    graph.replay()
            for _ in range(left):
                stack.step(*self.splits[split], training)
            return Scores(*stack.scores[:batches].numpy(force=True).astype(float).T)

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        stacked = np.stack([orders[seed] for seed in self.stack.seeds])
        steps = -(-stacked.shape[1] // self.stack.batch_size)
        table = torch.from_numpy(coefficients(self.job.first_run, first_step, steps))
        with self._on_device():
            self.stack.schedule[:steps] = table.float().to(self.device)
        return self._advance(self.data.train, stacked, first_step, True)

    def evaluate(self, split: Split) -> Scores:
        return self._advance(split, np.arange(len(split), dtype=np.int32)[None], 0, False)

    def evaluate_each(self, split: Split) -> Scores:
        size, last = self.stack.evaluation_batch_size, self.stack.layers[-1]

        def logits(start: int) -> np.ndarray:
            rows = np.arange(start, min(start + size, len(split)), dtype=np.int32)
            self._advance(split, rows[None], 0, False)
            return last.values[:, : len(rows), : last.width].numpy(force=True)

        batches = map(logits, range(0, len(split), size))
        return Scores.of_outputs(self.job.first_run.task, batches, split.labels)

    def weights(self, index: int) -> list[np.ndarray]:
        layers = self.stack.trained(index)
        return [tensor[0].numpy(force=True).T.copy() for layer in layers for tensor in layer[:2]]

    def learned(self, index: int) -> list[list[float]]:
        program = self.stack.programs[index]
        in_order = np.argsort(rows_of(program))
        return [
            program.learned_values(ts[0].numpy(force=True)[in_order])
            for _, _, ts in self.stack.trained(index)[:-1]
            if program.learned
        ]
