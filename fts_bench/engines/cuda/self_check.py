"""Hold the kernels against the reference, once for each kind of GPU and library version."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np

from fts_bench.activations.activation import parse_activation
from fts_bench.activations.program import program_of
from fts_bench.data.dataset import Dataset, Split
from fts_bench.engines import chance
from fts_bench.engines.backend import Backend, start_engine
from fts_bench.errors import summary
from fts_bench.files import cache_dir, digest, source_digest
from fts_bench.spec import Model, Protocol, Run
from fts_bench.versions import library_version

# Between them, these use every primitive.
_ACTIVATIONS = ("fts", "pfts", "gelu", "mish", "sin(x) + sqrt(abs(x) + 1) + floor(x/1000 + 0.5)")
_STEPS = 18  # enough to replay graphs of both lengths
# The error in what the steps changed. Wrong masks or a lost update give about 1. TF32 is this
# loose because its rounding moves some units across a kink.
_TOLERANCE = {"fp32": 0.01, "tf32": 0.25}


@cache
def problem_with(backend: Backend) -> str:
    """Why the cuda engine cannot be used. Only a pass is remembered: a failure may be mended."""
    if not find_spec("triton"):
        return "Triton is not installed"
    versions = map(library_version, backend.libraries)
    key = digest(backend.description, backend.precision, source_digest("engines"), *versions)
    passed = cache_dir("kernels") / f"{key}.passed"
    try:
        if backend.device != "cpu":
            import triton

            triton.runtime.driver.active.get_current_target()  # fails without a C compiler
        if passed.exists():
            return ""
        for precision in dict.fromkeys(["fp32", backend.precision]):
            if not (error := _error(replace(backend, precision=precision))) < _TOLERANCE[precision]:
                return f"the cuda engine disagrees with it on this GPU (by {error:.1%})"
    except Exception as error:
        return f"the cuda engine cannot run here ({summary(error)})"
    with suppress(OSError):
        passed.touch()
    return ""


def _error(backend: Backend) -> float:
    random, protocol = chance.generator(0), Protocol()
    examples = _STEPS * protocol.batch_size - 5
    pixels = random.randint(0, 256, (examples, 50)).astype(np.uint8)
    split = Split(pixels, pixels[:, :7].argmax(axis=1).astype(np.int32))
    data = Dataset("self-check", split, split[:100], (50,), 7)
    runs = [
        Run(Model("self-check", (70, 33)), activation, place % 2, protocol, program_of(activation))
        for place, activation in enumerate(map(parse_activation, _ACTIVATIONS))
    ]
    orders = {seed: chance.batch_order(seed, 0, examples) for seed in (0, 1)}
    fused = start_engine(backend, runs, data)
    fused.train(orders, 0)
    losses, errors = fused.evaluate(data.test).loss.sum(axis=1), []
    for index, run in enumerate(runs):
        oracle = start_engine(replace(backend, engine="reference", precision="fp32"), [run], data)
        start = oracle.weights(0)
        oracle.train(orders, 0)
        for ours, right, first in zip(fused.weights(index), oracle.weights(0), start, strict=True):
            errors.append(np.linalg.norm(ours - right) / np.linalg.norm(right - first))
        errors.append(abs(losses[index] / oracle.evaluate(data.test).loss.sum() - 1))
    return float(np.max(errors))
