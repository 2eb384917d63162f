"""The one training loop: epochs, evaluation and divergence, for any engine."""

import platform
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from fts_bench import __version__
from fts_bench.data.dataset import Dataset, Split
from fts_bench.engines import chance
from fts_bench.engines.backend import Backend, start_engine
from fts_bench.engines.contract import Scores
from fts_bench.records import Checkpoint, Plan, RunRecord
from fts_bench.spec import Run
from fts_bench.versions import library_version

# The engine comes back about this often, for progress and Ctrl-C. No result depends on it.
_SLICE_SECONDS = 0.25
# A process can record only one CUDA graph at a time, and little else meanwhile. Threads, as a
# Dask worker has, lose nothing by taking turns: one stack fills the card.
_GPU = threading.Lock()


@dataclass(frozen=True)
class Job:
    """Runs that one engine trains together: one model, and one protocol but for the rate."""

    runs: tuple[Run, ...]
    backend: Backend
    plan: Plan
    weights: int = 0  # in each run's network, for estimates of time and memory


def train_job(
    job: Job, data: Dataset, advanced: Callable[[float], None] = lambda share: None
) -> list[RunRecord]:
    """Train the job's runs. `advanced` hears what share is done, and may raise to stop them."""
    try:
        with nullcontext() if job.backend.device == "cpu" else _GPU:
            advanced(0)
            return _Trainer(job, data, advanced).run()
    except MemoryError:
        if len(job.runs) == 1:
            raise
    # Outside the handler, whose traceback would keep the failed stack's memory.
    half = len(job.runs) // 2
    first, second = replace(job, runs=job.runs[:half]), replace(job, runs=job.runs[half:])
    return train_job(first, data, lambda share: advanced(share / 2)) + train_job(
        second, data, lambda share: advanced((1 + share) / 2)
    )


class _Trainer:
    def __init__(self, job: Job, data: Dataset, advanced: Callable[[float], None]) -> None:
        self.job, self.data, self.advanced = job, data, advanced
        self.protocol = job.runs[0].protocol
        self.engine = start_engine(job.backend, job.runs, data)
        self.steps_per_epoch = self.protocol.steps_per_epoch(len(data.train))
        self.stops = job.plan.steps(self.protocol.epochs, self.steps_per_epoch)
        self.step, self.examples, self.seconds, self.stride = 0, 0, 0.0, 1
        self.loss, self.correct = np.zeros((2, len(job.runs)))
        self.diverged_at = np.zeros(len(job.runs), int)  # a step, counted from 1; 0 for none
        self.orders: dict[int, np.ndarray] = {}
        self.curves: list[list[Checkpoint]] = [[] for _ in job.runs]

    def run(self) -> list[RunRecord]:
        for stop in self.stops:
            while self.step < stop and not self.diverged_at.all():
                self._train_slice(stop)
                self.advanced(self.step / self.stops[-1])
            if not self.diverged_at.all():
                self._checkpoint()
        held_out = self.data.validation
        validation = held_out and _accuracy(self.engine.evaluate(held_out), held_out)
        return [
            self._record(index, validation[index] if validation else None)
            for index in range(len(self.job.runs))
        ]

    def _train_slice(self, stop: int) -> None:
        epoch, position = divmod(self.step, self.steps_per_epoch)
        examples, size = len(self.data.train), self.protocol.batch_size
        if position == 0:
            seeds = {run.seed for run in self.job.runs}
            self.orders = {seed: chance.batch_order(seed, epoch, examples) for seed in seeds}
        steps = min(self.stride, stop - self.step, self.steps_per_epoch - position)
        part = slice(position * size, min((position + steps) * size, examples))
        began = time.perf_counter()
        scores = self.engine.train({s: order[part] for s, order in self.orders.items()}, self.step)
        elapsed = time.perf_counter() - began
        self.stride = max(1, int(steps * _SLICE_SECONDS / max(elapsed, 1e-4)))

        broken = ~np.isfinite(scores.loss)
        self._mark_diverged(broken.any(axis=1), self.step + 1 + broken.argmax(axis=1))
        # Added step by step, so that the totals do not depend on where the slices end.
        self.loss = np.column_stack([self.loss, np.where(broken, 0, scores.loss)]).cumsum(1)[:, -1]
        self.correct += scores.correct.sum(axis=1)
        self.step += steps
        self.examples += part.stop - part.start
        self.seconds += elapsed / len(self.job.runs)

    def _mark_diverged(self, broken: np.ndarray, step: np.ndarray | int) -> None:
        self.diverged_at = np.where(broken & (self.diverged_at == 0), step, self.diverged_at)

    def _checkpoint(self) -> None:
        scores = self.engine.evaluate(self.data.test)
        if self.step == self.stops[-1]:  # no training loss follows the last update
            self._mark_diverged(~np.isfinite(scores.loss).all(axis=1), self.step)
        for index, accuracy in enumerate(_accuracy(scores, self.data.test)):
            if not self.diverged_at[index]:
                totals = self.examples, float(self.loss[index]), int(self.correct[index])
                self.curves[index].append(Checkpoint(self.step, *totals, self.seconds, accuracy))

    def _record(self, index: int, validation_accuracy: float | None) -> RunRecord:
        run, backend = self.job.runs[index], self.job.backend
        libraries = {name: library_version(name) for name in backend.libraries}
        record = RunRecord(
            dataset=self.data.name,
            data_fingerprint=self.data.fingerprint,
            model=run.model.name,
            widths=list(run.model.hidden),
            activation=run.activation.name,
            seed=run.seed,
            protocol=run.protocol,
            engine=backend.engine,
            engine_reason=backend.reason,
            precision=backend.precision,
            device=backend.description,
            cores=backend.cores,
            versions={"fts-bench": __version__, "python": platform.python_version(), **libraries},
            steps_per_epoch=self.steps_per_epoch,
            checkpoints=self.curves[index],
        )
        if self.diverged_at[index]:
            return replace(record, diverged_at=int(self.diverged_at[index]) / self.steps_per_epoch)
        if self.job.plan.layers:
            from fts_bench.engines.inspection import layer_statistics

            record = replace(record, layers=layer_statistics(self.engine, index, run, self.data))
        return replace(
            record, validation_accuracy=validation_accuracy, learned=self.engine.learned(index)
        )


def _accuracy(scores: Scores, split: Split) -> list[float]:
    return (100 * scores.correct.sum(axis=1, dtype=float) / len(split)).tolist()
