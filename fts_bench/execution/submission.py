"""One call of the runner: reuse stored runs, hand out the rest, and save each as it finishes."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fts_bench.core.records import Failure, RunRecord, RunResult
from fts_bench.engines.contract import EngineFault
from fts_bench.execution.planning import PlannedRun
from fts_bench.execution.stacks import job_of, stacks_of
from fts_bench.execution.store.run_store import Store
from fts_bench.execution.workers.interface import Workers
from fts_bench.util.errors import summary
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import count

# A step takes as long as this many more weights would, whatever the model. For the time left.
_FIXED_COST = 50_000


@dataclass(frozen=True)
class FinishedRuns:
    """What `Runner.run` returns."""

    # One for each run, in the order asked for. None only if the runner was stopped before it.
    results: Sequence[RunResult | None]

    @property
    def records(self) -> list[RunRecord]:
        return [result for result in self.results if isinstance(result, RunRecord)]

    @property
    def failures(self) -> list[Failure]:
        return [result for result in self.results if isinstance(result, Failure)]


class Submission:
    """`records` and `failures` are by the run's number, and stay usable after an interrupt."""

    def __init__(
        self, planned: Sequence[PlannedRun], store: Store | None, listener: Listener
    ) -> None:
        self.planned, self.store, self.listener = planned, store, listener
        self.records: dict[int, RunRecord] = {}
        self.failures: dict[int, Failure] = {}
        for number, each in enumerate(planned):
            run = each.run
            if store and each.key and (record := store.find(each.key, run.plan)):
                # A run that the planned engine gave up on has its own reason.
                as_planned = record.engine == each.backend.engine.name
                reason = each.backend.reason if as_planned else record.engine_reason
                # Names are no part of the key, so the run may have been stored under others.
                self.records[number] = replace(
                    record,
                    dataset=run.data.name,
                    model=run.model.name,
                    activation=run.activation.name,
                    engine_reason=reason,
                    cached=True,
                )

    @property
    def outcome(self) -> FinishedRuns:
        return FinishedRuns(
            [self.records.get(n) or self.failures.get(n) for n in range(len(self.planned))],
        )

    def train(self, workers: Workers, title: str, explain: Callable[[str], None]) -> None:
        """A title stands in for the counts, where this is one batch of many."""
        tell = (Listener() if title else self.listener).note
        total, reused = len(self.planned), len(self.records)
        counts = f"{count(total, 'run')}: {reused:,} reused, {total - reused:,} to train"
        missing = {n: each for n, each in enumerate(self.planned) if n not in self.records}
        if not (stacks := stacks_of(missing, workers.devices)):
            return tell(f"{counts}.")
        jobs = [job_of([missing[number] for number in stack]) for stack in stacks]
        costs = [
            len(job.runs) * job.first_run.steps * (job.size.weights + _FIXED_COST) for job in jobs
        ]
        where, futures = workers.start(jobs)
        tell(f"{counts} on {where}.")
        for engine, reason in dict.fromkeys((j.backend.engine, j.backend.reason) for j in jobs):
            if reason:
                explain(f"Using the slower {engine.name} engine, because {reason}.")
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number, future in enumerate(futures):
            future.add_done_callback(partial(lambda number, _: finished.put(number), number))
        waiting, done_cost, whole_cost = set(range(len(jobs))), 0, sum(costs)
        try:
            with self.listener.task(title or "Training") as show:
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

    def _collect(self, finished: list[tuple[list[int], Any]]) -> None:
        """Take in stacks with their futures."""
        records: dict[int, RunRecord] = {}
        lost = None
        for stack, future in finished:
            try:
                records.update(zip(stack, future.result(), strict=True))
            except (CancelledError, EngineFault) as error:
                lost = error  # the cluster or the engine is gone, which is no failure of this run
            except (Exception, SystemExit) as error:
                for number in stack:
                    run = self.planned[number].run
                    names = run.data.name, run.model.name, run.activation.name
                    self.failures[number] = Failure(*names, run.seed, summary(error))
        if self.store:
            pairs = ((self.planned[number], record) for number, record in records.items())
            self.store.save(
                [(each.key, each.run.plan, record) for each, record in pairs if each.key]
            )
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
