"""The fused engine on a CPU: one run on one core.

A step is that of `ReferenceEngine`, with two changes. The forward and backward passes use the
kernels that `handlers.py` lists, and `FusedOptimizer` clips the gradients and updates the weights.
Where it is safe, those two passes are recorded once, and later steps replay the recording.
"""

import ctypes
import platform
from functools import cache
from typing import Any

from torch import Tensor

from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend
from fts_bench.engines.fused.base_engine import KernelEngine
from fts_bench.engines.fused.cpu.activation import CpuActivation
from fts_bench.engines.fused.cpu.handlers import KERNELS
from fts_bench.engines.fused.cpu.optimizer import FusedOptimizer
from fts_bench.engines.fused.cpu.recorded_pass import RecordedPass
from fts_bench.engines.muon import MatrixProducts, Muon
from fts_bench.engines.torch_optimizer import decayed_parameters
from fts_bench.kernels.cpu.dense.gram import batched_gram
from fts_bench.kernels.cpu.dense.products import batched_product

# Intercepting a call to PyTorch takes time, even if no kernel accepts it. That pays only if the
# kernels process at least this many values for each call that the network makes.
_MIN_VALUES_PER_CALL = 2000
# A recording keeps a step's memory allocated, also during evaluations. If the kernels of a forward
# pass process more values than this, too little of the time is Python's to make that worthwhile.
_MAX_RECORDED_VALUES = 2**27
_MIN_RECORDED_STEPS = 30  # a shorter run would not win back the time that recording takes

# Parameters of glibc's `mallopt`, from <malloc.h>.
_M_MXFAST = 1
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_MIB = 2**20


class FusedEngine(KernelEngine):
    """Trains any network on a CPU, with our kernels wherever they apply."""

    def __init__(self, run: RunSpec, backend: Backend) -> None:
        super().__init__(run, backend)
        _keep_freed_memory()
        self.use_kernels(KERNELS, CpuActivation)
        self.recorded_pass: RecordedPass | None = None

    def make_optimizer(self) -> Any:
        if not self.has_fp32_parameters():
            return super().make_optimizer()
        if self.run.recipe.optimizer_spec.fused_rule is None:
            optimizer = super().make_optimizer()
            if isinstance(optimizer, Muon):
                optimizer.products = MatrixProducts(batched_product, batched_gram)
            return optimizer
        decayed = decayed_parameters(self.network, self.run.recipe)
        return FusedOptimizer(self.run, list(self.network.parameters()), decayed)

    def step(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        scores = super().step(step, indices)
        if step == 0 and not self._kernels_pay_off():
            self.mode = None  # the rest of the run uses PyTorch's functions
        # Step 0 has compiled the kernels and checked the activation, which must not be recorded.
        if step == 0 and self._should_record():
            self._record_pass(step, indices)
        return scores

    def _kernels_pay_off(self) -> bool:
        """Judge by the latest forward pass."""
        mode = self.mode
        return mode is not None and mode.kernel_values >= _MIN_VALUES_PER_CALL * mode.calls

    def _should_record(self) -> bool:
        # User code may keep state or branch on values, which a recording would miss.
        is_safe = self.run.model.replayable and not self.run.has_user_code
        if not is_safe or self.mode is None or self.run.steps < _MIN_RECORDED_STEPS:
            return False
        return self.mode.kernel_values <= _MAX_RECORDED_VALUES

    def _record_pass(self, step: int, indices: Tensor) -> None:
        """Record a pass, and keep the recording if it is also right for other examples."""
        batch, other_batch = self.fetch(step, indices), self.fetch(step, indices // 2)
        saved_buffers = [buffer.clone() for buffer in self.network.buffers()]
        recorded_pass = RecordedPass(self.backpropagate, list(self.network.parameters()), batch)
        if recorded_pass.matches(self.backpropagate, other_batch):
            self.recorded_pass = recorded_pass
        # Undo what those extra passes did to batch norm's running statistics.
        for buffer, saved in zip(self.network.buffers(), saved_buffers, strict=True):
            buffer.copy_(saved)

    def backpropagate(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self.recorded_pass and self.recorded_pass.fits(inputs):
            return self.recorded_pass.replay(inputs, targets)
        return super().backpropagate(inputs, targets)

    def update(self, learning_rate: float) -> None:
        if isinstance(self.optimizer, FusedOptimizer):
            self.optimizer.step(learning_rate)
        else:
            super().update(learning_rate)


@cache
def _keep_freed_memory() -> None:
    """Tell glibc's malloc to keep freed memory, for the rest of the process.

    By default it returns each step's tensors to the system, and the next step then has to fault
    their pages in again.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Aligning a tensor leaves small scraps. In fast bins, they would stop free blocks from merging.
    mallopt(_M_MXFAST, 0)
    mallopt(_M_TRIM_THRESHOLD, 512 * _MIB)
    # A thread's heap is 64 MiB. With less padding than that, it is released whenever it is empty.
    mallopt(_M_TOP_PAD, 64 * _MIB)
    mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
