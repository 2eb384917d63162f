"""This machine's cores. The fast engines release the GIL; the reference engine needs processes."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import loky

from fts_bench import usercode
from fts_bench.data.dataset import Dataset
from fts_bench.engines.backend import Backend, choose_backend
from fts_bench.memory import available_memory, require_memory
from fts_bench.options import Options
from fts_bench.phrases import count
from fts_bench.records import RunRecord
from fts_bench.runner.needs import bytes_needed, with_cores
from fts_bench.runner.process import Process
from fts_bench.runner.workers import Stopped
from fts_bench.trainer import Job, train_job


class LocalWorkers:
    devices = 1

    def __init__(self, options: Options) -> None:
        self.options = options
        self.shares: dict[int, float] = {}
        self._stopping = threading.Event()
        self._threads: ThreadPoolExecutor | None = None
        self._processes: dict[int, Process] = {}  # by the thread that drives each

    def backend(self) -> Backend:
        options = self.options
        return choose_backend(options.device, options.engine, options.precision)

    def start(self, jobs: Sequence[Job], data: Dataset) -> tuple[str, list[Future[Any]]]:
        backend = jobs[0].backend
        needed = max(bytes_needed(job, data) for job in jobs)
        require_memory(needed, "One run", "Use a smaller model or batch size.")
        cores = self.options.jobs or _usable_cores()
        at_once = min(cores, len(jobs), available_memory() // needed)
        at_once = max(at_once, 1) if backend.device == "cpu" else 1
        each = min(cores, _usable_cores()) // at_once
        if each > 1:
            jobs = [with_cores(job, data, each) for job in jobs]
        apart = at_once > 1 and sum(job.backend.engine == "reference" for job in jobs) > 1
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(at_once, "fts-bench")
        futures = [
            self._threads.submit(self._train, number, job, data, apart, self._stopping)
            for number, job in enumerate(jobs)
        ]
        busy = count(sum(job.backend.cores for job in jobs[:at_once]), "core")
        return busy if backend.device == "cpu" else backend.description, futures

    def _train(
        self, number: int, job: Job, data: Dataset, apart: bool, stopping: threading.Event
    ) -> list[RunRecord]:
        def advanced(share: float) -> None:
            if stopping.is_set():
                raise Stopped
            self.shares[number] = share

        try:
            advanced(0)
            if apart and job.backend.engine == "reference" and (message := _pickled(job)):
                return self._train_apart(message, data, advanced)
            return train_job(job, data, advanced)
        finally:
            self.shares.pop(number, None)

    def _train_apart(
        self, message: bytes, data: Dataset, advanced: Callable[[float], None]
    ) -> list[RunRecord]:
        thread = threading.get_ident()
        if thread not in self._processes:
            self._processes[thread] = Process(data)
        try:
            return self._processes[thread].train(message, advanced)
        except loky.BrokenProcessPool:
            if process := self._processes.pop(thread, None):
                process.close()
            raise RuntimeError("its process died, perhaps for lack of memory") from None

    def cancel(self) -> None:
        self._stopping.set()
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
        # A run stops at its next slice. One that is still compiling is not waited for.
        deadline = time.monotonic() + 0.6
        while self.shares and time.monotonic() < deadline:
            time.sleep(0.01)
        while self._processes:
            self._processes.popitem()[1].close()

    def close(self) -> None:
        self.cancel()


def _usable_cores() -> int:
    """loky knows of affinity and of a container's quota, but Slurm need not use either."""
    return min(loky.cpu_count(), int(os.environ.get("SLURM_CPUS_ON_NODE") or loky.cpu_count()))


def _pickled(job: Job) -> bytes | None:
    """None for user code that cannot leave this process."""
    with suppress(Exception):
        return usercode.pickled(job)
    return None
