"""Several runs on one GPU, each on a stream of its own. One alone leaves most of the card idle."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from fts_bench.core.dataset import Split
from fts_bench.core.program import Program
from fts_bench.engines.contract import Job, KernelFault, Scores
from fts_bench.user_code.fingerprint import repeats_its_steps
from fts_bench.user_code.isolation import torch_settings
from fts_bench.util.errors import summary

# x², which any card that can run Triton at all gets exactly right.
_SQUARE = Program("value = x * x\nslope = x + x")


class Streams:
    """On a CPU device it runs under Triton's interpreter, without graphs, for tests."""

    def __init__(self, job: Job) -> None:
        self.backend, self.device = job.backend, torch.device(job.backend.device)
        on_card, graphs = self.device.type == "cuda", _has_graphs(self.device)
        gc.collect()  # an earlier job's graphs take their streams' workspaces with them
        self.streams = [torch.cuda.Stream(self.device) if on_card else None for _ in job.runs]
        with self._on(self.streams[0]):
            _require_triton(self.device)
        from fts_bench.engines.fused.gpu.engine import GpuEngine

        rows = {id(run.activation): run for run in job.runs}
        steady = {
            name: not run.has_user_code or repeats_its_steps(run) for name, run in rows.items()
        }
        self.engines: list[GpuEngine] = []
        splits: dict[Split, Any] = {}
        for run, stream in zip(job.runs, self.streams, strict=True):
            with self._on(stream):
                recordable = graphs and steady[id(run.activation)]
                self.engines.append(GpuEngine(run, job.backend, recordable, splits))

    @contextmanager
    def _on(self, stream: Any) -> Iterator[None]:
        try:
            with torch.cuda.stream(stream):
                yield
        except RuntimeError as error:
            if "out of memory" not in str(error):  # the driver and Triton have no class for it
                raise
            raise MemoryError(summary(error)) from None  # the trainer then splits the stack

    def _each(self, action: Any, *given: Any) -> list[Any]:
        """On each run's own stream, with its own of each of the `given`."""
        results = []
        for stream, *own in zip(self.streams, self.engines, *given, strict=True):
            with self._on(stream):
                results.append(action(*own))
        return results

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        with torch_settings(self.backend.device, self.backend.precision):
            plans = self._each(lambda engine: engine.planned(orders, first_step))
            steps = [
                self._each(lambda engine, own, step=step: engine.advance(step, own), given)
                for step, given in enumerate(zip(*plans, strict=True), first_step)
            ]
            by_run = zip(*steps, strict=True)
            scores = self._each(lambda _, own: torch.stack(own).numpy(force=True), by_run)
        return Scores(*np.stack(scores).transpose(2, 0, 1))

    def evaluate(self, split: Split) -> Scores:
        scores = self._each(lambda engine: engine.evaluate(split))
        return Scores(*map(np.concatenate, zip(*scores, strict=True)))

    def evaluate_each(self, split: Split) -> Scores:
        scores = self._each(lambda engine: engine.evaluate_each(split))
        return Scores(*map(np.concatenate, zip(*scores, strict=True)))

    def weights(self, index: int) -> list[np.ndarray]:
        return self.engines[index].weights(0)

    def learned(self, index: int) -> list[list[float]]:
        return self.engines[index].learned(0)


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def _require_triton(device: torch.device) -> None:
    x = torch.arange(300.0, device=device).view(3, -1)
    try:
        from fts_bench.engines.fused.gpu.activation import GpuActivation

        square = GpuActivation(_SQUARE, [x[0, 0]], None)
        value, (slope, _) = square.forward(x), square.backward(x, x)
        right = torch.equal(value, x * x) and slope is not None and torch.equal(slope, 2 * x * x)
    except Exception as error:  # no Triton, no C compiler, or a card that Triton does not serve
        raise KernelFault(f"the fused engine cannot run here ({summary(error)})") from error
    if not right:
        raise KernelFault("the fused engine fails its self-check here")
