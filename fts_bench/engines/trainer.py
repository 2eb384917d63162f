"""The training loop that all engines share: epochs, evaluation, divergence and the run's record.

A job is one or more runs (a "stack") that one engine trains together. The engine takes the steps,
and this loop hands them to it in slices of about a quarter of a second.
"""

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
from fts_bench.core.records import Checkpoint, LayerProbe, RunRecord
from fts_bench.engines.contract import Job, KernelConflict, Scores
from fts_bench.engines.registry import REFERENCE
from fts_bench.util.hardware import processor_name
from fts_bench.util.versions import __version__, library_version

# Between slices we report progress and can react to Ctrl-C. No result depends on their length.
_SLICE_SECONDS = 0.25
# A process can record only one CUDA graph at a time, and do little else on the GPU meanwhile.
# Threads, such as a Dask worker's, lose nothing by taking turns, because one stack fills the GPU.
_GPU_LOCK = threading.Lock()

# Called with the fraction of the job that is done. It may raise to stop the job.
OnProgress = Callable[[float], None]


def train_job(job: Job, on_progress: OnProgress = lambda fraction: None) -> list[RunRecord]:
    """Train the job's runs, and return a record for each.

    A stack that does not fit in memory, or whose code conflicts with our kernels, is halved. A
    single run with such a conflict is trained again on the reference engine.
    """
    if job.first_run.model.is_external:
        from fts_bench.engines.external.engine import run_loop

        return [run_loop(job.first_run, check_cancelled=lambda: on_progress(0))]

    lock = nullcontext() if job.backend.device == "cpu" else _GPU_LOCK
    conflict = ""
    try:
        with lock:
            on_progress(0)
            return _Trainer(job, on_progress).run()
    except MemoryError:
        if len(job.runs) == 1:
            raise
    except KernelConflict as error:
        conflict = str(error)

    # Retry outside the `except` blocks, whose traceback would keep the failed engine's memory.
    if conflict and len(job.runs) == 1:
        reference = replace(job.backend, engine=REFERENCE, reason=conflict)
        return train_job(replace(job, backend=reference), on_progress)
    first_half, second_half = job.halves()
    records = train_job(first_half, lambda fraction: on_progress(fraction / 2))
    records += train_job(second_half, lambda fraction: on_progress((1 + fraction) / 2))
    return records


