"""What the trainer asks of an engine."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from fts_bench.data.dataset import Split


class EngineFault(Exception):
    """Why an engine cannot be used on this machine. The study goes on with another."""


class Scores(NamedTuple):
    """Sums over the examples of each batch, as [run, batch]."""

    loss: np.ndarray
    correct: np.ndarray


class Engine(Protocol):
    """Holds a stack of runs of one model. On the CPU a stack is a single run."""

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        """Take a step per batch, over the training examples that `orders` lists for each seed."""

    def evaluate(self, split: Split) -> Scores:
        """Score without dropout, and change nothing."""

    def weights(self, index: int) -> list[np.ndarray]:
        """One run's weights, as [outputs, inputs], and biases, layer by layer."""

    def learned(self, index: int) -> list[list[float]]:
        """One run's trainable activation parameters, layer by layer; empty if it has none."""
