"""Jobs as bytes for another process, which is sent each data set only once."""

import io
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cloudpickle

from fts_bench.core.dataset import Dataset
from fts_bench.engines.contract import Job
from fts_bench.util.loading import local_modules_by_value

Datasets = Mapping[int, Dataset]  # by their ids in the process that holds the study


def datasets_of(jobs: Sequence[Job]) -> dict[int, Dataset]:
    return {id(job.first_run.data): job.first_run.data for job in jobs}


def pack(jobs: Sequence[Job]) -> bytes:
    class Packer(cloudpickle.Pickler):
        def persistent_id(self, thing: Any) -> int | None:
            return id(thing) if isinstance(thing, Dataset) else None

    message = io.BytesIO()
    with local_modules_by_value():
        Packer(message).dump([_without_needless_code(job) for job in jobs])
    return message.getvalue()


def unpack(message: bytes, datasets: Datasets) -> list[Job]:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: int) -> Dataset:
            return datasets[name]

    return Unpacker(io.BytesIO(message)).load()


def _without_needless_code(job: Job) -> Job:
    """With only the program to train, a worker can lack what the user's code imports."""
    if not job.backend.engine.trains_programs or job.first_run.plan.layers:
        return job
    runs = (replace(run, activation=replace(run.activation, definition="")) for run in job.runs)
    return replace(job, runs=tuple(runs))
