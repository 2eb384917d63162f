"""Pickles training jobs for another process, leaving out their data sets.

A data set is large, and many jobs share it. So the pickle holds only the data set's id, and the
caller sends each data set to each process once.
"""

import io
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cloudpickle

from fts_bench.core.dataset import Dataset
from fts_bench.engines.contract import Job
from fts_bench.util.loading import local_modules_by_value

DatasetsById = Mapping[int, Dataset]  # by their `id()` in the process that pickled the jobs


def datasets_of(jobs: Sequence[Job]) -> dict[int, Dataset]:
    """Return the data sets that `unpickle_jobs` will need for these jobs."""
    return {id(job.first_run.data): job.first_run.data for job in jobs}


def pickle_jobs(jobs: Sequence[Job]) -> bytes:
    """Return the jobs as bytes, with the user's code but without the data sets."""
    buffer = io.BytesIO()
    with local_modules_by_value():  # a worker on another machine cannot import the user's files
        _JobPickler(buffer).dump([_without_unused_code(job) for job in jobs])
    return buffer.getvalue()


def unpickle_jobs(pickled_jobs: bytes, datasets: DatasetsById) -> list[Job]:
    """Return the jobs that `pickle_jobs` was given, with their data sets put back."""
    return _JobUnpickler(pickled_jobs, datasets).load()


class _JobPickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        """Pickle's hook: a result other than None is written in place of the value."""
        return id(value) if isinstance(value, Dataset) else None


class _JobUnpickler(pickle.Unpickler):
    def __init__(self, pickled_jobs: bytes, datasets: DatasetsById) -> None:
        super().__init__(io.BytesIO(pickled_jobs))
        self._datasets = datasets

    def persistent_load(self, dataset_id: int) -> Dataset:
        return self._datasets[dataset_id]


def _without_unused_code(job: Job) -> Job:
    """Drop the activations' code if the worker will never call it.

    The dense engines train from an activation's traced source, its "program". Their workers then
    need not have the libraries that the user's code imports.
    """
    plan = job.first_run.plan
    measures_layers = plan.layers or plan.layer_history  # which call the code, on any engine
    if measures_layers or not job.backend.engine.trains_programs:
        return job
    runs = [replace(run, activation=replace(run.activation, definition="")) for run in job.runs]
    return replace(job, runs=tuple(runs))
