"""The fused engine on a CPU: one run on one core.

A step is that of `ReferenceEngine`, with two changes. The forward and backward passes use the
kernels that `handlers.py` lists, and `FusedOptimizer` clips the gradients and updates the weights.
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
from fts_bench.engines.torch_optimizer import decayed_parameters

# Intercepting a call to PyTorch takes time, even if no kernel accepts it. That pays only if the
# kernels process at least this many values for each call that the network makes.
_MIN_VALUES_PER_CALL = 2000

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

    def make_optimizer(self) -> Any:
        if not self.can_fuse_update():
            return super().make_optimizer()
        decayed = decayed_parameters(self.network, self.run.recipe)
        return FusedOptimizer(self.run, list(self.network.parameters()), decayed)

    def step(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        scores = super().step(step, indices)
        if step == 0 and not self._kernels_pay_off():
            self.mode = None  # the rest of the run uses PyTorch's functions
        return scores

    def _kernels_pay_off(self) -> bool:
        """Judge by the latest forward pass."""
        mode = self.mode
        return mode is not None and mode.kernel_values >= _MIN_VALUES_PER_CALL * mode.calls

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
