"""Networks that are not dense, on the CPU in fp32 with FTS, beside the peers.

Each contender runs one process on each core, all at once. Prints milliseconds for a step: the
median of three passes, after one that is not timed. The data are random, which changes no time.
JAX has only the built-in networks. "Of peak" counts the arithmetic of the definitions, of which
Winograd's convolutions do less. "First step" starts with no process and an empty cache. "Memory" is
the most that a worker held, shared libraries and an evaluation included.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import Manager, get_context
from pathlib import Path
from typing import Any

import numpy as np
from common import CORES, REPEATS, median_seconds, parse_with_isa, print_machine, print_table
from cpu import peak_flops

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.dataset import Dataset, Split
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Job
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job
from fts_bench.execution.planning import Planner
from fts_bench.execution.workers.serialization import (
    DatasetsById,
    datasets_of,
    pickle_jobs,
    unpickle_jobs,
)
from fts_bench.studies.model_names import parse_models
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.text import Text
from fts_bench.util.listener import Listener

USERS = Path(__file__).with_name("users_networks.py")
SMALL = Path(__file__).with_name("small_networks.py")
PEERS = ("eager", "compile", "JAX")
# Without these, glibc hands each large tensor back to the system, and the next one faults it in.
PEERS_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
SGD = Recipe(batch_size=128, lr=0.01, momentum=0.9, weight_decay=5e-4, dropout=0, init="own")
ADAMW = replace(SGD, optimizer="adamw", lr=1e-3, momentum=0, weight_decay=0.1, beta2=0.99)
TEXT = replace(ADAMW, batch_size=12, clip=1)


@dataclass(frozen=True)
class Case:
    model: str
    shape: tuple[int, ...]  # of an example
    recipe: Recipe
    steps: int  # in a pass: about half a second for the peers
    # A ready-made form of `model`, which only fts-bench trains, so that only it pays for swapping.
    ready_made: str = ""

    def run(self, steps: int, epochs: int = 1, tests: int = 1) -> RunSpec:
        random, text = np.random.default_rng(0), self.recipe == TEXT

        def split(rows: int) -> Split:
            inputs = random.integers(65 if text else 256, size=(rows, np.prod(self.shape)))
            if text:
                return Split(inputs, np.roll(inputs, -1, 1).astype(np.int32))
            return Split(inputs.astype(np.uint8), random.integers(10, size=rows, dtype=np.int32))

        train = split(steps * self.recipe.batch_size)
        data = Dataset("random", train, split(tests), self.shape, 65 if text else 10)
        (model,) = parse_models(self.model)
        task, recipe = (Text if text else Classification)(data), replace(self.recipe, epochs=epochs)
        return RunSpec(model, parse_activation("fts:-0.2"), task, recipe, 0, MeasurementPlan(1))

    def job(self, steps: int, epochs: int = 1, tests: int = 1) -> Job:
        """Return fts-bench's job, on the engine that it would choose."""
        run = replace(self, model=self.ready_made or self.model).run(steps, epochs, tests)
        (planned,) = Planner(choose_backend("cpu", "auto", "fp32"), False, Listener()).plan([run])
        return Job((planned.run,), planned.backend, planned.size)


CASES = {
    "gpt": Case("gpt", (64,), TEXT, 10),
    "gpt-glu": Case("gpt-glu", (64,), TEXT, 10),
    "gpt-2x64": Case("gpt-2x64", (64,), TEXT, 50),
    "gpt-6x192": Case("gpt-6x192", (64,), TEXT, 8),  # enough steps in all to be recorded
    "resnet-8": Case("resnet-8", (1, 28, 28), SGD, 8),
    "resnet-20": Case("resnet-20", (3, 32, 32), SGD, 3),
    "vgg": Case(f"{USERS}:vgg", (3, 32, 32), replace(SGD, batch_size=64), 4),
    "vit": Case(f"{USERS}:ViT", (3, 32, 32), replace(ADAMW, batch_size=64), 3),
}
_SMALL_CASES = {
    "lenet": Case(f"{SMALL}:lenet", (1, 28, 28), replace(SGD, batch_size=64), 150),
    "mlp": Case(f"{SMALL}:mlp", (20,), replace(ADAMW, batch_size=32), 1000),
    "tiny-cnn": Case(f"{SMALL}:TinyCnn", (1, 8, 8), replace(SGD, batch_size=32), 600),
    "lstm": Case(f"{SMALL}:Lstm", (16, 8), replace(ADAMW, batch_size=32), 500),
}
for _name, _case in _SMALL_CASES.items():
    CASES[_name] = _case
    _builder = f"{SMALL}:ready_{_name.replace('-', '_')}"
    CASES[f"ready-{_name}"] = replace(_case, ready_made=_builder)


