"""Training speed on the CPU, beside the peers, with every core busy and the same work for each.

Prints core-seconds for an epoch of 60,000 examples: the median of three passes over a part of the
training set, after one that is not timed.
"""

import os
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from multiprocessing import Manager, get_context
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    CORES,
    REPEATS,
    Work,
    median_seconds,
    parse_with_isa,
    parser,
    print_machine,
    print_table,
    subset,
)

from fts_bench.core.dataset import Dataset
from fts_bench.engines.contract import Backend, EngineDescriptor
from fts_bench.engines.registry import CPU, REFERENCE
from fts_bench.engines.trainer import train_job
from fts_bench.models.registry import PAPER_WIDTHS

EPOCH = 60_000
# Weights times examples in a pass: a second or two for the peers, whatever the model.
PASS = 2e10
JAX = ("JAX scan", "JAX vmap")
TORCH = ("DataLoader", "eager", "compile")
# PyTorch is far slower than JAX here, so it is timed on only a part of the work.
TORCH_SUITES = ("paper", "adamw")
TORCH_MODELS = ("dfnn-5", "dfnn-5a", "dfnn-8")
PER_CORE = ("JAX scan", "eager", "compile", "reference")
SHAPES = ("301-97", "-".join(["64"] * 12), "4096", "2048-2048")
SUITES = {
    "paper": [Work(model) for model in PAPER_WIDTHS],
    **{
        optimizer: [Work(model, optimizer=optimizer) for model in PAPER_WIDTHS]
        for optimizer in ("momentum", "adam", "adamw")
    },
    "shapes": [Work(model) for model in SHAPES],
    "optimizer-shapes": [
        Work(model, optimizer=optimizer) for optimizer in ("momentum", "adamw") for model in SHAPES
    ],
    "activations": [Work(activation=a) for a in ("relu", "swish", "gelu", "x*tanh(exp(x))")],
    "protocols": [
        Work(batch_size=16),
        Work(batch_size=512),
        Work(dropout=0.2),
        Work(dropout=0),
        Work(dataset="fashion-mnist"),
        Work(activation="swish", dropout=0, dataset="fashion-mnist"),
    ],
}


def ours(work: Work, data: Dataset, engine: EngineDescriptor, ready: Callable[[], object]) -> float:
    """The product's own trainer, which times each epoch apart from its evaluation."""
    backend, data = Backend(engine, "cpu", "cpu"), replace(data, test=data.test[:1])
    train_job(work.job(replace(data, train=data.train[:64]), backend))
    ready()
    (record,) = train_job(work.job(data, backend, REPEATS + 1))
    assert record.status == "ok"
    return statistics.median(np.diff([point.seconds for point in record.history]))


def contend(who: str, work: Work, data: Dataset, barrier: Any) -> float:
    """Core-seconds for one run's pass."""
    ready = barrier.wait if who in PER_CORE else int
    if who == "fts-bench":
        with ThreadPoolExecutor(len(CORES)) as pool:
            return statistics.fmean(pool.map(lambda _: ours(work, data, CPU, barrier.wait), CORES))
    if who == "reference":
        return ours(work, data, REFERENCE, ready)
    if who in JAX:
        from peer_jax import Trainer

        runs = 1 if who in PER_CORE else len(CORES)
        return median_seconds(Trainer(work, data, [work.activation] * runs).epoch, ready)
    import peer_torch
    import torch

    cores = 1 if who in PER_CORE else len(CORES)
    torch.set_num_threads(cores)
    manner = "loader" if who == "DataLoader" else who
    return cores * median_seconds(peer_torch.single(work, data, manner), ready)


def jax_on_all_cores(work: Work, data: Dataset) -> float:
    from peer_jax import Trainer

    return len(CORES) * median_seconds(Trainer(work, data, [work.activation]).epoch)


