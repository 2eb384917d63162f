"""This machine's cores. The fast engines release the GIL; the reference engine needs processes."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import loky

from fts_bench.core.records import RunRecord
from fts_bench.core.settings import Machine
from fts_bench.engines.contract import Backend, Job
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job
from fts_bench.execution.workers.child_process import ChildProcess
from fts_bench.execution.workers.interface import Stopped
from fts_bench.execution.workers.serialization import Datasets, datasets_of, pack
from fts_bench.util.memory import available_memory, require_memory
from fts_bench.util.phrases import count


class LocalWorkers:
    devices = 1

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.shares: dict[int, float] = {}
        self._stopping = threading.Event()
        self._threads: ThreadPoolExecutor | None = None
        self._processes: list[ChildProcess] = []
        self._idle: deque[ChildProcess] = deque()

    def backend(self) -> Backend:
        return choose_backend(self.machine.device, self.machine.engine, self.machine.precision)

    def slots(self, backend: Backend) -> int:
        return self.machine.jobs or _usable_cores() if backend.device == "cpu" else 1

    def start(self, jobs: Sequence[Job]) -> tuple[str, list[Future[Any]]]:
        backend = jobs[0].backend
        needed = max(job.backend.engine.bytes_needed(job) for job in jobs)
        require_memory(needed, "One run", "Use a smaller model or batch size.")
        cores = self.machine.jobs or _usable_cores()
        at_once = min(cores, len(jobs), available_memory() // needed)
        at_once = max(at_once, 1) if backend.device == "cpu" else 1
        if (each := min(cores, _usable_cores()) // at_once) > 1:
            jobs = [_with_cores(job, each) for job in jobs]
        apart = at_once > 1 and sum(job.backend.engine.needs_a_process for job in jobs) > 1
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(at_once, "fts-bench")
        futures = [
            self._threads.submit(self._train, number, job, apart, self._stopping)
            for number, job in enumerate(jobs)
        ]
        self._threads.shutdown(wait=False)  # its threads end with these jobs
        busy = count(sum(job.backend.cores for job in jobs[:at_once]), "core")
        return busy if backend.device == "cpu" else backend.description, futures

    def _train(
        self, number: int, job: Job, apart: bool, stopping: threading.Event
    ) -> list[RunRecord]:
        def advanced(share: float) -> None:
            if stopping.is_set():
                raise Stopped
            self.shares[number] = share

        try:
            advanced(0)
            if apart and job.backend.engine.needs_a_process and (message := _packed(job)):
                return self._train_apart(message, datasets_of([job]), advanced)
            return train_job(job, advanced)
        finally:
            self.shares.pop(number, None)

    def _train_apart(
        self, message: bytes, datasets: Datasets, advanced: Callable[[float], None]
    ) -> list[RunRecord]:
        try:
            process = self._idle.pop()
        except IndexError:
            self._processes.append(process := ChildProcess())
        alive = True
        try:
            return process.train(message, datasets, advanced)
        except loky.BrokenProcessPool:
            alive = False
            raise RuntimeError("its process died, perhaps for lack of memory") from None
        finally:
            if alive and process in self._processes:
                self._idle.append(process)

    def cancel(self) -> None:
        self._stopping.set()
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
        # A run stops at its next slice. One that is still compiling is not waited for.
        deadline = time.monotonic() + 0.6
        while self.shares and time.monotonic() < deadline:
            time.sleep(0.01)
        while self._processes:
            self._processes.pop().close()
        self._idle.clear()

    def close(self) -> None:
        self.cancel()


def _usable_cores() -> int:
    """loky knows of affinity and of a container's quota, but Slurm need not use either."""
    return min(loky.cpu_count(), int(os.environ.get("SLURM_CPUS_ON_NODE") or loky.cpu_count()))


def _with_cores(job: Job, offered: int) -> Job:
    return replace(
        job, backend=replace(job.backend, cores=job.backend.engine.cores_for(job, offered))
    )


def _packed(job: Job) -> bytes | None:
    """None for user code that cannot leave this process."""
    with suppress(Exception):
        return pack([job])
    return None