class _Trainer:
    """One attempt to train a job. A run that diverges stays in the stack, but is not recorded."""

    def __init__(self, job: Job, on_progress: OnProgress) -> None:
        self.job = job
        self.on_progress = on_progress
        run = job.first_run
        self.inspector = None
        if run.plan.layers or run.plan.layer_history:
            from fts_bench.engines.inspection import Inspector  # it imports torch

            self.inspector = Inspector(job)
        self.engine = job.backend.engine.start(job)

        self.task = run.task
        self.data = run.data
        self.batch_size = run.batch_size
        self.steps_per_epoch = run.recipe.steps_per_epoch(len(run.data.train))
        self.evaluation_steps = run.plan.steps(run.recipe, self.steps_per_epoch)
        self.last_step = self.evaluation_steps[-1]
        self.probe_steps = run.plan.probe_steps(run.recipe, self.steps_per_epoch)
        test = self.data.test
        self.test_subset = run.plan.test_subset(run.recipe, len(self.data.train), len(test))
        self.curve_split = test.sample(self.test_subset) if self.test_subset else test

        self.orders: dict[int, np.ndarray] = {}  # this epoch's shuffled examples, by seed
        self.steps_per_slice = 1
        # Totals so far, which are the same for all runs.
        self.step = 0
        self.examples = 0
        self.seconds_per_run = 0.0
        # One entry for each run.
        self.total_loss = np.zeros(len(job.runs))
        self.total_correct = np.zeros(len(job.runs))
        self.diverged_at = np.zeros(len(job.runs), int)  # the step, counted from 1, or 0 for none
        self.checkpoints: list[list[Checkpoint]] = [[] for _ in job.runs]
        self.layer_histories: list[list[LayerProbe]] = [[] for _ in job.runs]

    @property
    def all_diverged(self) -> bool:
        return bool(self.diverged_at.all())

    def run(self) -> list[RunRecord]:
        for pause in sorted({*self.evaluation_steps, *self.probe_steps}):
            while self.step < pause and not self.all_diverged:
                self._train_slice(pause)
                self.on_progress(self.step / self.last_step)
            if self.all_diverged:
                break
            if pause in self.evaluation_steps:
                self._add_checkpoints()
            if pause in self.probe_steps:
                self._probe_layers()
        validation = self._metrics_on(self.data.validation, "validation")
        example_scores = self._example_scores()
        return [
            self._record(index, validation[index], example_scores[index])
            for index in range(len(self.job.runs))
        ]

    def _train_slice(self, until_step: int) -> None:
        """Take one slice of steps, which never passes `until_step` or the end of the epoch."""
        epoch, step_in_epoch = divmod(self.step, self.steps_per_epoch)
        if step_in_epoch == 0:
            seeds = {run.seed for run in self.job.runs}
            self.orders = {seed: self.task.order(seed, epoch, self.batch_size) for seed in seeds}
        steps_left = min(until_step - self.step, self.steps_per_epoch - step_in_epoch)
        steps = min(self.steps_per_slice, steps_left)
        start = step_in_epoch * self.batch_size
        stop = start + steps * self.batch_size
        orders = {seed: order[start:stop] for seed, order in self.orders.items()}

        began = time.perf_counter()
        scores = self.engine.train(orders, self.step)
        elapsed = time.perf_counter() - began

        self._add_training_scores(scores)
        self.step += steps
        self.examples += len(orders[self.job.first_run.seed])
        self.seconds_per_run += elapsed / len(self.job.runs)
        self.steps_per_slice = max(1, int(steps * _SLICE_SECONDS / max(elapsed, 1e-4)))

    def _add_training_scores(self, scores: Scores) -> None:
        not_finite = ~np.isfinite(scores.loss)  # [run, step in the slice]
        first_bad_step = self.step + 1 + not_finite.argmax(axis=1)
        self._mark_diverged(not_finite.any(axis=1), first_bad_step)
        # `cumsum` adds strictly in order, so the rounding does not depend on where slices end.
        terms = np.column_stack([self.total_loss, np.where(not_finite, 0, scores.loss)])
        self.total_loss = terms.cumsum(axis=1)[:, -1]
        self.total_correct += scores.correct.sum(axis=1, dtype=float)

    def _mark_diverged(self, has_diverged: np.ndarray, step: np.ndarray | int) -> None:
        is_first_time = has_diverged & (self.diverged_at == 0)
        self.diverged_at = np.where(is_first_time, step, self.diverged_at)

    def _add_checkpoints(self) -> None:
        is_last = self.step == self.last_step
        test_metrics = self._metrics_on(self.data.test if is_last else self.curve_split, "test")
        if is_last:
            # No training loss follows the last update, so only the test loss can show a divergence.
            test_losses = [metrics[LOSS.key("test")] for metrics in test_metrics]
            self._mark_diverged(np.isinf(test_losses), self.step)
        for index, metrics in enumerate(test_metrics):
            if self.diverged_at[index]:
                continue
            checkpoint = Checkpoint(
                step=self.step,
                examples=self.examples,
                loss=float(self.total_loss[index]),
                correct=float(self.total_correct[index]),
                seconds=self.seconds_per_run,
                **metrics,
            )
            self.checkpoints[index].append(checkpoint)

    def _probe_layers(self) -> None:
        assert self.inspector
        for index, history in enumerate(self.layer_histories):
            if not self.diverged_at[index]:
                history.append(self.inspector.probe(self.engine, index, self.step))
                self.on_progress(self.step / self.last_step)  # a large stack takes a while

    def _metrics_on(self, split: Split | None, part: Part) -> list[dict[str, Any]]:
        """Return each run's metrics, such as {"test_loss": 0.3}. Empty if there is no split."""
        results: list[dict[str, Any]] = [{} for _ in self.job.runs]
        if not split:
            return results
        scores = self.engine.evaluate(split)
        loss = scores.loss.sum(axis=1, dtype=float)
        totals = {
            LOSS.name: np.where(np.isfinite(loss), loss, np.inf),
            ACCURACY.name: 100 * scores.correct.sum(axis=1, dtype=float),
        }
        for metric in self.task.metrics:
            for result, total in zip(results, totals[metric.name], strict=True):
                result[metric.key(part)] = float(total / len(split))
        return results

    def _example_scores(self) -> list[dict[str, str]]:
        """Return each run's score on every held-out example, packed as text.

        Only `compare` needs them, and only on a user's own data. We keep them for every command,
        so that `compare` can reuse the runs that `train` stored.
        """
        results: list[dict[str, str]] = [{} for _ in self.job.runs]
        if not self.task.own_data or self.all_diverged:
            return results
        splits: dict[Part, Split | None] = {
            "test": self.data.test,
            "validation": self.data.validation,
        }
        for part, split in splits.items():
            if not split:
                continue
            with np.errstate(all="ignore"):  # a stack's diverged runs are scored with the others
                scores = self.engine.evaluate_each(split)
            by_metric = {LOSS.name: scores.loss, ACCURACY.name: 100 * scores.correct}
            for metric in self.task.metrics:
                for result, values in zip(results, by_metric[metric.name], strict=True):
                    result[metric.key(part)] = pack_scores(values)
        return results

    def _record(
        self, index: int, validation_metrics: dict[str, Any], example_scores: dict[str, str]
    ) -> RunRecord:
        run, backend = self.job.runs[index], self.job.backend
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
            versions=_versions(backend.engine.libraries),
            steps_per_epoch=self.steps_per_epoch,
            checkpoints=self.checkpoints[index],
            test_subset=self.test_subset if self.checkpoints[index] else None,
            layer_history=self.layer_histories[index],
        )
        if self.diverged_at[index]:
            epoch = int(self.diverged_at[index]) / self.steps_per_epoch
            return replace(record, diverged_at=epoch)
        if run.plan.layers:
            assert self.inspector
            record = replace(record, layers=self.inspector.final_statistics(self.engine, index))
        learned = self.engine.learned(index)
        return replace(record, learned=learned, outcomes=example_scores, **validation_metrics)


def _versions(libraries: tuple[str, ...]) -> dict[str, str]:
    return {
        "fts-bench": __version__,
        "python": platform.python_version(),
        **{name: library_version(name) for name in libraries},
        "processor": processor_name(),
    }