def real_flops(work: Work, data: Dataset) -> float:
    """For an example, after two passes: the multiply-adds that the engine does not skip."""
    engine = CPU.start(work.job(data, Backend(CPU, "cpu", "cpu")))
    order = np.arange(len(data.train), dtype=np.int32)
    engine.train({0: np.tile(order, 2)}, 0)

    def nonzero(name: str, layer: int) -> int:
        words = engine.workspace.arrays[name, layer].view(np.uint64)
        return int(np.bitwise_count(words[:, : work.batch_size]).sum())

    total = 0
    for layer, (inputs, outputs) in enumerate(pairwise(work.widths(data)), 1):
        forward = nonzero("value_masks", layer - 1) * outputs
        total += forward + (
            forward if layer == 1 else 2 * nonzero("gradient_masks", layer) * inputs
        )
    return 2 * total / work.batch_size


def peak_flops() -> float:
    """Fused multiply-adds on registers alone."""
    from numba import njit

    from fts_bench.kernels.cpu import simd
    from fts_bench.kernels.cpu.sparse.matrices import MAX_TILE_LINES

    @njit
    def spin(address: int, rounds: int, factor: float) -> None:
        tile = simd.load_tile(address, simd.zero_tile(MAX_TILE_LINES))
        for _ in range(rounds):
            tile = simd.fma_tile(factor, tile, tile)
        simd.store_tile(address, tile)

    floats, rounds = np.zeros(MAX_TILE_LINES * simd.LANES, np.float32), 10**8
    seconds = median_seconds(lambda: spin(floats.ctypes.data, rounds, np.float32(0.5)))
    return 2 * floats.size * rounds / seconds


def process(cores: list[int]) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), os.sched_setaffinity, (0, cores))


def main(folders: dict[str, Path], suites: list[str], with_torch: bool) -> None:
    print_machine("numba", "jax", "torch")
    pinned, whole = [process([core]) for core in CORES], process(CORES)
    barrier, peak = Manager().Barrier(len(CORES), timeout=300), peak_flops()
    print(f"A core's peak: {peak / 1e9:.0f} GFLOP/s\n")
    for suite in suites:
        rows, ratios = [], []
        for work in SUITES[suite]:
            data = subset(work.dataset, folders[work.dataset], EPOCH)
            weights = work.job(data, Backend(CPU, "cpu", "cpu")).size.weights
            steps = int(
                min(EPOCH, PASS / weights * min(1, work.batch_size / 64)) // work.batch_size
            )
            data = replace(data, train=data.train[: steps * work.batch_size])
            contenders = ["fts-bench", *JAX]
            if with_torch and suite in TORCH_SUITES and work.model in TORCH_MODELS:
                contenders += [*TORCH, "reference"]
            seconds = {}
            for who in contenders:
                pools = pinned if who in PER_CORE else [whole]
                futures = [pool.submit(contend, who, work, data, barrier) for pool in pools]
                seconds[who] = statistics.fmean(future.result() for future in futures)
            seconds["JAX threads"] = whole.submit(jax_on_all_cores, work, data).result()
            peers = [
                value for who, value in seconds.items() if who not in ("fts-bench", "reference")
            ]
            ratios.append(min(peers) / seconds["fts-bench"])
            share = real_flops(work, data) * len(data.train) / seconds["fts-bench"] / peak
            times = {
                who: f"{value * EPOCH / len(data.train):.2f}" for who, value in seconds.items()
            }
            rows.append(
                {"Work": work, "Ratio": f"{ratios[-1]:.2f}×", "Of peak": f"{share:.0%}"} | times
            )
        print(f"{suite}: geometric mean {statistics.geometric_mean(ratios):.2f}×\n")
        print_table(rows)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--fashion-dir", type=Path, help="where Fashion-MNIST is, if elsewhere")
    options.add_argument("--no-torch", action="store_true", help="time only JAX, the best peer")
    options.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    args = parse_with_isa(options)
    folders = {"mnist": args.data_dir, "fashion-mnist": args.fashion_dir or args.data_dir}
    main(folders, args.suites or list(SUITES), with_torch=not args.no_torch)
