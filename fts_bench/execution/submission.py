"""Carries out one call of `Runner.run`: reuses stored runs, trains the rest, and saves them.

Runs reach the workers as *jobs*. A job is one run, or on a GPU a *stack* of runs that train
together. Throughout this file, a run's index is its position in the list that was submitted.
"""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any

from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.external.task import ExternalModel
from fts_bench.core.records import Failure, RunRecord, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import EngineFault, Job
from fts_bench.execution.planning import PlannedRun
from fts_bench.execution.stacks import group_into_stacks, make_job
from fts_bench.execution.store.run_store import Store
from fts_bench.execution.workers.interface import Workers
from fts_bench.util.errors import RunFailed, summary
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import count

# For the progress bar: the fixed overhead of a step takes about as long as this many weights.
_STEP_OVERHEAD_IN_WEIGHTS = 50_000
_PROGRESS_INTERVAL_SECONDS = 0.2

FindRun = Callable[[PlannedRun], RunRecord | None]


@dataclass(frozen=True)
class FinishedRuns:
    """What `Runner.run` returns."""

    # One for each run, in the order asked for. None only if training was stopped before its end.
    results: Sequence[RunResult | None]

    @property
    def records(self) -> list[RunRecord]:
        return [result for result in self.results if isinstance(result, RunRecord)]

    @property
    def failures(self) -> list[Failure]:
        return [result for result in self.results if isinstance(result, Failure)]


@dataclass(frozen=True, eq=False)
class _StartedJob:
    run_indices: list[int]
    cost: int  # roughly proportional to its training time
    future: Any  # Python's or Dask's. Its result is a record for each run


