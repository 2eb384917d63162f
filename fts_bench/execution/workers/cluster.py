"""Trains jobs on a Dask cluster. A job is one run, or several that train together on a GPU.

Dask schedules the jobs, and reruns any whose worker dies. The records come back to this process,
which alone writes the store, so the workers need no shared disk.

Data sets and jobs reach the workers as Dask *worker plugins*. Unlike scattered data, a plugin also
reaches the workers that join or restart later. Each task then only names a plugin and a job in it.
"""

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
from fts_bench.engines.contract import Backend, EngineDescriptor, Job
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job
from fts_bench.execution.keys import NUMERICS_VERSION
from fts_bench.execution.workers.interface import JobCancelled
from fts_bench.execution.workers.serialization import datasets_of, pickle_jobs, unpickle_jobs
from fts_bench.util.errors import Incomplete, InputError, summary
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import count
from fts_bench.util.versions import __version__

_CONNECT_SECONDS = 4
_VERSION = f"{__version__} (numerics {NUMERICS_VERSION})"  # which every worker must have


@contextmanager
def _explaining_a_lost_cluster() -> Iterator[None]:
    """Turn Dask's errors for a broken connection into a message for the user."""
    try:
        yield
    except (OSError, CancelledError, ClosedClientError) as error:
        raise Incomplete(
            f"The Dask cluster was lost before any training ({summary(error)}). "
            "Start it again, and run the same command."
        ) from None


