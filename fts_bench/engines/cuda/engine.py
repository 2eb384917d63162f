"""The cuda engine: it trains a stack (many runs of one dense network, batched together) on one GPU.

On start it allocates the stack, compiles the kernels, records training steps as CUDA graphs, and
checks the result against PyTorch. To train, it uploads the order of the examples, replays the
graphs, and downloads the scores.
"""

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
from fts_bench.engines.cuda.step import launch_step
from fts_bench.kernels.cuda.dispatcher import parameter_order
from fts_bench.kernels.update_rules import coefficients
from fts_bench.user_code.networks.inputs import as_tensor
from fts_bench.util import seeding
from fts_bench.util.memory import gpu_memory_errors

# A long graph saves launches, and a graph of one step serves the remainder.
_STEPS_PER_GRAPH = (16, 1)


class CudaEngine:
    """Implements `contract.Engine` with Triton kernels.

    Tests give it a CPU device, where it runs under Triton's interpreter and records no graphs.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.data = job.first_run.data
        self.device = torch.device(job.backend.device)
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}  # by their number of steps
        with self._on_device():
            self.stack = Stack(job)
            self.split_tensors: dict[Split, tuple[Tensor, Tensor]] = {}
            for split in (self.data.train, self.data.test, self.data.validation):
                if split:
                    self._tensors_of(split)
            self._compile_kernels()
            if self.device.type == "cuda":
                self._record_graphs()
            test_batch_size = min(len(self.data.test), self.stack.evaluation_batch_size)
            self_check.check(self.stack, self._step_for_self_check, test_batch_size)
            self.stack.initialise()

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        """Train on the examples that `orders` lists for each seed. Return each batch's scores."""
        stacked_orders = np.stack([orders[seed] for seed in self.stack.seeds])
        steps = triton.cdiv(stacked_orders.shape[1], self.stack.batch_size)
        schedule = torch.from_numpy(coefficients(self.job.first_run, first_step, steps))
        with self._on_device():
            self.stack.schedule[:steps] = schedule.float().to(self.device)
        return self._run_batches(self.data.train, stacked_orders, first_step, training=True)

    def evaluate(self, split: Split) -> Scores:
        """Return the scores on a split, as [run, batch]."""
        return self._evaluate_range(split, 0, len(split))

    def evaluate_each(self, split: Split) -> Scores:
        """Return the scores on a split, as [run, example]."""
        return Scores.of_outputs(self.job.first_run.task, self._batch_logits(split), split.labels)

    def weights(self, index: int) -> list[np.ndarray]:
        """Return one run's weights, as [output, input], and its biases, layer by layer."""
        arrays = []
        for layer in self.stack.trained_tensors(index):
            arrays.append(layer.weights[0].numpy(force=True).T.copy())
            arrays.append(layer.biases[0].numpy(force=True).copy())
        return arrays

    def learned(self, index: int) -> list[list[float]]:
        """Return one run's learned activation parameters for each hidden layer, if it has any."""
        program = self.stack.programs[index]
        if not program.learned:
            return []
        declared_order = np.argsort(parameter_order(program))
        return [
            program.learned_values(layer.parameters[0].numpy(force=True)[declared_order])
            for layer in self.stack.trained_tensors(index)[:-1]
        ]

    def _run_batches(
        self, split: Split, orders: np.ndarray, first_step: int, training: bool
    ) -> Scores:
        """Take a step for each batch of `orders`, which is [seed, example]. Return the scores."""
        stack = self.stack
        seed_count, example_count = orders.shape
        batch_size = stack.batch_size if training else stack.evaluation_batch_size
        batch_count = triton.cdiv(example_count, batch_size)
        with self._on_device():
            stack.orders[:seed_count, :example_count] = torch.from_numpy(orders).to(self.device)
            stack.clock.copy_(torch.tensor([0, first_step, example_count], device="cpu"))

            steps_left = batch_count
            if training:
                for graph_steps, graph in self.graphs.items():
                    replays, steps_left = divmod(steps_left, graph_steps)
                    for _ in range(replays):
                        graph.replay()
            for _ in range(steps_left):
                launch_step(stack, *self._tensors_of(split), training)

            loss, correct = stack.scores[:batch_count].numpy(force=True).astype(float).T
        return Scores(loss, correct)

    def _tensors_of(self, split: Split) -> tuple[Tensor, Tensor]:
        """Return a split's inputs and labels on the GPU, where they are copied once."""
        if split not in self.split_tensors:
            inputs = as_tensor(split.inputs, self.device)
            self.split_tensors[split] = inputs, as_tensor(split.labels, self.device)
        return self.split_tensors[split]

    def _evaluate_range(self, split: Split, start: int, stop: int) -> Scores:
        examples = np.arange(start, stop, dtype=np.int32)
        return self._run_batches(split, examples[None], first_step=0, training=False)

    def _batch_logits(self, split: Split) -> Iterator[np.ndarray]:
        """Yield the logits of each batch, as [run, example, class]."""
        batch_size = self.stack.evaluation_batch_size
        last_layer = self.stack.layers[-1]
        for start in range(0, len(split), batch_size):
            stop = min(start + batch_size, len(split))
            self._evaluate_range(split, start, stop)
            yield last_layer.values[:, : stop - start, : last_layer.width].numpy(force=True)

    def _compile_kernels(self) -> None:
        try:
            self._launch_empty_steps()
        except Exception:
            # Triton fails on a damaged file in its cache, or on a full disk. Retry in a new folder.
            scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            with scratch as folder, triton.knobs.cache.scope():
                triton.knobs.cache.dir = folder
                self._launch_empty_steps()

    def _launch_empty_steps(self) -> None:
        """Launch a step of no examples on each split, which makes Triton compile every kernel."""
        for split, (inputs, labels) in self.split_tensors.items():
            self.stack.clock.zero_()
            launch_step(self.stack, inputs, labels, training=split is self.data.train)

    def _record_graphs(self) -> None:
        gc.collect()  # now, since freeing an earlier engine's graphs would break a recording
        inputs, labels = self.split_tensors[self.data.train]
        for steps in _STEPS_PER_GRAPH:
            graph = self.graphs[steps] = torch.cuda.CUDAGraph()
            stream = (
                torch.cuda.Stream()
            )  # PyTorch's default stream for recording is tied to one GPU
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                for _ in range(steps):
                    launch_step(self.stack, inputs, labels, training=True)

    def _step_for_self_check(self, training: bool, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """Take one step on `rows` examples. Return each run's inputs, labels and scores."""
        stack = self.stack
        if training:
            split, seeds, sources = self.data.train, stack.seeds, stack.training_sources
        else:
            split, seeds, sources = self.data.test, [0], stack.evaluation_sources
        orders = np.stack([seeding.batch_order(seed, 0, len(split))[:rows] for seed in seeds])
        self._run_batches(split, orders, self_check.STEP_NUMBER, training)

        examples = torch.from_numpy(orders).to(self.device)[sources]  # [run, row]
        inputs, labels = (tensor[examples] for tensor in self.split_tensors[split])
        if inputs.dtype == torch.uint8:
            inputs = inputs / 255
        return inputs, labels, stack.scores[0]

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        """Make our GPU the current one. Running out of its memory raises MemoryError."""
        is_gpu = self.device.type == "cuda"
        with gpu_memory_errors(), torch.cuda.device(self.device) if is_gpu else nullcontext():
            yield
