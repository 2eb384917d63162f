"""From a data set's arrays to the tensors that a PyTorch network takes."""

import math

import numpy as np
import torch
from torch import Tensor

from fts_bench.core.run import RunSpec
from fts_bench.util import seeding

_SAMPLE_ROWS = 4
# User code may take statistics over the batch, so every engine evaluates it at this batch size.
USER_CODE_EVALUATION_ROWS = 64


def as_tensor(array: np.ndarray, device: str | torch.device = "cpu") -> Tensor:
    # DLPack shares the memory without the warning that from_numpy gives for read-only arrays.
    return torch.from_dlpack(array).to(device)


def as_inputs(flat: Tensor, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    """Return flat examples reshaped for a network, with pixels scaled to 0–1 and ids unchanged."""
    dtype = torch.int64 if flat.dtype == torch.int64 else dtype
    scaled = flat.to(dtype) / 255 if flat.dtype == torch.uint8 else flat.to(dtype, copy=True)
    return scaled.view(-1, *shape)


def sample_batch(run: RunSpec, number: int = 0, rows: int = _SAMPLE_ROWS) -> Tensor:
    """Return flat training examples from all through the data. Each `number` gives other ones."""
    train = run.data.train
    spread = np.linspace(0, len(train), rows, endpoint=False, dtype=int)
    return as_tensor(train.inputs[(spread + number) % len(train)])


def evaluation_batches(examples: int, most_rows: int) -> list[np.ndarray]:
    """Return the row numbers of each evaluation batch: a fixed shuffle, cut into near-equal sizes.

    A file is often sorted, and batch statistics of similar rows would spoil the scores.
    """
    order = seeding.batch_order(0, 0, examples)
    return np.array_split(order, math.ceil(examples / most_rows))