class ClusterWorkers:
    """Implements `Workers`, whose docstrings describe the public methods."""

    @_explaining_a_lost_cluster()
    def __init__(self, machine: Machine, listener: Listener) -> None:
        self.job_progress: dict[int, float] = {}  # stays empty: Dask's workers report no progress
        self._backend_options = machine.device, machine.engine, machine.precision
        self._futures: list[Any] = []
        self._engines_used: set[EngineDescriptor] = set()
        self._jobs_plugin_name = ""
        self._dataset_plugin_names: dict[int, str] = {}  # by the data set's id
        self._sent_datasets: list[Dataset] = []  # kept alive, so that their ids stay unique

        # The user gives either a scheduler's address or a client of their own.
        self._owns_client = not isinstance(machine.scheduler, Client)
        self._client = _connect(machine.scheduler) if self._owns_client else machine.scheduler
        try:
            if not self._client.nthreads():
                listener.warn("The scheduler has no workers yet. Waiting for one to join.")
                self._client.wait_for_workers(1)
            self._check_versions()
        except BaseException:
            self.close()
            raise
        self.devices = len(self._client.nthreads())

    @_explaining_a_lost_cluster()
    def best_backend(self) -> Backend:
        backend_by_worker = self._client.run(choose_backend, *self._backend_options)
        backends = list(backend_by_worker.values())
        descriptions = sorted({_describe(backend) for backend in backends})
        if len(descriptions) > 1:
            raise InputError(
                f"The workers differ ({'; '.join(descriptions)}), so their results could not be "
                "compared. Choose what they all have with --device, --engine or --precision fp32."
            )
        return _merge_backends(backends)

    @_explaining_a_lost_cluster()
    def jobs_at_once(self, backend: Backend) -> int:
        threads_by_worker = self._client.nthreads()
        if backend.device == "cpu":
            return max(sum(threads_by_worker.values()), 1)
        return max(len(threads_by_worker), 1)  # a worker's threads take turns on its GPU

    @_explaining_a_lost_cluster()
    def start(self, jobs: Sequence[Job]) -> tuple[str, list[Any]]:
        try:
            pickled_jobs = pickle_jobs(jobs)
        except Exception as error:
            raise InputError(
                f"Your activation or network cannot be sent to workers ({summary(error)}). "
                "Remove what cannot be pickled, or run without a scheduler."
            ) from error
        self._engines_used.update(job.backend.engine for job in jobs)
        self.cancel()  # which also takes the previous jobs off the workers

        for dataset_id, dataset in datasets_of(jobs).items():
            if dataset_id not in self._dataset_plugin_names:
                self._dataset_plugin_names[dataset_id] = self._register(_DatasetPlugin(dataset))
                self._sent_datasets.append(dataset)
        plugin = _JobsPlugin(pickled_jobs, dict(self._dataset_plugin_names), self._backend_options)
        self._jobs_plugin_name = name = self._register(plugin)

        for index in range(len(jobs)):
            future = self._client.submit(
                _train_on_worker, name, index, key=f"{name}-{index}", priority=-index
            )
            self._futures.append(future)
        return count(self.devices, "Dask worker"), self._futures

    def cancel(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            if self._futures and self._client.status == "running":
                self._client.cancel(self._futures)
                self._client.unregister_worker_plugin(self._jobs_plugin_name)
        self._futures = []

    def close(self) -> None:
        self.cancel()
        with suppress(Exception):  # the scheduler may be gone
            if self._client.status == "running":
                for name in self._dataset_plugin_names.values():
                    self._client.unregister_worker_plugin(name)
                for engine in self._engines_used:
                    self._client.run(engine.release)
        if self._owns_client:
            with suppress(Exception):
                self._client.close(timeout=1)

    def _check_versions(self) -> None:
        # A nested function is pickled by value, so it runs even on a worker without fts-bench.
        def installed_version() -> str:
            from fts_bench.execution.keys import NUMERICS_VERSION
            from fts_bench.util.versions import __version__

            return f"{__version__} (numerics {NUMERICS_VERSION})"

        for worker, version in self._client.run(installed_version, on_error="return").items():
            if isinstance(version, Exception):
                finding = f"The worker {worker} has no fts-bench, or an old one"
                raise InputError(_version_mismatch(finding, _VERSION))
            if version != _VERSION:
                finding = f"The worker {worker} has fts-bench {version}"
                raise InputError(_version_mismatch(finding, _VERSION))

    def _register(self, plugin: WorkerPlugin) -> str:
        """Send a plugin to every worker, and return the name under which they keep it."""
        name = f"fts-bench-{uuid.uuid4().hex}"
        self._client.register_plugin(plugin, name)
        return name


def _connect(address: Any) -> Client:
    # Dask logs its failures with tracebacks, and we report them ourselves. The client's logger has
    # a level of its own.
    for logger in ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        return Client(str(address), timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({summary(error)}). "
            "Check the address that `dask scheduler` printed, or leave --scheduler out."
        ) from None


def _version_mismatch(finding: str, needed_version: str) -> str:
    return f"{finding}, but the study needs {needed_version}. Install the same version everywhere."


def _describe(backend: Backend) -> str:
    """Return what all workers must have in common. They may have different models of GPU."""
    return f"{backend.engine.name} engine on {backend.device} in {backend.precision}"


def _merge_backends(backends: list[Backend]) -> Backend:
    """Return one backend for the cluster, which lists every worker's hardware and libraries."""
    fallbacks = [backend.fallback for backend in backends if backend.fallback]
    return replace(
        backends[0],
        description=" + ".join(sorted({backend.description for backend in backends})),
        software=" + ".join(sorted({backend.software for backend in backends})),
        fallback=_merge_backends(fallbacks) if fallbacks else None,
    )


# Everything below is sent to the workers, and runs there.


class _DatasetPlugin(WorkerPlugin):
    """Keeps a data set on a worker until the study ends."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset


class _JobsPlugin(WorkerPlugin):
    """Keeps the jobs of one call of `start` on a worker, and trains them."""

    def __init__(
        self,
        pickled_jobs: bytes,
        dataset_plugin_names: dict[int, str],
        backend_options: tuple[Any, ...],
    ) -> None:
        self._pickled_jobs = pickled_jobs
        self._dataset_plugin_names = dataset_plugin_names
        self._backend_options = backend_options
        self._needed_version = _VERSION  # the study's, since the plugin is made in its process
        self._jobs: list[Job] = []  # unpickled on first use
        self._cancelled = False

    def teardown(self, worker: Any) -> None:
        """Dask calls this when the plugin is unregistered."""
        self._cancelled = True

    def train(self, index: int) -> list[RunRecord]:
        # The version and the backend are checked again, because this worker may have joined late.
        if self._needed_version != _VERSION:
            finding = f"A worker has fts-bench {_VERSION}"
            raise RuntimeError(_version_mismatch(finding, self._needed_version))
        if not self._jobs:
            self._jobs = unpickle_jobs(self._pickled_jobs, self._datasets())
        job = self._jobs[index]
        self._check_backend(job.backend)
        return train_job(job, self._stop_if_cancelled)

    def _datasets(self) -> dict[int, Dataset]:
        plugins: Any = get_worker().plugins
        return {id_: plugins[name].dataset for id_, name in self._dataset_plugin_names.items()}

    def _check_backend(self, needed: Backend) -> None:
        """Raise unless this worker has the job's device and precision."""
        best = choose_backend(*self._backend_options)
        for offered in (best, best.fallback):
            if offered and (offered.device, offered.precision) == (needed.device, needed.precision):
                return
        raise RuntimeError(f"a worker offers only the {_describe(best)}")

    def _stop_if_cancelled(self, fraction_done: float) -> None:
        if self._cancelled:
            raise JobCancelled


def _train_on_worker(plugin_name: str, job_index: int) -> list[RunRecord]:
    plugin = get_worker().plugins[plugin_name]
    assert isinstance(plugin, _JobsPlugin)
    return plugin.train(job_index)
