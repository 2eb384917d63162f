"""Trains several runs on one GPU, each on its own CUDA stream. One alone leaves most of it idle."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fts_bench.core.dataset import Split
from fts_bench.core.program import Program
from fts_bench.engines.contract import Job, KernelFault, Scores
from fts_bench.user_code.fingerprint import repeats_its_steps
from fts_bench.user_code.isolation import torch_settings
from fts_bench.util.errors import summary
from fts_bench.util.memory import gpu_memory_errors

# The activation x², which any GPU that can run Triton at all gets exactly right.
_SQUARE = Program("value = x * x\nslope = x + x")


class Streams:
    """Implements `contract.Engine` with one `GpuEngine` and one stream for each run of a job.

    Tests give it a CPU device, where it runs under Triton's interpreter and records no graphs.
    """

    def __init__(self, job: Job) -> None:
        self.backend = job.backend
        self.device = torch.device(job.backend.device)
        gc.collect()  # now, since freeing an earlier job's graphs also frees streams' workspaces
        is_gpu = self.device.type == "cuda"
        self.streams = [torch.cuda.Stream(self.device) if is_gpu else None for _ in job.runs]

        with _on_stream(self.streams[0]):
            _require_triton(self.device)
        from fts_bench.engines.fused.gpu.engine import GpuEngine  # imports Triton

        # A graph needs code that does the same on every step. One run for each activation tells.
        run_by_activation = {id(run.activation): run for run in job.runs}
        is_repeatable = {
            activation_id: not run.has_user_code or repeats_its_steps(run)
            for activation_id, run in run_by_activation.items()
        }
        self.engines: list[GpuEngine] = []
        split_tensors: dict[Split, Any] = {}
        for run, stream in zip(job.runs, self.streams, strict=True):
            allow_graph = _has_graphs(self.device) and is_repeatable[id(run.activation)]
            with _on_stream(stream):
                self.engines.append(GpuEngine(run, job.backend, allow_graph, split_tensors))

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        """Train on the examples that `orders` lists for each seed. Return each batch's scores."""
        with torch_settings(self.backend.device, self.backend.precision):
            step_inputs = []  # [run][batch]
            for engine, stream in zip(self.engines, self.streams, strict=True):
                with _on_stream(stream):
                    step_inputs.append(engine.step_inputs(orders, first_step))

            # The runs take turns step by step, so that every stream has work queued.
            gpu_scores: list[list[Tensor]] = [[] for _ in self.engines]  # [run][batch]
            for step, input_by_run in enumerate(zip(*step_inputs, strict=True), first_step):
                for run, engine in enumerate(self.engines):
                    with _on_stream(self.streams[run]):
                        gpu_scores[run].append(engine.advance(step, input_by_run[run]))

            scores = []
            for run_scores, stream in zip(gpu_scores, self.streams, strict=True):
                with _on_stream(stream):
                    scores.append(torch.stack(run_scores).numpy(force=True))
        loss, correct = np.stack(scores).transpose(2, 0, 1)  # each is [run, batch]
        return Scores(loss, correct)

    def evaluate(self, split: Split) -> Scores:
        """Return the scores on a split, as [run, batch]."""
        scores = []
        for engine, stream in zip(self.engines, self.streams, strict=True):
            with _on_stream(stream):
                scores.append(engine.evaluate(split))
        return _join_runs(scores)

    def evaluate_each(self, split: Split) -> Scores:
        """Return the scores on a split, as [run, example]."""
        scores = []
        for engine, stream in zip(self.engines, self.streams, strict=True):
            with _on_stream(stream):
                scores.append(engine.evaluate_each(split))
        return _join_runs(scores)

    def weights(self, index: int) -> list[np.ndarray]:
        """Return one run's weights and biases, layer by layer."""
        return self.engines[index].weights(0)

    def learned(self, index: int) -> list[list[float]]:
        """Return one run's learned activation parameters for each layer, if it has any."""
        return self.engines[index].learned(0)


@contextmanager
def _on_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Make a stream the current one. Running out of GPU memory raises MemoryError."""
    with gpu_memory_errors(), torch.cuda.stream(stream):
        yield


def _join_runs(scores: list[Scores]) -> Scores:
    loss = np.concatenate([run.loss for run in scores])
    correct = np.concatenate([run.correct for run in scores])
    return Scores(loss, correct)


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def _require_triton(device: torch.device) -> None:
    """Raise KernelFault unless Triton can compile and correctly run an activation here."""
    x = torch.arange(300.0, device=device).view(3, -1)
    try:
        from fts_bench.engines.fused.gpu.activation import GpuActivation

        unused_parameter = x[0, 0]  # every program has at least one
        square = GpuActivation(_SQUARE, [unused_parameter], None)
        value = square.forward(x)
        gradient, _ = square.backward(x, x)
        is_correct = (
            torch.equal(value, x * x) and gradient is not None and torch.equal(gradient, 2 * x * x)
        )
    except Exception as error:  # no Triton, no C compiler, or a GPU that Triton does not support
        raise KernelFault(f"the fused engine cannot run here ({summary(error)})") from error
    if not is_correct:
        raise KernelFault("the fused engine fails its self-check here")
