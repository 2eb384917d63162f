"""Networks that are not dense, on the CPU in fp32 with FTS, beside the peers.

Each contender runs one process on each core, all at once. Prints milliseconds for a step: the
median of three passes, after one that is not timed. The data are random, which changes no time.
JAX has only the built-in networks. "First step" is from a new process with an empty cache.
"""

import argparse
import os
import resource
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
from common import CORES, REPEATS, median_seconds, print_machine, print_table

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.dataset import Dataset, Split
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import Plan
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Job
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job
from fts_bench.execution.planning import Planner
from fts_bench.models.architectures import parse_models
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.text import Text
from fts_bench.util.listener import Listener

USERS = Path(__file__).with_name("users_networks.py")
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

    def run(self, steps: int, epochs: int = 1, tests: int = 1) -> RunSpec:
        random, text = np.random.default_rng(0), self.recipe == TEXT

        def split(rows: int) -> Split:
            inputs = random.integers(65 if text else 256, size=(rows, np.prod(self.shape)))
            if text:
                return Split(inputs, np.roll(inputs, -1, 1).astype(np.int32))
            return Split(inputs.astype(np.uint8), random.integers(10, size=rows, dtype=np.int32))

        train = split(steps * self.recipe.batch_size)
        data = Dataset("random", train, split(tests), self.shape, 65 if text else 10)
        (model,) = parse_models(self.model, ())
        task, recipe = (Text if text else Classification)(data), replace(self.recipe, epochs=epochs)
        return RunSpec(model, parse_activation("fts:-0.2"), task, recipe, 0, Plan(1))


CASES = {
    "gpt": Case("gpt", (64,), TEXT, 10),
    "gpt-glu": Case("gpt-glu", (64,), TEXT, 10),
    "resnet-8": Case("resnet-8", (1, 28, 28), SGD, 8),
    "resnet-20": Case("resnet-20", (3, 32, 32), SGD, 3),
    "vgg": Case(f"{USERS}:vgg", (3, 32, 32), replace(SGD, batch_size=64), 4),
    "vit": Case(f"{USERS}:ViT", (3, 32, 32), replace(ADAMW, batch_size=64), 3),
}


def _job(run: RunSpec) -> Job:
    (planned,) = Planner(choose_backend("cpu", "auto", "fp32"), False, Listener()).plan([run])
    return Job((planned.run,), planned.backend, planned.size)


def ours(case: Case, ready: Callable[[], object]) -> float:
    """The product's own trainer, which times each epoch apart from its evaluation."""
    train_job(_job(case.run(1)))
    job = _job(case.run(case.steps, REPEATS + 1))
    ready()
    (record,) = train_job(job)
    assert record.status == "ok"
    return statistics.median(np.diff([point.seconds for point in record.history]))


def contend(who: str, case: Case, barrier: Any) -> float:
    """Seconds for a pass."""
    if who == "fts-bench":
        return ours(case, barrier.wait)
    run = case.run(case.steps)
    train, batches = run.data.train, (case.steps, run.batch_size)
    inputs = train.inputs / np.float32(255) if train.inputs.dtype == np.uint8 else train.inputs
    given = run, inputs.reshape(*batches, *case.shape), train.labels.reshape(*batches, -1)
    if who == "JAX":
        from peer_networks_jax import trainer as jax_trainer

        return median_seconds(jax_trainer(*given), barrier.wait)
    from peer_networks_torch import trainer

    return median_seconds(trainer(*given, compiled=who == "compile"), barrier.wait)


def from_cold(case: Case, began: float) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FTS_BENCH_CACHE_DIR"], times = folder, []
        job = _job(case.run(3, tests=1000))
        train_job(job, lambda share: times.extend([time.time()] * (share > 0)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    shown = {"First step": f"{times[0] - began:.1f} s", "Memory": f"{peak / 1e6:.0f} MB"}
    return {"Engine": job.backend.engine.name} | shown


def on_every_core(task: Callable[[], Any], environment: dict[str, str]) -> list[Any]:
    """In new processes, since glibc reads its settings when one starts."""
    before, spawn = dict(os.environ), get_context("spawn")
    os.environ.update(environment)
    pools = [ProcessPoolExecutor(1, spawn, os.sched_setaffinity, (0, [core])) for core in CORES]
    futures = [pool.submit(task) for pool in pools]
    os.environ.clear()
    os.environ.update(before)
    for pool in pools:
        pool.shutdown()
    return [future.result() for future in futures]


def main(names: list[str], peers: list[str], cold: bool) -> None:
    print_machine("numba", "jax", "torch")
    barrier, rows = Manager().Barrier(len(CORES), timeout=600), []
    for name in names:
        case, times = CASES[name], {}
        for who in ("fts-bench", *peers):
            if who != "JAX" or ":" not in case.model:
                environment = PEERS_ENVIRONMENT if who in PEERS else {}
                seconds = on_every_core(partial(contend, who, case, barrier), environment)
                times[who] = 1000 * statistics.fmean(seconds) / case.steps
        row = {"Network": name} | {who: f"{value:.1f}" for who, value in times.items()}
        if rivals := [times[who] for who in peers if who in times]:
            row["Ratio"] = f"{min(rivals) / times['fts-bench']:.2f}×"
        rows.append(
            row | (on_every_core(partial(from_cold, case, time.time()), {})[0] if cold else {})
        )
    print_table(rows)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("networks", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    options.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="all by default")
    options.add_argument("--no-cold", action="store_true", help="skip the first step and memory")
    given = options.parse_args()
    main(given.networks or list(CASES), given.peers, not given.no_cold)
