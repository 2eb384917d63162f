"""Small data and runs that many tests share."""

import importlib
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.dataset import Dataset, Split
from fts_bench.core.metric import ACCURACY
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import Checkpoint, MeasurementPlan, RunRecord
from fts_bench.core.run import RunSpec
from fts_bench.core.settings import Machine
from fts_bench.data.named import is_own
from fts_bench.engines import registry
from fts_bench.engines.contract import Backend, Job
from fts_bench.execution.planning import Planner
from fts_bench.execution.runner import Runner
from fts_bench.report.tables.learned import learned_tables
from fts_bench.studies.design import Design
from fts_bench.studies.model_names import parse_models
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.regression import Regression
from fts_bench.user_code.activations.programs import program_of
from fts_bench.util.listener import Listener

TESTS = Path(__file__).parent
ROOT = TESTS.parent
PUBLISHED = ROOT / "docs/results/runs.sqlite"
CPU = Backend(registry.CPU, "cpu", "cpu")
REFERENCE = Backend(registry.REFERENCE, "cpu", "cpu")
# With no dashboard, a scheduler would still take port 8787 for its other pages.
LOOPBACK = {
    "host": "127.0.0.1",
    "threads_per_worker": 1,
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
CUDA_DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"


def benchmark_script(name):
    """Import a file of benchmarks/, which imports its neighbours by their bare names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        return importlib.import_module(name)


def random_data(examples=150, features=37, classes=7, pixels=True, seed=0):
    random = np.random.RandomState(seed)

    def split(count):
        shape = (count, features)
        inputs = random.randint(0, 256, shape) * (random.rand(*shape) < 0.4)
        inputs = inputs.astype(np.uint8) if pixels else (inputs / 128 - 0.3).astype(np.float32)
        return Split(inputs, random.randint(0, classes, count).astype(np.int32))

    return Dataset("random", split(examples), split(140), (features,), classes)


def as_quantities(data):
    train, test = (
        replace(s, labels=s.labels.astype(np.float32) / 7) for s in (data.train, data.test)
    )
    return replace(data, train=train, test=test, classes=1, task="regress")


TASK = Classification(random_data())


def make_run(activation="fts", model="33-17", seed=0, task=TASK, **recipe):
    row, (model,) = parse_activation(activation), parse_models(model)
    return RunSpec(model, row, task, Recipe(**recipe), seed, program=program_of(row))


def make_job(backend, runs, data, plan=None):
    """The runs as one job, on this data and under this plan."""
    task = (Regression if data.task == "regress" else Classification)(data)
    runs = tuple(replace(run, task=task, plan=plan or MeasurementPlan()) for run in runs)
    return Job(runs, backend, runs[0].model.size(task))


def start_engine(backend, runs, data):
    return backend.engine.start(make_job(backend, runs, data))


def run_alone(runs, **machine):
    """The records from a runner that is asked nothing else."""
    with closing(Runner(Machine(jobs=1, **machine), Listener())) as runner:
        finished = runner.run(runs)
    records, failures = finished.records, finished.failures
    assert not failures
    return records


def planned(activation="relu", model="12-10", seeds=2, seed=0, **recipe):
    """Each seed's engine, size and key, without training."""
    models, rows = parse_models(model), [parse_activation(activation)]
    design, task = (
        Design([], rows, range(seed, seed + seeds)),
        Classification(random_data(70, 9, 3)),
    )
    runs = design.runs(
        [StudyTask(m, task, ACCURACY, {"epochs": 20} | recipe) for m in models], design.seeds
    )
    return Planner(CPU, True, Listener()).plan(runs)


def keys(*code, **options):
    return [each.key for each in planned(*code, **options)]


def numbers(record):
    """What must not depend on how a run was carried out."""
    points = [replace(point, seconds=0) for point in record.checkpoints]
    return points, record.learned, record.diverged_at


def cuda_backend(precision="fp32"):
    """The GPU if there is one, and else Triton's interpreter."""
    pytest.importorskip("triton")
    return Backend(registry.CUDA, CUDA_DEVICE, "test", precision)


def blobs(examples=120, seed=0):
    """Pixels that a small network learns in a few steps, as the Python API takes them."""
    random = np.random.RandomState(seed)
    labels = np.arange(examples) % 3
    noise = random.randint(0, 150, (examples, 9))
    return (noise + 105 * (np.arange(9) // 3 == labels[:, None])).astype(np.uint8), labels


# Arguments for a study that takes a moment. They leave the learning rate to the real defaults, so
# on this data `compare` and `sweep` tune it.
QUICK_DEFAULT_LR = {
    "model": "12",
    "dataset": blobs(),
    "epochs": 2,
    "batch_size": 8,
    "seeds": 3,
    "quiet": True,
}
# Giving SGD's default learning rate turns tuning off, which saves most of a comparison's runs.
QUICK = QUICK_DEFAULT_LR | {"lr": 0.1}
# Two hidden layers, in one process. It has no `lr` either, which `train` does not tune.
SMALL = QUICK_DEFAULT_LR | {"model": "12-10", "seeds": 2, "jobs": 1, "device": "cpu"}


def act(name):
    return f"{TESTS / 'cases/code/acts.py'}:{name}"


def outcome(result):
    return [numbers(run) for run in result.runs]


def learned(result):
    (table,) = learned_tables(result.study)
    return {(int(layer.value), name.value): cell.number for _, _, layer, name, cell in table.rows}


def drawn_text(figure):
    return " ".join(
        " ".join(t.get_text() for t in figure.findobj(lambda a: hasattr(a, "get_text"))).split()
    )


def idx_bytes(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(np.uint8).tobytes()


def invented_study(curves, models=("dfnn-5",), name="invented", validation=None, metric=ACCURACY):
    """`curves` maps each activation to a test value, or a list of them by epoch, for each seed.

    None stands for a run that diverged, and a function gives the values for a model.
    """
    records = []
    for model in models:
        for row, seeds in curves.items():
            for seed, curve in enumerate(seeds(model) if callable(seeds) else seeds):
                points = [] if curve is None else np.atleast_1d(curve).tolist()
                fields = {
                    "checkpoints": [
                        Checkpoint(n, n, n, 0, n, **{metric.key(): value})
                        for n, value in enumerate(points, 1)
                    ],
                    "diverged_at": 1.0 if curve is None else None,
                    metric.key("validation"): validation and validation[row][seed],
                }
                records.append(
                    replace(_RECORD, dataset=name, model=model, activation=row, seed=seed, **fields)
                )
    split = Split(np.zeros((10_000, 1), np.uint8), np.arange(10_000, dtype=np.int32) % 10)
    data = Dataset(name, split, split, (1,), 10, split[:] if validation else None)
    seeds = range(max(record.seed for record in records) + 1)
    task = Classification(data, is_own(data))
    columns = [StudyTask(parse_models(model)[0], task, metric) for model in models]
    rows = [parse_activation(row) for row in curves]
    design = Design([TaskSpec(column.model) for column in columns], rows, seeds)
    return Study(design, columns, records, [])


_RECORD = RunRecord(
    dataset="invented",
    data_fingerprint="",
    model="",
    widths=[],
    activation="",
    seed=0,
    protocol=Recipe(),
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


def invented_record(value, key="test_accuracy", **fields):
    """A run that ends at this value, or with None one that diverged."""
    points = [] if value is None else [Checkpoint(1, 1, value, 0, 1, **{key: value})]
    return replace(_RECORD, checkpoints=points, diverged_at=None if points else 1.0, **fields)
