"""What the trainer asks of an engine, and what the runner asks of a kind of engine."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from fts_bench.core.architecture import Size
from fts_bench.core.dataset import Split
from fts_bench.core.run import RunSpec
from fts_bench.core.task import Task


class EngineFault(Exception):
    """Why an engine cannot be used on this machine. The study goes on with another."""


class KernelFault(EngineFault):
    """The fused engine's. Its networks are far slower on a CPU, so they stay on the device."""


class KernelConflict(Exception):
    """What a user's code did that our kernels cannot follow. Its run is trained without them."""


class Scores(NamedTuple):
    """Sums over the examples of each batch, as [run, batch]."""

    loss: np.ndarray
    correct: np.ndarray

    @classmethod
    def of_outputs(cls, task: Task, batches: Iterable[np.ndarray], labels: np.ndarray) -> "Scores":
        """Of each example, from a dense network's outputs as [run, example, output]."""
        scores, done = [], 0
        for outputs in batches:
            scores.append(task.score_each(outputs, labels[done : done + outputs.shape[1]]))
            done += outputs.shape[1]
        return cls(*map(np.hstack, zip(*scores, strict=True)))


class Engine(Protocol):
    """Holds a job's runs while they train."""

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        """Take a step per batch, over the training examples that `orders` lists for each seed."""

    def evaluate(self, split: Split) -> Scores:
        """Score without dropout, and change nothing."""

    def evaluate_each(self, split: Split) -> Scores:
        """The same, as [run, example]. The last bits need not add up to those of `evaluate`."""

    def weights(self, index: int) -> list[np.ndarray]:
        """One run's weights, as [outputs, inputs], and biases, layer by layer."""

    def learned(self, index: int) -> list[list[float]]:
        """One run's trainable activation parameters, layer by layer; empty if it has none."""


@dataclass(frozen=True)
class EngineDescriptor(ABC):
    """An engine's description of itself, which needs none of its libraries."""

    name: ClassVar[str]
    evaluation_batch_size: ClassVar[int]  # in a batch
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "torch")
    trains_programs: ClassVar[bool] = False  # the activation's trace, in place of its code
    uses_programs: ClassVar[bool] = False  # the trace as well as the code, where there is one
    revision: ClassVar[int] = 0  # raised with any change to the numbers of this engine alone
    largest_stack: ClassVar[int] = 1024
    rounding_is_fixed: ClassVar[bool] = False  # no library's version can change its rounding
    needs_a_process: ClassVar[bool] = False  # it holds Python's lock, so threads gain nothing

    @abstractmethod
    def start(self, job: "Job") -> Engine: ...

    @abstractmethod
    def bytes_needed(self, job: "Job") -> int:
        """Of the host's memory."""

    def objection(self, run: RunSpec) -> str:
        """Why it cannot train this network and recipe, if it cannot."""
        return ""

    def stack_key(self, run: RunSpec) -> Hashable | None:
        """Runs with one key may share a job. None for a run that trains alone."""
        return None

    def estimate_seconds(self, job: "Job") -> tuple[float, float]:
        """Roughly, for sizing stacks: the time that the job's runs add, and any job's least."""
        return 0, 0

    def cores_for(self, job: "Job", offered: int) -> int:
        """How many of the spare cores the job can use."""
        return 1


@dataclass(frozen=True)
class Backend:
    engine: EngineDescriptor
    device: str  # as torch names it
    description: str  # "cpu", or the card's name
    precision: str = "fp32"
    reason: str = ""  # why a faster engine is not used
    software: str = ""  # where it runs, all that may change the reference's or Triton's rounding
    cores: int = 1  # that share one run
    multiprocessors: int = 1  # of a GPU
    fallback: "Backend | None" = None  # takes over if the engine proves unable to run


@dataclass(frozen=True)
class Job:
    """Runs that one engine trains together. They differ only in activation, seed and rate."""

    runs: tuple[RunSpec, ...]
    backend: Backend
    size: Size  # of each run's network

    def __post_init__(self) -> None:
        keys = {self.backend.engine.stack_key(run) for run in self.runs}
        if len(self.runs) > 1 and (len(keys) > 1 or None in keys):
            raise ValueError(f"the {self.backend.engine.name} engine cannot stack these runs")

    @property
    def first_run(self) -> RunSpec:
        """A run to read the model, task, plan and recipe from, but for the rate."""
        return self.runs[0]

    def halves(self) -> tuple["Job", "Job"]:
        half = len(self.runs) // 2
        return replace(self, runs=self.runs[:half]), replace(self, runs=self.runs[half:])
