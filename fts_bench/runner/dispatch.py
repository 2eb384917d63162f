"""Reuse the stored runs, hand out the rest, and save each as it finishes."""

import queue
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any

from fts_bench.data.dataset import Dataset
from fts_bench.engines.contract import EngineFault
from fts_bench.errors import summary
from fts_bench.listener import Listener
from fts_bench.phrases import count
from fts_bench.records import RunRecord
from fts_bench.runner.stacks import stacks_of
from fts_bench.runner.tasks import Task
from fts_bench.runner.workers import Workers
from fts_bench.store import Store
from fts_bench.trainer import Job

# A step takes as long as this many more weights would, whatever the model. For the time left.
_FIXED_COST = 50_000


class Dispatcher:
    """`records` and `failures` are by task number, and stay usable after an interrupt."""

    def __init__(
        self, tasks: Sequence[Task], data: Dataset, store: Store | None, listener: Listener
    ) -> None:
        self.tasks, self.data, self.store, self.listener = tasks, data, store, listener
        self.records: dict[int, RunRecord] = {}
        self.failures: dict[int, str] = {}
        self._reuse()

    def _reuse(self) -> None:
        for number, task in enumerate(self.tasks):
            if self.store and task.key and (record := self.store.find(task.key, task.plan)):
                # Names are no part of the key, so the run may have been stored under others.
                self.records[number] = replace(
                    record,
                    dataset=self.data.name,
                    model=task.run.model.name,
                    activation=task.run.activation.name,
                    engine_reason=task.backend.reason,
                    cached=True,
                )

    def train(self, workers: Workers) -> None:
        total, reused = len(self.tasks), len(self.records)
        counts = f"{count(total, 'run')}: {reused:,} reused, {total - reused:,} to train"
        missing = {n: task for n, task in enumerate(self.tasks) if n not in self.records}
        if not (stacks := stacks_of(missing, self.data, workers.devices)):
            return self.listener.note(f"{counts}.")
        jobs = [self._job(stack) for stack in stacks]
        costs = [len(job.runs) * (job.weights + _FIXED_COST) for job in jobs]
        where, futures = workers.start(jobs, self.data)
        self.listener.note(f"{counts} on {where}.")
        for engine, reason in dict.fromkeys((j.backend.engine, j.backend.reason) for j in jobs):
            if reason:
                self.listener.note(f"Using the slower {engine} engine, because {reason}.")
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number, future in enumerate(futures):
            future.add_done_callback(partial(lambda number, _: finished.put(number), number))
        waiting, done_cost, whole_cost = set(range(len(jobs))), 0, sum(costs)
        try:
            with self.listener.task("Training") as show:
                while waiting:
                    ready = _drain(finished)
                    self._collect([(stacks[number], futures[number]) for number in ready])
                    waiting.difference_update(ready)
                    done_cost += sum(costs[number] for number in ready)
                    running = sum(costs[n] * share for n, share in workers.shares.copy().items())
                    status = f"{len(self.records) - reused:,} of {total - reused:,} runs"
                    show((done_cost + running) / whole_cost, status)
        except KeyboardInterrupt:
            # Listed before any is saved: the workers are still at it, and may outrun the disk.
            ready = [n for n in waiting if futures[n].done() and not futures[n].cancelled()]
            self._collect([(stacks[number], futures[number]) for number in ready])
            raise

    def _job(self, stack: list[int]) -> Job:
        first = self.tasks[stack[0]]
        runs = tuple(self.tasks[number].run for number in stack)
        return Job(runs, first.backend, first.plan, first.weights)

    def _collect(self, finished: list[tuple[list[int], Any]]) -> None:
        """Take in stacks with their futures. One write saves them all, as a disk may be slow."""
        records: dict[int, RunRecord] = {}
        lost = None
        for stack, future in finished:
            try:
                records.update(zip(stack, future.result(), strict=True))
            except (CancelledError, EngineFault) as error:
                lost = error  # the cluster or the engine is gone, which is no failure of this run
            except (Exception, SystemExit) as error:
                self.failures |= dict.fromkeys(stack, summary(error))
        if self.store:
            pairs = ((self.tasks[number], record) for number, record in records.items())
            self.store.save([(task.key, task.plan, record) for task, record in pairs if task.key])
        self.records |= records
        if lost:
            raise lost


def _drain(finished: queue.SimpleQueue[int]) -> list[int]:
    """All that is in the queue, after a short wait for the first."""
    try:
        first = finished.get(timeout=0.2)
    except queue.Empty:
        return []
    return [first, *(finished.get() for _ in range(finished.qsize()))]
