"""Trains jobs on this machine's cores, or on its GPU. A job is one run, or several on a GPU.

Each running job has a thread. The compiled engines release the GIL, so they train right in that
thread, and all share one copy of the data. The engines built on PyTorch's modules hold the GIL, so
their thread hands the job to a child process and waits for it.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import loky

from fts_bench.core.records import RunRecord
from fts_bench.core.settings import Machine
from fts_bench.engines.contract import Backend, EngineDescriptor, Job
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job
from fts_bench.execution.workers.child_process import ChildProcess
from fts_bench.execution.workers.interface import JobCancelled
from fts_bench.execution.workers.serialization import datasets_of, pickle_jobs
from fts_bench.util.hardware import usable_cores
from fts_bench.util.memory import available_memory, require_memory
from fts_bench.util.phrases import count

_CANCEL_WAIT_SECONDS = 0.6


class LocalWorkers:
    """Implements `Workers`, whose docstrings describe the public methods."""

    devices = 1

    def __init__(self, machine: Machine) -> None:
        self.job_progress: dict[int, float] = {}
        self._machine = machine
        self._engines_used: set[EngineDescriptor] = set()
        self._cancelled = threading.Event()
        self._threads: ThreadPoolExecutor | None = None
        # Children take seconds to start, so they are kept from one call of `start` to the next.
        self._children: list[ChildProcess] = []
        self._idle_children: deque[ChildProcess] = deque()

    def best_backend(self) -> Backend:
        return choose_backend(self._machine.device, self._machine.engine, self._machine.precision)

    def jobs_at_once(self, backend: Backend) -> int:
        if backend.device != "cpu":
            return 1
        return self._allowed_cores()

    def start(self, jobs: Sequence[Job]) -> tuple[str, list[Future[list[RunRecord]]]]:
        self._engines_used.update(job.backend.engine for job in jobs)
        thread_count = self._thread_count(jobs)
        # With fewer jobs than cores, several cores can work on one job.
        cores_per_job = min(self._allowed_cores(), usable_cores()) // thread_count
        if cores_per_job > 1:
            jobs = [_with_cores(job, cores_per_job) for job in jobs]
        # A child process pays off only if jobs would otherwise compete for the GIL.
        jobs_that_hold_the_gil = sum(job.backend.engine.needs_a_process for job in jobs)
        use_children = thread_count > 1 and jobs_that_hold_the_gil > 1

        # A new event, since jobs from an earlier call must stay cancelled.
        self._cancelled = threading.Event()
        self._threads = ThreadPoolExecutor(thread_count, thread_name_prefix="fts-bench")
        futures = [
            self._threads.submit(self._train, index, job, use_children, self._cancelled)
            for index, job in enumerate(jobs)
        ]
        self._threads.shutdown(wait=False)  # the threads end when these jobs are done

        backend = jobs[0].backend
        if backend.device != "cpu":
            return backend.description, futures
        busy_cores = sum(job.backend.cores for job in jobs[:thread_count])
        return count(busy_cores, "core"), futures

    def cancel(self) -> None:
        self._cancelled.set()
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
        # A running job stops at its next progress report, which comes several times a second. One
        # that is still compiling its kernels makes no report, so the wait has a limit.
        deadline = time.monotonic() + _CANCEL_WAIT_SECONDS
        while self.job_progress and time.monotonic() < deadline:
            time.sleep(0.01)
        while self._children:
            self._children.pop().close()
        self._idle_children.clear()

    def close(self) -> None:
        self.cancel()
        for engine in self._engines_used:
            engine.release()

    def _allowed_cores(self) -> int:
        """Return the user's --jobs, or else the number of cores."""
        return self._machine.jobs or usable_cores()

    def _thread_count(self, jobs: Sequence[Job]) -> int:
        """Return how many of the jobs to train at once, given the cores and the free memory."""
        bytes_per_job = max(job.backend.engine.bytes_needed(job) for job in jobs)
        require_memory(bytes_per_job, "One run", "Use a smaller model or batch size.")
        jobs_that_fit = max(available_memory() // bytes_per_job, 1)
        return min(self.jobs_at_once(jobs[0].backend), len(jobs), jobs_that_fit)

    def _train(
        self, index: int, job: Job, use_children: bool, cancelled: threading.Event
    ) -> list[RunRecord]:
        """Train one job. This runs in one of the pool's threads."""

        def on_progress(fraction_done: float) -> None:
            if cancelled.is_set():
                raise JobCancelled
            self.job_progress[index] = fraction_done

        try:
            on_progress(0)
            if use_children and job.backend.engine.needs_a_process:
                return self._train_in_child(job, on_progress)
            return train_job(job, on_progress)
        finally:
            self.job_progress.pop(index, None)

    def _train_in_child(self, job: Job, on_progress: Callable[[float], None]) -> list[RunRecord]:
        pickled_job = _try_to_pickle(job)
        if pickled_job is None:  # it can still train in this process, only more slowly
            return train_job(job, on_progress)

        try:
            child = self._idle_children.pop()
        except IndexError:
            child = ChildProcess()
            self._children.append(child)

        child_died = False
        try:
            return child.train(pickled_job, datasets_of([job]), on_progress)
        except loky.BrokenProcessPool:
            child_died = True
            raise RuntimeError("its process died, perhaps for lack of memory") from None
        finally:
            closed_by_cancel = child not in self._children
            if not child_died and not closed_by_cancel:
                self._idle_children.append(child)


def _with_cores(job: Job, offered_cores: int) -> Job:
    """Return the job with as many of the offered cores as its engine can use."""
    cores = job.backend.engine.cores_for(job, offered_cores)
    return replace(job, backend=replace(job.backend, cores=cores))


def _try_to_pickle(job: Job) -> bytes | None:
    """Return None if the job holds user-supplied code that cannot be pickled."""
    try:
        return pickle_jobs([job])
    except Exception:
        return None
