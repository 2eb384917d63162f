"""The interface between the training loop and the engines.

An engine is one implementation of training: plain PyTorch, Numba kernels, Triton kernels and so
on. A run is one network, trained with one activation and one seed.

    Engine             holds the runs' weights, and trains and evaluates them
    EngineDescriptor   says what an engine can train and what that costs, without importing it
    Backend            an engine's descriptor, together with a device and a precision
    Job                the runs to hand to one engine. Several runs in one job are a "stack"
"""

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
    """An engine cannot be used on this machine. The study continues on `Backend.fallback`."""


class KernelFault(EngineFault):
    """The fused engine cannot be used on this GPU.

    The study continues with plain PyTorch on the same GPU, because a CPU would be far slower.
    """


class KernelConflict(Exception):
    """User code did something that our kernels cannot follow. Its run restarts in plain PyTorch."""


class Scores(NamedTuple):
    """Losses and counts of right answers: sums as [run, batch], or values as [run, example]."""

    loss: np.ndarray
    correct: np.ndarray

    @classmethod
    def of_outputs(cls, task: Task, batches: Iterable[np.ndarray], labels: np.ndarray) -> "Scores":
        """Score each example, from consecutive batches of outputs as [run, example, output]."""
        losses, corrects = [], []
        start = 0
        for outputs in batches:
            stop = start + outputs.shape[1]
            loss, correct = task.score_each(outputs, labels[start:stop])
            losses.append(loss)
            corrects.append(correct)
            start = stop
        return cls(np.hstack(losses), np.hstack(corrects))


class Engine(Protocol):
    """Holds a job's runs while they train. An `index` is a run's position in the job."""

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        """Take one step for each batch, and return the scores as [run, batch].

        `orders` maps each seed to the indices of the training examples to use, in order.
        `first_step` is the number of steps that earlier calls took.
        """

    def evaluate(self, split: Split) -> Scores:
        """Return the scores without dropout, as [run, batch]. This must not affect training."""

    def evaluate_each(self, split: Split) -> Scores:
        """Like `evaluate`, but as [run, example]. The totals may differ by rounding."""

    def weights(self, index: int) -> list[np.ndarray]:
        """Return one run's weights, as [outputs, inputs], and biases, layer by layer."""

    def learned(self, index: int) -> list[list[float]]:
        """Return one run's trainable activation parameters by layer, or [] if it has none."""


@dataclass(frozen=True)
class EngineDescriptor(ABC):
    """What planning needs to know about an engine. Only `start` imports the engine's libraries."""

    name: ClassVar[str]
    evaluation_batch_size: ClassVar[int]
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "torch")  # a run records their versions
    largest_stack: ClassVar[int] = 1024  # the most runs in one job
    needs_a_process: ClassVar[bool] = False  # it holds the GIL, so threads would gain nothing

    # A "program" is an activation traced into straight-line source, which kernels can compile.
    trains_programs: ClassVar[bool] = False  # it needs the program, and never runs the module
    uses_programs: ClassVar[bool] = False  # it runs the module, sped up by the program if any

    # These two affect the key under which a run is stored.
    revision: ClassVar[int] = 0  # raise it when a change alters this engine's numbers alone
    rounding_is_fixed: ClassVar[bool] = False  # no library's version can change its results

    @abstractmethod
    def start(self, job: "Job") -> Engine:
        """Return an engine that holds the job's runs, at their initial weights."""

    @abstractmethod
    def bytes_needed(self, job: "Job") -> int:
        """Estimate how much of the host's memory the job needs."""

    def objection(self, run: RunSpec) -> str:
        """Return why the engine cannot train this network and recipe, or "" if it can."""
        return ""

    def stack_key(self, run: RunSpec) -> Hashable | None:
        """Return a value that is equal for runs that may share a job, or None to train alone."""
        return None

    def estimate_seconds(self, job: "Job") -> tuple[float, float]:
        """Return two rough times, from which the size of a stack is chosen.

        The first is the job's arithmetic, which grows with its runs. The second is the time that
        launching its steps takes however few runs it has.
        """
        return 0, 0

    def release(self) -> None:
        """Free whatever the engine keeps from one job to the next. Called when a study ends."""
        return None

    def cores_for(self, job: "Job", offered: int) -> int:
        """Return how many of the offered cores the job can use."""
        return 1


@dataclass(frozen=True)
class Backend:
    """Where and how a job is trained."""

    engine: EngineDescriptor
    device: str  # as torch names it, such as "cuda:0"
    description: str  # "cpu", or the GPU's name
    precision: str = "fp32"  # or "tf32"
    reason: str = ""  # why a faster engine is not used
    software: str = ""  # the CPU architecture and library versions, which can change rounding
    cores: int = 1  # CPU cores that work on one run together
    multiprocessors: int = 1  # of the GPU
    fallback: "Backend | None" = None  # takes over after an `EngineFault`


@dataclass(frozen=True)
class Job:
    """Runs that one engine trains together, differing only in activation, seed, learning rate."""

    runs: tuple[RunSpec, ...]
    backend: Backend
    size: Size  # of each run's network

    def __post_init__(self) -> None:
        keys = {self.backend.engine.stack_key(run) for run in self.runs}
        if len(self.runs) > 1 and (len(keys) > 1 or None in keys):
            raise ValueError(f"the {self.backend.engine.name} engine cannot stack these runs")

    @property
    def first_run(self) -> RunSpec:
        """The run from which to read what all have in common, such as the model and the task."""
        return self.runs[0]

    def halves(self) -> tuple["Job", "Job"]:
        """Split the runs into two jobs."""
        half = len(self.runs) // 2
        return replace(self, runs=self.runs[:half]), replace(self, runs=self.runs[half:])
