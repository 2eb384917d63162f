"""A process that trains runs on the reference engine. loky needs no `__main__` guard for it."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import loky

from fts_bench.core.dataset import Dataset
from fts_bench.core.records import RunRecord
from fts_bench.engines.trainer import train_job
from fts_bench.execution.workers.serialization import Datasets, unpack

# In the child:
_held: dict[str, Any] = {}
_datasets: dict[int, Dataset] = {}


class ChildProcess:
    """A pool of one, so that a crash costs one run."""

    def __init__(self) -> None:
        self.line, self.far_end = Pipe()
        self.pool = loky.ProcessPoolExecutor(1, initializer=_settle, initargs=(self.far_end,))
        self.sent: dict[int, Dataset] = {}

    def train(
        self, message: bytes, datasets: Datasets, advanced: Callable[[float], None]
    ) -> list[RunRecord]:
        unsent = {name: data for name, data in datasets.items() if name not in self.sent}
        self.sent |= unsent
        future, share = self.pool.submit(_train, message, unsent), 0.0
        while True:
            done = wait([future], 0.1).done
            while self.line.poll():
                share = self.line.recv()
            if done:
                return future.result()
            advanced(share)

    def close(self) -> None:
        self.pool.shutdown(kill_workers=True)


def _settle(line: Any) -> None:
    def leave_with_parent() -> None:
        with suppress(EOFError, OSError):
            line.recv()  # the parent never sends: this returns when it is gone
        os._exit(1)

    _held["line"] = line
    sys.stdout = sys.stderr  # stdout is for results
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the parent decides when to stop
    threading.Thread(target=leave_with_parent, daemon=True).start()


def _train(message: bytes, datasets: Datasets) -> list[RunRecord]:
    _datasets.update(datasets)
    (job,) = unpack(message, _datasets)
    return train_job(job, _held["line"].send)