def ours(case: Case, ready: Callable[[], object]) -> float:
    """The product's own trainer, which times each epoch apart from its evaluation."""
    train_job(case.job(1))
    job = case.job(case.steps, REPEATS + 1)
    ready()
    (record,) = train_job(job)
    assert (record.status, record.engine) == ("ok", "fused")
    return statistics.median(np.diff([point.seconds for point in record.history]))


def contend(who: str, case: Case, barrier: Any) -> float:
    """Seconds for a pass."""
    if who == "fts-bench":
        return ours(case, barrier.wait)
    run = case.run(case.steps)
    train, batches = run.data.train, (case.steps, run.batch_size)
    inputs = train.inputs / np.float32(255) if train.inputs.dtype == np.uint8 else train.inputs
    trainer_args = run, inputs.reshape(*batches, *case.shape), train.labels.reshape(*batches, -1)
    if who == "JAX":
        from peer_networks_jax import trainer as jax_trainer

        return median_seconds(jax_trainer(*trainer_args), barrier.wait)
    from peer_networks_torch import trainer

    return median_seconds(trainer(*trainer_args, compiled=who == "compile"), barrier.wait)


def planned(case: Case) -> tuple[bytes, DatasetsById]:
    job = case.job(20, tests=1000)
    return pickle_jobs([job]), datasets_of([job])


def worked(message: bytes, datasets: DatasetsById) -> tuple[float, int]:
    """When the first step ended, and the peak of memory in bytes."""
    times: list[float] = []

    def advanced(share: float) -> None:
        if share > 0:
            times.append(time.time())

    (job,) = unpickle_jobs(message, datasets)
    train_job(job, advanced)
    return times[0], 1024 * int(
        re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    )


def from_cold(case: Case) -> dict[str, str]:
    """One process plans and others train, as in a study."""
    with tempfile.TemporaryDirectory() as folder:
        cold, began = {"FTS_BENCH_CACHE_DIR": folder}, time.time()
        (message,) = on_cores(CORES[:1], partial(planned, case), cold)
        ended, peak = np.max(on_cores(CORES, partial(worked, *message), cold), axis=0)
    return {"First step": f"{ended - began:.1f} s", "Memory": f"{peak / 1e6:.0f} MB"}


def step_flops(case: Case) -> int:
    """In products, attention and convolutions, forward and backward."""
    import torch
    from peer_networks_torch import FTS
    from torch.utils.flop_counter import FlopCounterMode

    run, dtype = case.run(1), torch.int64 if case.recipe == TEXT else torch.float32
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = run.model.build(FTS, run.task, run.recipe, 0)
        network(torch.zeros(run.batch_size, *case.shape, dtype=dtype)).sum().backward()
    return counter.get_total_flops()


def on_cores(cores: list[int], task: Callable[[], Any], environment: dict[str, str]) -> list[Any]:
    """In new processes, since glibc reads its settings when one starts."""
    before, spawn = dict(os.environ), get_context("spawn")
    os.environ.update(environment)
    pools = [ProcessPoolExecutor(1, spawn, os.sched_setaffinity, (0, [core])) for core in cores]
    futures = [pool.submit(task) for pool in pools]
    os.environ.clear()
    os.environ.update(before)
    for pool in pools:
        pool.shutdown()
    return [future.result() for future in futures]


def main(names: list[str], peers: list[str], cold: bool) -> None:
    print_machine("numba", "jax", "torch")
    barrier, peak, rows = Manager().Barrier(len(CORES), timeout=600), peak_flops(), []
    print(f"A core's peak: {peak / 1e9:.0f} GFLOP/s\n")
    for name in names:
        case, times = CASES[name], {}
        for who in ("fts-bench", *peers):
            if who != "JAX" or ":" not in case.model:
                environment = PEERS_ENVIRONMENT if who in PEERS else {}
                seconds = on_cores(CORES, partial(contend, who, case, barrier), environment)
                times[who] = 1000 * statistics.fmean(seconds) / case.steps
        row = {"Network": name} | {who: f"{value:.2f}" for who, value in times.items()}
        if rivals := [times[who] for who in peers if who in times]:
            row["Ratio"] = f"{min(rivals) / times['fts-bench']:.2f}×"
        row["Of peak"] = f"{step_flops(case) / times['fts-bench'] * 1000 / peak:.0%}"
        rows.append(row | (from_cold(case) if cold else {}))
    print_table(rows)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("networks", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    options.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="all by default")
    options.add_argument("--no-cold", action="store_true", help="skip the first step and memory")
    args = parse_with_isa(options)
    main(args.networks or list(CASES), args.peers, not args.no_cold)