class Submission:
    """The runs of one call, and their results so far, which stay usable after an interrupt.

    Stored runs are looked up on construction. `train` gets the rest.
    """

    def __init__(
        self,
        runs: Sequence[PlannedRun],
        store: Store | None,
        find_reference_run: FindRun,
        listener: Listener,
    ) -> None:
        self._runs = runs
        self._store = store
        self._find_reference_run = find_reference_run
        self._listener = listener
        self._records: dict[int, RunRecord] = {}  # by the run's index
        self._failures: dict[int, Failure] = {}
        for index, planned in enumerate(runs):
            record = self._find_stored(planned)
            if record:
                self._records[index] = record
        self._reused_count = len(self._records)
        self._to_train_count = len(runs) - self._reused_count

    def finished(self) -> FinishedRuns:
        """Return the results so far."""
        results: dict[int, RunResult] = {**self._failures, **self._records}
        return FinishedRuns([results.get(index) for index in range(len(self._runs))])

    def train(self, workers: Workers, title: str, note_once: Callable[[str], None]) -> None:
        """Train the runs that were not stored, and save each as it finishes.

        A study that submits many times gives a `title` for the progress bar, and then no line of
        counts is printed. `note_once` prints a note unless an earlier submission has printed it.
        """
        counts = (
            f"{count(len(self._runs), 'run')}: {self._reused_count:,} reused, "
            f"{self._to_train_count:,} to train"
        )
        missing = {i: run for i, run in enumerate(self._runs) if i not in self._records}
        if not missing:
            if not title:
                self._listener.note(f"{counts}.")
            return

        stacks = group_into_stacks(missing, workers.devices)
        jobs = [make_job([missing[index] for index in stack]) for stack in stacks]
        hardware, futures = workers.start(jobs)
        if not title:
            self._listener.note(f"{counts} on {hardware}.")
        for job in jobs:
            engine, reason = job.backend.engine, job.backend.reason
            if reason:
                note_once(f"Using the slower {engine.name} engine, because {reason}.")

        started = [
            _StartedJob(stack, _cost(job), future)
            for stack, job, future in zip(stacks, jobs, futures, strict=True)
        ]
        self._wait_for(started, workers, title or "Training")

    def _find_stored(self, planned: PlannedRun) -> RunRecord | None:
        if self._store is None or planned.key is None:
            return None
        run = planned.run
        record = self._find_reference_run(planned) or self._store.find(planned.key, run.plan)
        if record is None:
            return None
        if isinstance(record, ExternalRecord) and isinstance(run.model, ExternalModel):
            record = replace(record, requested_score=run.model.score)
        # If the planned engine gave up during that run, the stored reason says why.
        if record.engine == planned.backend.engine.name:
            engine_reason = planned.backend.reason
        else:
            engine_reason = record.engine_reason
        # Names are not part of a run's key, so it may have been stored under other names.
        return replace(
            record,
            dataset=run.data.name,
            model=run.model.name,
            activation=run.activation.name,
            engine_reason=engine_reason,
            cached=True,
            weights=planned.weights,  # which older stores lack
        )

    def _wait_for(self, jobs: list[_StartedJob], workers: Workers, title: str) -> None:
        """Collect the jobs as they finish, and keep the progress bar up to date."""
        finished_jobs: queue.SimpleQueue[_StartedJob] = queue.SimpleQueue()
        for job in jobs:
            job.future.add_done_callback(lambda _, job=job: finished_jobs.put(job))

        uncollected = set(jobs)
        total_cost = sum(job.cost for job in jobs)
        finished_cost = 0
        try:
            with self._listener.task(title) as show_progress:
                while uncollected:
                    just_finished = _take_all(finished_jobs)
                    self._collect(just_finished)
                    uncollected.difference_update(just_finished)

                    finished_cost += sum(job.cost for job in just_finished)
                    progress = workers.job_progress.copy()  # other threads write to it
                    running_cost = sum(jobs[i].cost * fraction for i, fraction in progress.items())
                    trained_count = len(self._records) - self._reused_count
                    show_progress(
                        (finished_cost + running_cost) / total_cost,
                        f"{trained_count:,} of {self._to_train_count:,} runs",
                    )
        except KeyboardInterrupt:
            # Save only what has finished by now. The workers are still running, and if they are
            # faster than the disk, saving until nothing is left would never end.
            self._collect([job for job in jobs if job in uncollected and _has_result(job)])
            raise

    def _collect(self, jobs: list[_StartedJob]) -> None:
        """Keep the records or failures of finished jobs, and save the records."""
        records: dict[int, RunRecord] = {}
        fatal_error = None
        for job in jobs:
            try:
                for index, record in zip(job.run_indices, job.future.result(), strict=True):
                    records[index] = replace(record, weights=self._runs[index].weights)
            except (CancelledError, EngineFault) as error:
                # The cluster or the engine is gone, which is not these runs' fault. Raise it after
                # the other jobs are saved.
                fatal_error = error
            except (Exception, SystemExit) as error:  # a user's code may call sys.exit
                for index in job.run_indices:
                    self._failures[index] = _failure(self._runs[index].run, error)
        self._save(records)
        self._records |= records
        if fatal_error:
            raise fatal_error

    def _save(self, records: dict[int, RunRecord]) -> None:
        if self._store is None:
            return
        entries = []
        for index, record in records.items():
            planned = self._runs[index]
            if planned.key:
                entries.append((planned.key, planned.run.plan, record))
        self._store.save(entries)  # even if there are none: it may have earlier ones to write


def _cost(job: Job) -> int:
    steps = max(job.first_run.steps, 1)  # those of a user's training loop are unknown
    return len(job.runs) * steps * (job.size.weights + _STEP_OVERHEAD_IN_WEIGHTS)


def _has_result(job: _StartedJob) -> bool:
    return job.future.done() and not job.future.cancelled()


def _failure(run: RunSpec, error: BaseException) -> Failure:
    names = run.data.name, run.model.name, run.activation.name
    if isinstance(error, RunFailed):
        return Failure(*names, run.seed, error.reason, error.details)
    return Failure(*names, run.seed, summary(error))


def _take_all(finished_jobs: queue.SimpleQueue[_StartedJob]) -> list[_StartedJob]:
    """Empty the queue. If it is empty already, wait briefly for a job to arrive."""
    try:
        jobs = [finished_jobs.get(timeout=_PROGRESS_INTERVAL_SECONDS)]
    except queue.Empty:
        return []
    for _ in range(finished_jobs.qsize()):
        jobs.append(finished_jobs.get())
    return jobs
