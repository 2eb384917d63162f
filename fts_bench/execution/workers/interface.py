"""What the runner needs from its workers. `local.py` and `cluster.py` implement it.

Workers train *jobs*. A job is one run, or on a GPU several runs that train together. A *backend* is
an engine (an implementation of training) on a device, at a precision.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from fts_bench.engines.contract import Backend, Job


class JobCancelled(Exception):
    """Raised from a running job's progress callback, to end the job once it has been cancelled."""


class Workers(Protocol):
    # How many GPUs or cluster workers there are. Runs are split into enough jobs to occupy them.
    devices: int
    # The fraction done of each running job, by its index in the list given to `start`. It stays
    # empty if the workers report no progress.
    job_progress: dict[int, float]

    def best_backend(self) -> Backend:
        """Return the fastest backend that every worker has, within the user's options."""

    def jobs_at_once(self, backend: Backend) -> int:
        """Return how many jobs can train at the same time on this backend."""

    def start(self, jobs: Sequence[Job]) -> tuple[str, list[Any]]:
        """Queue the jobs in order. It may be called again once they are done.

        Returns the hardware in words, such as "4 cores", and a future of each job's records.
        """

    def cancel(self) -> None:
        """Drop the queued jobs and stop the running ones. `start` may be called afterwards."""

    def close(self) -> None:
        """Cancel all jobs, and release the workers."""
