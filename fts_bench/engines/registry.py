"""A descriptor for each engine, and the choice of engine for a run.

    reference   plain PyTorch, for anything
    cpu, cuda   the "dense engines": a whole training step in our own kernels, for MLPs only
    fused       PyTorch's modules and autograd, with our kernels swapped in where we have them
    external    the user's own training loop, from --trainer or --command

`contract.py` explains the descriptors' attributes and methods. An engine is imported only in
`start`, so that a study whose runs are all stored loads neither torch nor Numba.
"""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import ClassVar

from fts_bench.core.recipe import Recipe
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, Engine, EngineDescriptor, EngineFault, Job
from fts_bench.kernels.update_rules import rule_of
from fts_bench.util.errors import summary
from fts_bench.util.phrases import listing

_FLOAT_BYTES = 4
_NOT_DENSE = "the dense engines have no such network or task"
# The fields of `Recipe` that the dense engines implement. A run that sets any other, including
# one that is added later, goes to the fused engine.
_DENSE_OPTIONS = {
    "epochs",
    "steps",
    "batch_size",
    "lr",
    "dropout",
    "init",
    "optimizer",
    "momentum",
    "weight_decay",
    "beta2",
    "lr_schedule",
    "warmup",
    "final_lr",
}


class ReferenceDescriptor(EngineDescriptor):
    """Plain PyTorch, which trains anything on any device."""

    name = "reference"
    evaluation_batch_size = 500
    needs_a_process = True
    _PROCESS_BYTES = 700_000_000  # of a Python process that has imported torch

    def start(self, job: Job) -> Engine:
        from fts_bench.engines.reference import ReferenceEngine

        (run,) = job.runs
        return ReferenceEngine(run, job.backend)

    def bytes_needed(self, job: Job) -> int:
        run, size = job.first_run, job.size
        weight_floats = 6 * size.weights  # with gradients, optimizer state and temporary copies
        training_floats = 3 * run.batch_size * size.kept // 2
        evaluation_floats = 3 * min(self.evaluation_batch_size, len(run.data.test)) * size.widest
        floats = weight_floats + max(training_floats, evaluation_floats)
        return _FLOAT_BYTES * floats + self._PROCESS_BYTES + 2 * run.data.train.inputs.nbytes


class FusedCpuDescriptor(ReferenceDescriptor):
    """The fused engine on a CPU, with Numba kernels."""

    name = "fused"
    evaluation_batch_size = 64  # a larger batch would spill out of the cache, and use more memory
    libraries = ("numpy", "torch", "numba")
    uses_programs = True
    revision = 1

    def start(self, job: Job) -> Engine:
        from fts_bench.engines.fused.cpu.engine import FusedEngine

        (run,) = job.runs
        return FusedEngine(run, job.backend)


class FusedGpuDescriptor(FusedCpuDescriptor):
    """The fused engine on a GPU: several runs at once, each with a CUDA graph of its step."""

    evaluation_batch_size = ReferenceDescriptor.evaluation_batch_size
    libraries = ("numpy", "torch", "triton")
    largest_stack = 8  # each run has a stream, and a GPU has eight hardware queues for them

    def start(self, job: Job) -> Engine:
        from fts_bench.engines.fused.gpu.streams import Streams

        return Streams(job)

    def stack_key(self, run: RunSpec) -> Hashable:
        # An error ends the whole stack, so each user-supplied activation gets stacks of its own.
        # User code need not be hashable, so it is identified by `id`.
        user_activation = None if run.activation.is_formula else id(run.activation)
        return id(run.model), user_activation, run.task, run.plan, _ignoring_lr(run.recipe)


class _DenseDescriptor(EngineDescriptor):
    """What the cpu and cuda engines have in common."""

    trains_programs = True
    _TASKS: ClassVar[tuple[str, ...]]

    def objection(self, run: RunSpec) -> str:
        if not run.dense_widths or run.task.name not in self._TASKS:
            return _NOT_DENSE
        changed = run.recipe.changed_options()
        unsupported = [option.flag for option in changed if option.name not in _DENSE_OPTIONS]
        if run.recipe.optimizer_spec.fused_rule is None:
            unsupported.append(f"--optimizer {run.recipe.optimizer}")
        if unsupported:
            return f"the dense engines have no {listing(unsupported)}"
        return ""


