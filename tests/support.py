"""Small data and runs that many tests share."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fts_bench.activations.activation import parse_activation
from fts_bench.activations.program import program_of
from fts_bench.data.dataset import Dataset, Split
from fts_bench.engines.backend import Backend
from fts_bench.spec import Protocol, Run, parse_models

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
