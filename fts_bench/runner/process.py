"""A process that trains runs on the reference engine. loky needs no `__main__` guard for it."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import loky

from fts_bench.data.dataset import Dataset
from fts_bench.records import RunRecord
from fts_bench.trainer import train_job

_held: dict[str, Any] = {}  # in the child


class Process:
    """A pool of one, so that a crash costs one run."""

    def __init__(self, data: Dataset) -> None:
        self.line, self.far_end = Pipe()
        self.pool = loky.ProcessPoolExecutor(1, initializer=_settle, initargs=(self.far_end,))
        self.unsent: Dataset | None = data

    def train(self, pickled_job: bytes, advanced: Callable[[float], None]) -> list[RunRecord]:
        future, share = self.pool.submit(_train, pickled_job, self.unsent), 0.0
        self.unsent = None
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


def _train(pickled_job: bytes, data: Dataset | None) -> list[RunRecord]:
    return train_job(pickle.loads(pickled_job), _held.setdefault("data", data), _held["line"].send)
