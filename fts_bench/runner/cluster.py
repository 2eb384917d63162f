"""A Dask cluster's workers. Dask schedules; the driver alone writes the store."""

import logging
import pickle
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from distributed import Client, WorkerPlugin, get_worker
from distributed.client import ClosedClientError

from fts_bench import __version__, usercode
from fts_bench.data.dataset import Dataset
from fts_bench.engines.backend import Backend, choose_backend
from fts_bench.errors import Incomplete, InputError, summary
from fts_bench.listener import Listener
from fts_bench.options import Options
from fts_bench.phrases import count
from fts_bench.records import RunRecord
from fts_bench.runner.identity import NUMERICS_VERSION
from fts_bench.runner.workers import Stopped
from fts_bench.trainer import Job, train_job

_CONNECT_SECONDS = 4
_RELEASE = f"{__version__} (numerics {NUMERICS_VERSION})"


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError, ClosedClientError) as error:
        raise Incomplete(
            f"The Dask cluster was lost before any training ({summary(error)}). "
            "Start it again, and run the same command."
        ) from None


class ClusterWorkers:
    @_connected()
    def __init__(self, options: Options, listener: Listener) -> None:
        self.options, self.shares = options, dict[int, float]()
        self.name, self.futures = "", list[Any]()
        self.borrowed = isinstance(options.scheduler, Client)
        self.client = options.scheduler if self.borrowed else _connect(options.scheduler)
        try:
            if not self.client.nthreads():
                listener.warn("The scheduler has no workers yet. Waiting for one to join.")
                self.client.wait_for_workers(1)
            self._check_releases()
        except BaseException:
            self.close()
            raise
        self.devices = len(self.client.nthreads())

    def _check_releases(self) -> None:
        def release() -> str:  # nested, so that it travels by value and runs on any worker
            from fts_bench import __version__
            from fts_bench.runner.identity import NUMERICS_VERSION

            return f"{__version__} (numerics {NUMERICS_VERSION})"

        for worker, found in self.client.run(release, on_error="return").items():
            if found != _RELEASE:
                has = "no fts-bench" if isinstance(found, Exception) else f"fts-bench {found}"
                raise InputError(_other_release(f"The worker {worker} has {has}", _RELEASE))

    @_connected()
    def backend(self) -> Backend:
        options = self.options
        self.wishes = options.device, options.engine, options.precision
        offers: dict[str, Backend] = self.client.run(choose_backend, *self.wishes)
        kinds = sorted({_kind(backend) for backend in offers.values()})
        if len(kinds) > 1:
            raise InputError(
                f"The workers differ ({'; '.join(kinds)}), and a table never mixes those. "
                "Choose what they all have with --device, --engine or --precision fp32."
            )
        return _merged(list(offers.values()))

    @_connected()
    def start(self, jobs: Sequence[Job], data: Dataset) -> tuple[str, list[Any]]:
        try:
            message = usercode.pickled([_without_needless_code(job) for job in jobs])
        except Exception as error:
            raise InputError(
                f"Your activation or network cannot be sent to workers ({summary(error)}). "
                "Remove what cannot be pickled, or run without a scheduler."
            ) from error
        self.name, self.futures = f"fts-bench-{uuid.uuid4().hex}", []
        # Unlike scattered data, a plugin also reaches workers that join or restart later.
        self.client.register_plugin(_Study(message, data, self.wishes), self.name)
        for number in range(len(jobs)):
            key = f"{self.name}-{number}"
            self.futures.append(
                self.client.submit(_train, self.name, number, key=key, priority=-number)
            )
        return count(self.devices, "Dask worker"), self.futures

    def cancel(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            if self.futures and self.client.status == "running":
                self.client.cancel(self.futures)
                self.client.unregister_worker_plugin(self.name)

    def close(self) -> None:
        self.cancel()
        if not self.borrowed:
            with suppress(Exception):
                self.client.close(timeout=1)


def _connect(address: Any) -> Client:
    # Its failures come with tracebacks. Dask gives the client's log a level of its own.
    for log in ("distributed", "distributed.client"):
        logging.getLogger(log).setLevel(logging.CRITICAL)
    try:
        return Client(str(address), timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({summary(error)}). "
            "Check the address that `dask scheduler` printed, or leave --scheduler out."
        ) from None


def _other_release(finding: str, wanted: str) -> str:
    return f"{finding}, but the study needs {wanted}. Install the same version everywhere."


def _merged(offers: list[Backend]) -> Backend:
    fallbacks = [offer.fallback for offer in offers if offer.fallback]
    return replace(
        offers[0],
        description=" + ".join(sorted({offer.description for offer in offers})),
        software=" + ".join(sorted({offer.software for offer in offers})),
        fallback=_merged(fallbacks) if fallbacks else None,
    )


def _kind(backend: Backend) -> str:
    return f"{backend.engine} engine on {backend.device} in {backend.precision}"


def _without_needless_code(job: Job) -> Job:
    """A fast engine needs only the program, so a worker can lack what the user's code imports."""
    if job.backend.engine == "reference" or job.plan.layers:
        return job
    runs = (replace(run, activation=replace(run.activation, definition="")) for run in job.runs)
    return replace(job, runs=tuple(runs))


class _Study(WorkerPlugin):
    """What a worker keeps while a study lasts."""

    def __init__(self, message: bytes, data: Dataset, wishes: tuple[Any, ...]) -> None:
        self.message, self.data, self.wishes, self.release = message, data, wishes, _RELEASE
        self.jobs: list[Job] = []
        self.ended = False

    def teardown(self, worker: Any) -> None:
        self.ended = True

    def advanced(self, share: float) -> None:
        if self.ended:
            raise Stopped

    def train(self, number: int) -> list[RunRecord]:
        # A worker that joined late has missed the checks at the start.
        if self.release != _RELEASE:
            raise RuntimeError(_other_release(f"A worker has fts-bench {_RELEASE}", self.release))
        self.jobs = self.jobs or pickle.loads(self.message)
        job, own = self.jobs[number], choose_backend(*self.wishes)
        offers = (replace(offer, engine=job.backend.engine) for offer in (own, own.fallback or own))
        if _kind(job.backend) not in map(_kind, offers):
            raise RuntimeError(f"a worker offers only the {_kind(own)}")
        return train_job(job, self.data, self.advanced)


def _train(study: str, number: int) -> list[RunRecord]:
    plugin = get_worker().plugins[study]
    assert isinstance(plugin, _Study)
    return plugin.train(number)
