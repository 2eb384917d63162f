"""A child process that trains one job at a time, for engines that hold Python's GIL.

It is started by loky. Unlike multiprocessing, loky works in a user's script that has no
`if __name__ == "__main__"` guard.
"""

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
from fts_bench.execution.workers.serialization import DatasetsById, unpickle_jobs

_POLL_SECONDS = 0.1


class ChildProcess:
    """The parent's handle on one child."""

    def __init__(self) -> None:
        # The child reports its progress through this pipe.
        self._parent_end, self._child_end = Pipe()
        # Each child has a pool of its own. A crash breaks a whole pool, and so costs only one job.
        self.pool = loky.ProcessPoolExecutor(
            max_workers=1, initializer=_set_up_child, initargs=(self._child_end,)
        )
        self._sent_datasets: dict[int, Dataset] = {}

    def train(
        self, pickled_job: bytes, datasets: DatasetsById, on_progress: Callable[[float], None]
    ) -> list[RunRecord]:
        """Train the job in the child, and return its records.

        While it waits, it calls `on_progress` with the fraction done, which may raise to give up.
        """
        unsent = {id_: data for id_, data in datasets.items() if id_ not in self._sent_datasets}
        self._sent_datasets |= unsent
        future = self.pool.submit(_train_in_child, pickled_job, unsent)
        fraction_done = 0.0
        while True:
            is_done = bool(wait([future], _POLL_SECONDS).done)
            # Empty the pipe even at the end, or the next job would read this one's progress.
            while self._parent_end.poll():
                fraction_done = self._parent_end.recv()
            if is_done:
                return future.result()
            on_progress(fraction_done)

    def close(self) -> None:
        """Kill the child, even in the middle of a job."""
        self.pool.shutdown(kill_workers=True)


# Everything below runs in the child.

_pipe_to_parent: Any = None
_received_datasets: dict[int, Dataset] = {}


def _set_up_child(pipe_to_parent: Any) -> None:
    global _pipe_to_parent
    _pipe_to_parent = pipe_to_parent
    sys.stdout = sys.stderr  # keep the prints of a user's code out of the results
    # The parent decides when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_when_parent_dies, daemon=True).start()


def _exit_when_parent_dies() -> None:
    # The parent never sends anything, so this blocks until its end of the pipe is closed.
    with suppress(EOFError, OSError):
        _pipe_to_parent.recv()
    os._exit(1)


def _train_in_child(pickled_job: bytes, new_datasets: DatasetsById) -> list[RunRecord]:
    _received_datasets.update(new_datasets)
    (job,) = unpickle_jobs(pickled_job, _received_datasets)
    return train_job(job, _pipe_to_parent.send)
