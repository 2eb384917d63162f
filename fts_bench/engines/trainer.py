"""The one training loop: epochs, evaluation and divergence, for any engine."""

import platform
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from fts_bench.core.dataset import Split
from fts_bench.core.example_scores import pack_scores
from fts_bench.core.metric import ACCURACY, LOSS, Part
from fts_bench.core.records import Checkpoint, RunRecord
from fts_bench.engines.contract import Job, KernelConflict
from fts_bench.engines.registry import REFERENCE
from fts_bench.util.hardware import processor_name
from fts_bench.util.versions import __version__, library_version

# The engine comes back about this often, for progress and Ctrl-C. No result depends on it.
_SLICE_SECONDS = 0.25
# A process can record only one CUDA graph at a time, and little else meanwhile. Threads, as a
# Dask worker has, lose nothing by taking turns: one stack fills the card.
_GPU = threading.Lock()


def train_job(job: Job, advanced: Callable[[float], None] = lambda share: None) -> list[RunRecord]:
    """Train the job's runs. `advanced` hears what share is done, and may raise to stop them.

    A stack that does not fit in memory, or whose code conflicts with our kernels, is halved. A
    single run with such a conflict is trained again on the reference engine.
    """
    conflict = ""
    try:
        with nullcontext() if job.backend.device == "cpu" else _GPU:
            advanced(0)
            return _Trainer(job, advanced).run()
    except MemoryError:
        if len(job.runs) == 1:
            raise
    except KernelConflict as error:
        conflict = str(error)
    # Outside the handlers, whose traceback would keep the failed stack's memory.
    if conflict and len(job.runs) == 1:
        plain = replace(job.backend, engine=REFERENCE, reason=conflict)
        return train_job(replace(job, backend=plain), advanced)
    first, second = job.halves()
    return train_job(first, lambda share: advanced(share / 2)) + train_job(
        second, lambda share: advanced((1 + share) / 2)
    )


class _Trainer:
    def __init__(self, job: Job, advanced: Callable[[float], None]) -> None:
        self.job, self.data, self.advanced = job, job.first_run.data, advanced
        self.recipe = job.first_run.recipe
        self.engine = job.backend.engine.start(job)
        self.steps_per_epoch = self.recipe.steps_per_epoch(len(self.data.train))
        self.stops = job.first_run.plan.steps(self.recipe, self.steps_per_epoch)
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
        validation = (
            self._measured(held_out, "validation") if held_out else [{} for _ in self.curves]
        )
        measured = enumerate(zip(validation, self._outcomes(), strict=True))
        return [self._record(index, each | {"outcomes": kept}) for index, (each, kept) in measured]

    def _train_slice(self, stop: int) -> None:
        epoch, position = divmod(self.step, self.steps_per_epoch)
        task, size = self.job.first_run.task, self.job.first_run.batch_size
        if position == 0:
            seeds = {run.seed for run in self.job.runs}
            self.orders = {seed: task.order(seed, epoch, size) for seed in seeds}
        examples = len(self.orders[self.job.first_run.seed])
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
        self.correct += scores.correct.sum(axis=1, dtype=float)
        self.step += steps
        self.examples += part.stop - part.start
        self.seconds += elapsed / len(self.job.runs)

    def _mark_diverged(self, broken: np.ndarray, step: np.ndarray | int) -> None:
        self.diverged_at = np.where(broken & (self.diverged_at == 0), step, self.diverged_at)

    def _checkpoint(self) -> None:
        tested = self._measured(self.data.test, "test")
        if self.step == self.stops[-1]:  # no training loss follows the last update
            self._mark_diverged(np.isinf([each[LOSS.key()] for each in tested]), self.step)
        for index, measures in enumerate(tested):
            if not self.diverged_at[index]:
                totals = self.examples, float(self.loss[index]), float(self.correct[index])
                self.curves[index].append(Checkpoint(self.step, *totals, self.seconds, **measures))

    def _measured(self, split: Split, part: Part) -> list[dict[str, Any]]:
        """Each run's value of each of the task's metrics, under its name in a record."""
        loss, correct = (sums.sum(axis=1, dtype=float) for sums in self.engine.evaluate(split))
        loss = np.where(np.isfinite(loss), loss, np.inf)
        totals = {LOSS.name: loss, ACCURACY.name: 100 * correct}
        metrics = self.job.first_run.task.metrics
        return [
            {each.key(part): float(totals[each.name][index] / len(split)) for each in metrics}
            for index in range(len(loss))
        ]

    def _outcomes(self) -> list[dict[str, str]]:
        """Kept on a user's own data whatever the plan, so that `train`'s runs serve `compare`."""
        task, outcomes = self.job.first_run.task, [dict[str, str]() for _ in self.job.runs]
        parts: tuple[Part, ...] = ("test", "validation")
        for part in parts if task.own_data and not self.diverged_at.all() else ():
            if split := getattr(self.data, part):
                with np.errstate(all="ignore"):  # a stack's diverged runs are scored with the rest
                    loss, correct = self.engine.evaluate_each(split)
                scores = {LOSS.name: loss, ACCURACY.name: 100 * correct}
                for index, own in enumerate(outcomes):
                    own |= {m.key(part): pack_scores(scores[m.name][index]) for m in task.metrics}
        return outcomes

    def _record(self, index: int, final: dict[str, Any]) -> RunRecord:
        run, backend = self.job.runs[index], self.job.backend
        versions = {"fts-bench": __version__, "python": platform.python_version()}
        versions |= {name: library_version(name) for name in backend.engine.libraries}
        versions["processor"] = processor_name()
        record = RunRecord(
            dataset=self.data.name,
            data_fingerprint=self.data.fingerprint,
            model=run.model.name,
            widths=list(run.dense_widths[1:-1]),
            activation=run.activation.name,
            seed=run.seed,
            protocol=run.recipe,
            engine=backend.engine.name,
            engine_reason=backend.reason,
            precision=backend.precision,
            device=backend.description,
            cores=backend.cores,
            versions=versions,
            steps_per_epoch=self.steps_per_epoch,
            checkpoints=self.curves[index],
        )
        if self.diverged_at[index]:
            return replace(record, diverged_at=int(self.diverged_at[index]) / self.steps_per_epoch)
        if self.job.first_run.plan.layers:
            from fts_bench.engines.inspection import layer_statistics

            record = replace(record, layers=layer_statistics(self.engine, index, run))
        return replace(record, learned=self.engine.learned(index), **final)
