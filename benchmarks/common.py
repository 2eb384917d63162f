"""What the benchmarks share: a description of the work, its data, and their output."""

import argparse
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax_avx2
import numpy as np
from tabulate import tabulate

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.dataset import Dataset
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.data.load import load_dataset
from fts_bench.engines.contract import Backend, Job
from fts_bench.studies.model_names import parse_models
from fts_bench.tasks.classification import Classification
from fts_bench.user_code.activations.programs import program_of

CORES = sorted(os.sched_getaffinity(0))
REPEATS = 3
OPTIMIZERS: dict[str, dict[str, Any]] = {
    "sgd": {},
    "momentum": {"momentum": 0.9, "lr": 0.01},
    "adam": {"optimizer": "adam"},
    "adamw": {"optimizer": "adamw"},
}

# The environment variables that keep fts-bench (Numba), PyTorch and JAX to AVX2 on a newer chip.
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


@dataclass(frozen=True)
class Work:
    """A dense network's training, as every contender in a benchmark must do it."""

    model: str = "dfnn-5a"
    activation: str = "fts:-0.2"
    batch_size: int = 64
    dropout: float = 0.5
    dataset: str = "mnist"
    optimizer: str = "sgd"

    @property
    def recipe(self) -> Recipe:
        base = Recipe(batch_size=self.batch_size, dropout=self.dropout)
        return base.overridden(OPTIMIZERS[self.optimizer])

    def widths(self, data: Dataset) -> tuple[int, ...]:
        return parse_models(self.model)[0].dense_widths(Classification(data))

    def job(
        self,
        data: Dataset,
        backend: Backend,
        epochs: int = 1,
        stack: Sequence[tuple[str, int]] = (),
    ) -> Job:
        """Return a job of one run, or of one for each (activation, seed) in `stack`."""
        (model,), task = parse_models(self.model), Classification(data)
        recipe = replace(self.recipe, epochs=epochs)
        parsed = [(parse_activation(name), seed) for name, seed in stack or [(self.activation, 0)]]
        runs = (
            RunSpec(model, a, task, recipe, seed, MeasurementPlan(1), program_of(a))
            for a, seed in parsed
        )
        return Job(tuple(runs), backend, model.size(task))

    def __str__(self) -> str:
        changed = {key: value for key, value in vars(self).items() if value != getattr(Work, key)}
        extras = [f"{key} {value}" for key, value in changed.items() if key != "model"]
        return ", ".join([self.model, *extras])


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--data-dir", type=Path, required=True, help="where MNIST is")
    return result


def parse_with_isa(options: argparse.ArgumentParser) -> argparse.Namespace:
    """Add `--isa` to a CPU benchmark's options, and return the parsed command line.

    Libraries choose their instructions when they are imported. So `--isa avx2` starts the script
    again with `AVX2_ONLY` set, which its child processes inherit.
    """
    options.add_argument(
        "--isa",
        choices=("native", "avx2"),
        default="native",
        help="the instruction set for fts-bench and every peer; the chip's best by default",
    )
    args = options.parse_args()
    if args.isa == "avx2" and not restricted_to_avx2():
        environment = os.environ | AVX2_ONLY | {jax_avx2.SYMBOLS_VARIABLE: jax_avx2.find_symbols()}
        os.execve(sys.executable, sys.orig_argv, environment)
    return args


def restricted_to_avx2() -> bool:
    return AVX2_ONLY.items() <= os.environ.items() and jax_avx2.SYMBOLS_VARIABLE in os.environ


def subset(name: str, folder: Path, examples: int) -> Dataset:
    """Return a named data set with only so many of its training examples."""
    data = load_dataset(name, folder)
    rows = np.random.RandomState(0).permutation(len(data.train))[:examples]
    return replace(data, train=data.train[rows])


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_seconds(action: Callable[[], object], ready: Callable[[], object] = int) -> float:
    """Return the median time of the action.

    It first runs once untimed, for compiling and caches. Then `ready` can wait for other processes.
    """
    action()
    ready()
    return statistics.median(timed(action) for _ in range(REPEATS))


def print_machine(*libraries: str) -> None:
    about = Path("/proc/cpuinfo").read_text()
    fields = re.findall(r"^(?:model name|cpu family)\s*: (.*)", about, re.MULTILINE)[:2]
    vectors = "AVX-512" if "avx512f" in about else "AVX2" if "avx2" in about else platform.machine()
    if restricted_to_avx2():
        vectors = "restricted to AVX2"
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    print(f"{len(CORES)} cores, family {', '.join(fields)}, {vectors}; {versions}\n", flush=True)


def print_table(rows: list[dict[str, Any]]) -> None:
    print(tabulate(rows, "keys", "pipe", disable_numparse=True), end="\n\n", flush=True)
