"""Examples as the engines take them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from fts_bench.util.digests import digest

SAMPLE, TEXT_SAMPLE = SAMPLES = "mnist-5k", "text-sample"  # bundled, for smoke runs
TaskName = Literal["classify", "regress", "text"]


@dataclass(frozen=True, eq=False)
class Split:
    inputs: np.ndarray  # [example, feature]: uint8 pixels (to divide by 255), float32 or int64 ids
    # int32 class numbers, float32 targets, or for a text each position's next id
    labels: np.ndarray
    # Examples with one number here are not independent: a patient's rows, or copies of one row.
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Split":
        groups = None if self.groups is None else self.groups[rows]
        return Split(self.inputs[rows], self.labels[rows], groups)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    train: Split
    test: Split
    shape: tuple[int, ...]  # of one example: (channels, height, width) or (features,)
    classes: int  # 1 in regression
    validation: Split | None = None
    notes: tuple[str, ...] = ()  # what was decided for the user while reading it
    reading: str = ""  # the label, classes and inputs, and what was left out; empty for a named set
    given_shape: tuple[int, ...] = ()  # `shape`, were the inputs passed on unchanged
    task: TaskName = "classify"
    target_std: float | None = None  # in regression, what the targets were divided by
    is_table: bool = False  # a user's rows of numbers or words, as opposed to images or a text
    files: tuple[Path, ...] = ()  # that it was read from

    @property
    def features(self) -> int:
        return self.train.inputs.shape[1]

    @cached_property
    def fingerprint(self) -> str:
        """Follows the examples, whatever file they came from."""
        splits = [split for split in (self.train, self.test, self.validation) if split is not None]
        arrays = [array for split in splits for array in (split.inputs, split.labels)]
        layout = str([self.classes, *((array.dtype.name, array.shape) for array in arrays)])
        return digest(layout, *(array.data for array in arrays))
