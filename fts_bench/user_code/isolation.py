"""Set the state that a whole process shares, so that a run depends on nothing else.

That state is the global random generators, PyTorch's settings and its compilers. Each context
manager here puts the caller's state back when it ends.
"""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from fts_bench.core.run import RunSpec
from fts_bench.util import seeding

# Held by any thread that uses the shared state, or PyTorch's tracer.
GLOBAL_STATE = threading.RLock()
_CPU = torch.device("cpu")


@contextmanager
def torch_settings(where: str, precision: str, seed: int = 0) -> Iterator[None]:
    """Run PyTorch repeatably on the device `where`: seeded, on one thread and uncompiled.

    `precision` is "fp32" or "tf32", and matters only on a GPU.
    """
    device = torch.device(where)
    with GLOBAL_STATE, seeded(seed, device), uncompiled(), torch.enable_grad(), ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # sums, and so results, would vary with the thread count
        if device.type == "cuda":
            undo.enter_context(cuda_settings(precision))
        yield


def on_cpu(run: RunSpec) -> AbstractContextManager[None]:
    """Return the settings under which this run's network is built, for inspecting it on the CPU."""
    return torch_settings("cpu", "fp32", seeding.dropout_key(run.seed))


@contextmanager
def cuda_settings(precision: str) -> Iterator[None]:
    """Make cuDNN deterministic, and compute matrix products in TF32 or in full fp32."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul

    def apply(product: str, convolution: str, rnn: str, benchmark: bool, repeatable: bool) -> None:
        # `cudnn.flags` reads this older switch, and raises if the newer ones contradict it.
        cudnn.allow_tf32 = convolution == "tf32"
        matmul.fp32_precision = product
        cudnn.conv.fp32_precision = convolution
        cudnn.rnn.fp32_precision = rnn
        cudnn.benchmark = benchmark
        cudnn.deterministic = repeatable

    precisions = matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    before = *precisions, cudnn.benchmark, cudnn.deterministic
    wanted = "tf32" if precision == "tf32" else "ieee"
    try:
        apply(wanted, wanted, wanted, benchmark=False, repeatable=True)
        yield
    finally:
        apply(*before)


@contextmanager
def seeded(seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Seed Python's, NumPy's and PyTorch's global generators."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        for generator in _generators(device):
            undo.callback(generator.set_state, generator.get_state())
        reseed(device, seed)
        yield


def reseed(device: torch.device, seed: int) -> None:
    """Seed all the global generators. Call it inside a context that puts them back."""
    random.seed(seed)
    np.random.seed(seed)
    for generator in _generators(device):
        generator.manual_seed(seed)


def python_random_state() -> object:
    """Return a value that changes whenever Python's or NumPy's global generator is used."""
    numpy_state: Any = np.random.get_state()
    _, words, *position = numpy_state
    return random.getstate(), words.tobytes(), position


def _generators(device: torch.device) -> list[torch.Generator]:
    if device.type == "cuda":
        torch.cuda.init()
        return [torch.default_generator, torch.cuda.default_generators[device.index or 0]]
    if device.type == "mps":
        return [torch.default_generator, torch.mps._get_default_mps_generator()]
    return [torch.default_generator]


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run scripted and compiled code as it is written.

    Both compilers change their operations once they have seen a few calls, which would hide the
    code from a trace and make a run depend on the runs before it.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.jit.optimized_execution(False))
        # If it was never imported then nothing is compiled, and importing it takes a second.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
