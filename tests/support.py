"""Small data and runs that many tests share."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest
import torch

from fts_bench.activations.activation import parse_activation
from fts_bench.activations.program import program_of
from fts_bench.data.dataset import Dataset, Split
from fts_bench.engines.backend import Backend
from fts_bench.options import Options
from fts_bench.records import Checkpoint, RunRecord
from fts_bench.spec import Protocol, Run, parse_models
from fts_bench.study import Study

CPU = Backend("cpu", "cpu", "cpu")
REFERENCE = Backend("reference", "cpu", "cpu")
CUDA_DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"


def random_data(examples=150, features=37, classes=7, pixels=True, seed=0):
    random = np.random.RandomState(seed)

    def split(count):
        shape = (count, features)
        inputs = random.randint(0, 256, shape) * (random.rand(*shape) < 0.4)
        inputs = inputs.astype(np.uint8) if pixels else (inputs / 128 - 0.3).astype(np.float32)
        return Split(inputs, random.randint(0, classes, count).astype(np.int32))

    return Dataset("random", split(examples), split(140), (features,), classes)


def make_run(activation="fts", model="33-17", seed=0, **protocol):
    parsed = parse_activation(activation)
    return Run(parse_models(model)[0], parsed, seed, Protocol(**protocol), program_of(parsed))


def numbers(record):
    """What must not depend on how a run was carried out."""
    points = [replace(point, seconds=0) for point in record.checkpoints]
    return points, record.learned, record.diverged_at


def cuda_backend(precision="fp32"):
    """The GPU if there is one, and else Triton's interpreter."""
    pytest.importorskip("triton")
    return Backend("cuda", CUDA_DEVICE, "test", precision)


def blobs(examples=120, seed=0):
    """Pixels that a small network learns in a few steps, as the Python API takes them."""
    random = np.random.RandomState(seed)
    labels = np.arange(examples) % 3
    noise = random.randint(0, 150, (examples, 9))
    return (noise + 105 * (np.arange(9) // 3 == labels[:, None])).astype(np.uint8), labels


QUICK = {"model": "12", "dataset": blobs(), "epochs": 2, "batch_size": 8, "seeds": 3, "quiet": True}


def idx_bytes(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(np.uint8).tobytes()


def invented_study(curves, models=("dfnn-5",), name="invented", validation=None):
    """`curves` maps each activation to a test accuracy, or a list of them by epoch, for each seed.

    None stands for a run that diverged, and a function gives the values for a model.
    """
    records = []
    for model in models:
        for row, seeds in curves.items():
            for seed, curve in enumerate(seeds(model) if callable(seeds) else seeds):
                points = [] if curve is None else np.atleast_1d(curve).tolist()
                fields = {
                    "checkpoints": [Checkpoint(n, n, n, 0, n, a) for n, a in enumerate(points, 1)],
                    "diverged_at": 1.0 if curve is None else None,
                    "validation_accuracy": validation and validation[row][seed],
                }
                records.append(replace(_RECORD, model=model, activation=row, seed=seed, **fields))
    split = Split(np.zeros((10_000, 1), np.uint8), np.arange(10_000, dtype=np.int32) % 10)
    data = Dataset(name, split, split, (1,), 10, split[:] if validation else None)
    seeds = sorted({record.seed for record in records})
    columns = [parse_models(model)[0] for model in models]
    rows = [parse_activation(row) for row in curves]
    return Study(Options(seeds=len(seeds)), data, columns, rows, seeds, records, [])


_RECORD = RunRecord(
    dataset="invented",
    data_fingerprint="",
    model="",
    widths=[],
    activation="",
    seed=0,
    protocol=Protocol(),
    engine="cpu",
    precision="fp32",
    device="cpu",
    versions={},
    steps_per_epoch=1,
    checkpoints=[],
)


def stored_runs():
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect("file:runs.sqlite?mode=ro", uri=True)) as db,
    ):
        return db.execute("SELECT count(*) FROM runs").fetchone()[0]
    return 0
