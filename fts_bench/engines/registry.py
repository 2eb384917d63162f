"""The engines, each as it describes itself. Only `start` imports one."""

from collections.abc import Hashable
from dataclasses import replace
from typing import ClassVar

from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, Engine, EngineDescriptor, EngineFault, Job
from fts_bench.kernels.update_rules import rule_of
from fts_bench.util.errors import summary
from fts_bench.util.phrases import listing

_NOT_DENSE = "the dense engines have no such network or task"


class Reference(EngineDescriptor):
    """Plain PyTorch, which runs anything."""

    name = "reference"
    evaluation_batch_size = 500
    needs_a_process = True
    _PROCESS_BYTES = 700_000_000

    def start(self, job: Job) -> Engine:
        from fts_bench.engines.reference import ReferenceEngine

        (run,) = job.runs
        return ReferenceEngine(run, job.backend)

    def bytes_needed(self, job: Job) -> int:
        run, size = job.first_run, job.size
        in_training = 3 * run.batch_size * size.kept // 2
        in_evaluation = 3 * min(self.evaluation_batch_size, len(run.data.test)) * size.widest
        floats = 6 * size.weights + max(in_training, in_evaluation)
        return 4 * floats + self._PROCESS_BYTES + 2 * run.data.train.inputs.nbytes


class Fused(Reference):
    """PyTorch's modules and autograd, with our kernels where we have them."""

    name = "fused"
    evaluation_batch_size = 64  # more would only leave the cache, and raise the peak of memory
    libraries = ("numpy", "torch", "numba")
    uses_programs = True
    revision = 1

    def start(self, job: Job) -> Engine:
        from fts_bench.engines.fused.cpu.engine import FusedEngine

        (run,) = job.runs
        return FusedEngine(run, job.backend)


class FusedOnGpu(Fused):
    """With a CUDA graph of each run's step, and several runs at once."""

    evaluation_batch_size = Reference.evaluation_batch_size
    libraries = ("numpy", "torch", "triton")
    largest_stack = 8  # a card has eight queues for streams

    def start(self, job: Job) -> Engine:
        from fts_bench.engines.fused.gpu.streams import Streams

        return Streams(job)

    def stack_key(self, run: RunSpec) -> Hashable:
        # A user's code need not be hashable, and a row that fails takes its stack with it.
        code = None if run.activation.is_formula else id(run.activation)
        return id(run.model), code, run.task, run.plan, replace(run.recipe, lr=1)


class _Specialised(EngineDescriptor):
    """Dense networks. A field that is added to the recipe is beyond it until it says so."""

    trains_programs = True
    _TASKS: ClassVar[tuple[str, ...]] = ("classify",)
    _FOLLOWS = """epochs steps batch_size lr dropout init optimizer momentum weight_decay beta2
    lr_schedule warmup final_lr"""

    def objection(self, run: RunSpec) -> str:
        if not run.dense_widths or run.task.name not in self._TASKS:
            return _NOT_DENSE
        flags = [
            o.flag for o in run.recipe.changed_options() if o.name not in self._FOLLOWS.split()
        ]
        if not run.recipe.optimizer_spec.fused_rule:
            flags.append(f"--optimizer {run.recipe.optimizer}")
        return f"the dense engines have no {listing(flags)}" if flags else ""


class Cpu(_Specialised):
    name = "cpu"
    evaluation_batch_size = 128
    libraries = ("numpy", "torch", "numba")
    rounding_is_fixed = True
    _TASKS = ("classify", "regress")
    # Cores that share a run pass weights to one another, which only enough arithmetic makes up for.
    _WEIGHTS_PER_CORE, _LEAST_BATCH, _MOST_CORES = 40_000, 32, 4

    def start(self, job: Job) -> Engine:
        from fts_bench.engines.cpu.engine import CpuEngine

        (run,) = job.runs
        return CpuEngine(run, job.backend)

    def bytes_needed(self, job: Job) -> int:
        rows = max(job.first_run.batch_size, self.evaluation_batch_size)
        learned = len(job.first_run.program.learned) if job.first_run.program else 0
        copies = 3 + rule_of(job.first_run.recipe).moments
        return 4 * (
            copies * job.size.weights + (5 + learned) * rows * sum(job.first_run.dense_widths)
        )

    def cores_for(self, job: Job, offered: int) -> int:
        run = job.first_run
        if run.plan.timed or run.recipe.batch_size < self._LEAST_BATCH:
            return 1
        weights_per_layer = job.size.weights // (len(run.dense_widths) - 1)
        return min(offered, self._MOST_CORES, max(1, weights_per_layer // self._WEIGHTS_PER_CORE))


class Cuda(_Specialised):
    name = "cuda"
    evaluation_batch_size = 256
    libraries = ("numpy", "torch", "triton")
    # Weights that a multiprocessor trains on 64 rows in a second, on a card with slow memory.
    _PACE = 0.65e9
    _LAYER_SECONDS = 20e-6  # a step takes this long for each layer, however small the stack

    def start(self, job: Job) -> Engine:
        try:
            from fts_bench.engines.cuda.engine import CudaEngine

            return CudaEngine(job)
        except (MemoryError, EngineFault):
            raise
        except Exception as error:  # no Triton, no C compiler, or a card that Triton does not serve
            raise EngineFault(f"the cuda engine cannot run here ({summary(error)})") from error

    def bytes_needed(self, job: Job) -> int:
        return 12 * job.size.weights  # the initial weights are drawn on the host, in fp64

    def stack_key(self, run: RunSpec) -> Hashable:
        # Several learned parameters take other tiles, which must not change a neighbour's sums.
        several = bool(run.program and len(run.program.learned) > 1)
        return run.model, run.task, run.plan, replace(run.recipe, lr=1), several

    def estimate_seconds(self, job: Job) -> tuple[float, float]:
        run = job.first_run
        work: float = len(job.runs) * run.steps * -(-run.batch_size // 64) * job.size.weights
        work *= 1 + 2 * rule_of(run.recipe).moments / 3  # each is read and written
        least = run.steps * (len(run.dense_widths) - 1) * self._LAYER_SECONDS
        return work / (self._PACE * job.backend.multiprocessors), least


REFERENCE, CPU, CUDA = Reference(), Cpu(), Cuda()
FUSED, FUSED_ON_GPU = Fused(), FusedOnGpu()


def backend_for(run: RunSpec, best: Backend, why_no_program: str) -> Backend:
    """The fused engine takes what a dense one cannot, on the same device."""
    reason = best.engine.objection(run)
    if not reason and best.engine.trains_programs and not run.program:
        reason = f"for {run.activation.family}, {why_no_program}"
    if not reason:
        return best
    engine = FUSED if best.device == "cpu" else FUSED_ON_GPU
    # No faster engine was ever on offer for another kind of network, so that needs no word.
    return replace(best, engine=engine, reason=best.reason if reason == _NOT_DENSE else reason)
