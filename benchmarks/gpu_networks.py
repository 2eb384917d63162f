"""Networks that are not dense, on one GPU with FTS, beside a loop of torch.compile runs.

Prints milliseconds for one run's step, at the same precision: the median of three passes, after one
that is not timed. The peer has mode="reduce-overhead", channels last and a fused optimizer. Its
runs are alike and go one after another, so one stands for all. The peers compile side by side, and
nothing is timed until all are ready.

With `--device cpu` and TRITON_INTERPRET=1 it runs on tiny sizes, and its times mean nothing.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
import torch
from common import median_seconds, print_machine, print_table
from networks import CASES

from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, Job
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.registry import FUSED_ON_GPU
from fts_bench.user_code.activations.programs import program_of

NETWORKS = ("gpt", "gpt-glu", "resnet-8")


def run_of(name: str, backend: Backend) -> RunSpec:
    if backend.device != "cpu":
        return CASES[name].run(100)
    run = CASES[name].run(1)
    data = replace(run.data, train=run.data.train[:2])
    return replace(run, task=replace(run.task, data=data))


def ours(name: str, backend: Backend, runs: int) -> Callable[[], None]:
    run = run_of(name, backend)
    run = replace(run, program=program_of(run.activation))
    stack = tuple(replace(run, seed=seed) for seed in range(runs))
    engine = FUSED_ON_GPU.start(Job(stack, backend, run.model.size(run.task)))
    orders = {seed: run.task.order(seed, 0, run.batch_size) for seed in range(runs)}

    def steps() -> None:
        assert np.isfinite(engine.train(orders, 0).loss).all()

    steps()
    return steps


@cache
def peer(name: str, backend: Backend) -> Callable[[], None]:
    from peer_networks_torch import trainer

    on_gpu = backend.device != "cpu"
    if on_gpu:
        torch.backends.cuda.matmul.allow_tf32 = backend.precision == "tf32"
        torch.backends.cudnn.allow_tf32 = backend.precision == "tf32"
        torch.backends.cudnn.benchmark = True
    run = run_of(name, backend)
    train, batches = run.data.train, (run.steps, run.batch_size)
    inputs = train.inputs / np.float32(255) if train.inputs.dtype == np.uint8 else train.inputs
    batched = inputs.reshape(*batches, *run.data.shape), train.labels.reshape(*batches, -1)
    return trainer(run, *batched, on_gpu, backend.device)


def peer_seconds(name: str, backend: Backend) -> float:
    return median_seconds(peer(name, backend))


def main(names: list[str], device: str, precision: str) -> None:
    print_machine("torch", "triton")
    backend = replace(choose_backend(device, "fused", precision), engine=FUSED_ON_GPU)
    most = FUSED_ON_GPU.largest_stack if device != "cpu" else 2
    print(f"{backend.description}, in {backend.precision}\n", flush=True)
    pools = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in names}
    compiling = [pool.submit(peer_seconds, name, backend) for name, pool in pools.items()]
    stacks = {}
    for name in names:
        stacks[name] = {runs: ours(name, backend, runs) for runs in (1, most)}
        print(f"{name} is ready", flush=True)
    for future in compiling:
        future.exception()  # which waits
    for name, pool in pools.items():
        step = 1000 / run_of(name, backend).steps
        alone, stacked = (step * median_seconds(steps) / n for n, steps in stacks[name].items())
        row = {"Network": name, "One run": f"{alone:.3f}", f"{most} at once": f"{stacked:.3f}"}
        try:
            theirs = step * pool.submit(partial(peer_seconds, name, backend)).result()
            row |= {"torch.compile": f"{theirs:.3f}", "Ratio": f"{theirs / stacked:.2f}×"}
        finally:
            print_table([row])


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("networks", nargs="*", help=f"{', '.join(NETWORKS)} by default")
    options.add_argument("--device", default="cuda")
    options.add_argument("--precision", default="auto")
    args = options.parse_args()
    main(args.networks or list(NETWORKS), args.device, args.precision)
