"""A data set that is ready for training: NumPy arrays, already split and scaled.

`data/` reads files into these types, and the engines train on them.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from fts_bench.util import seeding
from fts_bench.util.digests import digest

# Small data sets that come with the package, for a smoke run when nothing can be downloaded.
SAMPLE = "mnist-5k"
TEXT_SAMPLE = "text-sample"
SAMPLES = (SAMPLE, TEXT_SAMPLE)

DEFAULT_CONTEXT = 64  # the characters in a window of text

TaskName = Literal["classify", "regress", "text"]


@dataclass(frozen=True, eq=False)
class Split:
    """The training, validation or test examples of a data set."""

    # [example, feature]: uint8 pixels (the engines divide them by 255), float32 values or int64 ids
    inputs: np.ndarray
    # [example]: int32 classes or float32 targets. For text, [example, position]: the next ids.
    labels: np.ndarray
    # [example]: a group number. Examples in one group are not independent, such as one patient's
    # measurements or duplicates. None if all examples are independent.
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: np.ndarray | slice) -> "Split":
        groups = None if self.groups is None else self.groups[indices]
        return Split(self.inputs[indices], self.labels[indices], groups)

    def sample(self, examples: int) -> "Split":
        """Return at most this many examples, picked at random but alike in every run."""
        return self[seeding.batch_order(0, 0, len(self))[:examples]]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The splits of a data set, and what reports say about how it was read."""

    name: str
    train: Split
    test: Split
    shape: tuple[int, ...]  # of one example: (channels, height, width) or (features,)
    classes: int  # 1 in regression; the size of the vocabulary for text
    validation: Split | None = None
    notes: tuple[str, ...] = ()  # sentences on choices that were made for the user while reading
    # A summary of the user's data, such as "10 classes from column 65; 64 inputs."
    reading: str = ""
    # One example's shape before any encoding or scaling, which is how a network that embeds ids
    # would get it. Empty for built-in data sets and text.
    given_shape: tuple[int, ...] = ()
    task: TaskName = "classify"
    target_std: float | None = None  # in regression, what the targets were divided by
    is_table: bool = False  # whether it is a user's table, rather than images or text
    files: tuple[Path, ...] = ()  # the files that it was read from

    @property
    def features(self) -> int:
        """The number of input values in one example."""
        return self.train.inputs.shape[1]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples. It does not depend on the name or format of their files."""
        arrays = []
        for split in (self.train, self.test, self.validation):
            if split is not None:
                arrays += [split.inputs, split.labels]
        types_and_shapes = [(array.dtype.name, array.shape) for array in arrays]
        return digest(str([self.classes, *types_and_shapes]), *(array.data for array in arrays))