class CpuDescriptor(_DenseDescriptor):
    """MLPs on a CPU, with Numba kernels that skip zeros."""

    name = "cpu"
    evaluation_batch_size = 128
    libraries = ("numpy", "torch", "numba")
    rounding_is_fixed = True
    _TASKS = ("classify", "regress")
    # Cores that share a run pass weights between their caches. That pays only for large layers
    # and batches.
    _WEIGHTS_PER_CORE = 40_000  # in an average layer
    _MIN_BATCH_TO_SHARE = 32
    _MAX_CORES = 4

    def start(self, job: Job) -> Engine:
        from fts_bench.engines.cpu import CpuEngine

        (run,) = job.runs
        return CpuEngine(run, job.backend)

    def bytes_needed(self, job: Job) -> int:
        run = job.first_run
        weight_floats = (3 + rule_of(run.recipe).moments) * job.size.weights
        # Each unit has five buffers, and one more for each activation parameter that learns.
        buffers = 5 + _learned_parameters(run)
        examples = max(run.batch_size, self.evaluation_batch_size)
        return _FLOAT_BYTES * (weight_floats + buffers * examples * sum(run.dense_widths))

    def cores_for(self, job: Job, offered: int) -> int:
        run = job.first_run
        # A timed run is compared with others, so all must have the same number of cores.
        if run.plan.timed or run.recipe.batch_size < self._MIN_BATCH_TO_SHARE:
            return 1
        weights_per_layer = job.size.weights // _dense_layers(run)
        useful_cores = max(1, weights_per_layer // self._WEIGHTS_PER_CORE)
        return min(offered, useful_cores, self._MAX_CORES)


class CudaDescriptor(_DenseDescriptor):
    """MLP classifiers on a GPU, with Triton kernels that train many runs as one batched model."""

    name = "cuda"
    evaluation_batch_size = 256
    libraries = ("numpy", "torch", "triton")
    _TASKS = ("classify",)
    # The kernels pass over the weights once for each tile of 64 examples.
    _TILE_EXAMPLES = 64
    _WEIGHTS_PER_SECOND = 0.65e9  # in such passes, for one multiprocessor of a GPU with slow memory
    _LAUNCH_SECONDS = 20e-6  # for one layer's kernels in one step, however small the stack

    def start(self, job: Job) -> Engine:
        try:
            from fts_bench.engines.cuda.engine import CudaEngine

            return CudaEngine(job)
        except (MemoryError, EngineFault):
            raise
        except Exception as error:  # no Triton, no C compiler, or a GPU that Triton cannot use
            raise EngineFault(f"the cuda engine cannot run here ({summary(error)})") from error

    def bytes_needed(self, job: Job) -> int:
        # The host makes one run's initial weights at a time, in fp64 and then in fp32.
        return (8 + _FLOAT_BYTES) * job.size.weights

    def stack_key(self, run: RunSpec) -> Hashable:
        # An activation with several learned parameters needs other tile sizes. Those round
        # differently, and a run's result must not depend on what else is in its stack.
        needs_other_tiles = _learned_parameters(run) > 1
        return run.model, run.task, run.plan, _ignoring_lr(run.recipe), needs_other_tiles

    def estimate_seconds(self, job: Job) -> tuple[float, float]:
        run = job.first_run
        passes = len(job.runs) * run.steps * math.ceil(run.batch_size / self._TILE_EXAMPLES)
        # SGD reads or writes each weight three times. Each moment adds a read and a write.
        traffic_factor = 1 + 2 * rule_of(run.recipe).moments / 3
        weights_per_second = self._WEIGHTS_PER_SECOND * job.backend.multiprocessors
        compute_seconds = passes * job.size.weights * traffic_factor / weights_per_second
        launch_seconds = run.steps * _dense_layers(run) * self._LAUNCH_SECONDS
        return compute_seconds, launch_seconds


class ExternalDescriptor(EngineDescriptor):
    """The user's own training loop. It trains a whole run at once, without our trainer."""

    name = "external"

    def start(self, job: Job) -> Engine:
        raise TypeError("a training loop takes no single steps; see `trainer.train_job`")

    def bytes_needed(self, job: Job) -> int:
        return 1  # unknown, so only --jobs limits how many run at once

    def release(self) -> None:
        from fts_bench.engines.external.trainer_process import close_idle_processes

        close_idle_processes()


EXTERNAL = ExternalDescriptor()
REFERENCE = ReferenceDescriptor()
FUSED = FusedCpuDescriptor()
FUSED_ON_GPU = FusedGpuDescriptor()
CPU = CpuDescriptor()
CUDA = CudaDescriptor()


def backend_for(run: RunSpec, best: Backend, why_no_program: str) -> Backend:
    """Return `best` if its engine can train the run, or else the fused engine on the same device.

    `why_no_program` says why the activation could not be traced, if `run.program` is None.
    """
    reason = best.engine.objection(run)
    if not reason and best.engine.trains_programs and not run.program:
        reason = f"for {run.activation.family}, {why_no_program}"
    if not reason:
        return best
    if reason == _NOT_DENSE:
        # The fused engine is the fastest one for such a network, so there is nothing to explain.
        reason = best.reason
    engine = FUSED if best.device == "cpu" else FUSED_ON_GPU
    return replace(best, engine=engine, reason=reason)


def _ignoring_lr(recipe: Recipe) -> Recipe:
    """Return a recipe that compares equal for runs that differ only in their learning rates."""
    return replace(recipe, lr=1)


def _learned_parameters(run: RunSpec) -> int:
    return len(run.program.learned) if run.program else 0


def _dense_layers(run: RunSpec) -> int:
    return len(run.dense_widths) - 1
