"""What the runner asks of whatever trains its jobs."""

from collections.abc import Sequence
from typing import Any, Protocol

from fts_bench.engines.contract import Backend, Job


class Stopped(Exception):
    """Raised inside a run that nobody waits for any more."""


class Workers(Protocol):
    devices: int  # how many stacks can train at once
    shares: dict[int, float]  # how far each running job has come, where that is known

    def backend(self) -> Backend:
        """The best that they all offer."""

    def slots(self, backend: Backend) -> int:
        """How many jobs can train at once."""

    def start(self, jobs: Sequence[Job]) -> tuple[str, list[Any]]:
        """Queue the jobs in order. Returns the workers in words, and a future for each job.

        It may be called again once they are done.
        """

    def cancel(self) -> None:
        """Drop what is queued and stop what is running. `start` may follow."""

    def close(self) -> None:
        """Cancel, and let go of the workers."""
