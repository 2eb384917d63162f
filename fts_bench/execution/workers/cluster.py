"""A Dask cluster's workers. Dask schedules; the driver alone writes the store."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from distributed import Client, WorkerPlugin, get_worker
from distributed.client import ClosedClientError

from fts_bench.core.dataset import Dataset
from fts_bench.core.records import RunRecord
from fts_bench.core.settings import Machine
from fts_bench.engines.contract import Backend, Job
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job
from fts_bench.execution.keys import NUMERICS_VERSION
from fts_bench.execution.workers.interface import Stopped
from fts_bench.execution.workers.serialization import datasets_of, pack, unpack
from fts_bench.util.errors import Incomplete, InputError, summary
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import count
from fts_bench.util.versions import __version__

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
    def __init__(self, machine: Machine, listener: Listener) -> None:
        self.machine, self.shares = machine, dict[int, float]()
        self.name, self.futures = "", list[Any]()
        self.sent: dict[int, tuple[str, Dataset]] = {}  # each set with the name of its plugin
        self.borrowed = isinstance(machine.scheduler, Client)
        self.client = machine.scheduler if self.borrowed else _connect(machine.scheduler)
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
            from fts_bench.execution.keys import NUMERICS_VERSION
            from fts_bench.util.versions import __version__

            return f"{__version__} (numerics {NUMERICS_VERSION})"

        for worker, found in self.client.run(release, on_error="return").items():
            if found != _RELEASE:
                has = "no fts-bench" if isinstance(found, Exception) else f"fts-bench {found}"
                raise InputError(_other_release(f"The worker {worker} has {has}", _RELEASE))

    @_connected()
    def backend(self) -> Backend:
        machine = self.machine
        self.wishes = machine.device, machine.engine, machine.precision
        offers: dict[str, Backend] = self.client.run(choose_backend, *self.wishes)
        kinds = sorted({_kind(backend) for backend in offers.values()})
        if len(kinds) > 1:
            raise InputError(
                f"The workers differ ({'; '.join(kinds)}), and a table never mixes those. "
                "Choose what they all have with --device, --engine or --precision fp32."
            )
        return _merged(list(offers.values()))

    @_connected()
    def slots(self, backend: Backend) -> int:
        threads = self.client.nthreads().values()
        return max(sum(threads) if backend.device == "cpu" else len(threads), 1)

    @_connected()
    def start(self, jobs: Sequence[Job]) -> tuple[str, list[Any]]:
        try:
            message = pack(jobs)
        except Exception as error:
            raise InputError(
                f"Your activation or network cannot be sent to workers ({summary(error)}). "
                "Remove what cannot be pickled, or run without a scheduler."
            ) from error
        self.cancel()
        # Unlike scattered data, a plugin also reaches workers that join or restart later.
        for number, data in datasets_of(jobs).items():
            if number not in self.sent:
                self.sent[number] = self._share(_Data(data)), data
        holders = {number: name for number, (name, _) in self.sent.items()}
        self.name = self._share(_Jobs(message, holders, self.wishes))
        for number in range(len(jobs)):
            key = f"{self.name}-{number}"
            self.futures.append(
                self.client.submit(_train, self.name, number, key=key, priority=-number)
            )
        return count(self.devices, "Dask worker"), self.futures

    def _share(self, plugin: WorkerPlugin) -> str:
        name = f"fts-bench-{uuid.uuid4().hex}"
        self.client.register_plugin(plugin, name)
        return name

    def cancel(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            if self.futures and self.client.status == "running":
                self.client.cancel(self.futures)
                self.client.unregister_worker_plugin(self.name)
        self.futures = []

    def close(self) -> None:
        self.cancel()
        with suppress(Exception):
            for name, _ in self.sent.values() if self.client.status == "running" else ():
                self.client.unregister_worker_plugin(name)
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
    return f"{backend.engine.name} engine on {backend.device} in {backend.precision}"


class _Data(WorkerPlugin):
    """What a worker keeps while a study lasts."""

    def __init__(self, data: Dataset) -> None:
        self.data = data


class _Jobs(WorkerPlugin):
    """What a worker keeps until the next jobs come."""

    def __init__(self, message: bytes, holders: dict[int, str], wishes: tuple[Any, ...]) -> None:
        self.message, self.holders, self.wishes, self.release = message, holders, wishes, _RELEASE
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
        plugins: Any = get_worker().plugins
        datasets = {number: plugins[name].data for number, name in self.holders.items()}
        self.jobs = self.jobs or unpack(self.message, datasets)
        job, own = self.jobs[number], choose_backend(*self.wishes)
        offers = (replace(offer, engine=job.backend.engine) for offer in (own, own.fallback or own))
        if _kind(job.backend) not in map(_kind, offers):
            raise RuntimeError(f"a worker offers only the {_kind(own)}")
        return train_job(job, self.advanced)


def _train(study: str, number: int) -> list[RunRecord]:
    plugin = get_worker().plugins[study]
    assert isinstance(plugin, _Jobs)
    return plugin.train(number)
