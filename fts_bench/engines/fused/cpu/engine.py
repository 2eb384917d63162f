"""One run on one core, with our kernels and our optimizer."""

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
from fts_bench.engines.fused.cpu.optimizer import Optimizer
from fts_bench.engines.torch_optimizer import decayed_parameters

# For each call of the network's. If the kernels get fewer, looking costs more than they save.
_MIN_VALUES_PER_CALL = 2000


class FusedEngine(KernelEngine):
    def __init__(self, run: RunSpec, backend: Backend) -> None:
        super().__init__(run, backend)
        _keep_freed_memory()
        self.use_kernels(KERNELS, CpuActivation)

    def make_optimizer(self) -> Any:
        parameters: list[Tensor] = list(self.network.parameters())
        if not self.can_fuse_update():
            return super().make_optimizer()
        decayed = decayed_parameters(self.network, self.run.recipe)
        return Optimizer(self.run, parameters, decayed)

    def step(self, step: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        scores, mode = super().step(step, rows), self.mode
        if step == 0 and mode and mode.values < _MIN_VALUES_PER_CALL * mode.calls:
            self.mode = None
        return scores

    def update(self, rate: float) -> None:
        if isinstance(self.optimizer, Optimizer):
            self.optimizer.step(rate)
        else:
            super().update(rate)


@cache
def _keep_freed_memory() -> None:
    """glibc would hand each step's tensors back to the system, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        fast_bins, trim_threshold, top_pad, mmap_threshold = 1, -1, -2, -3
        # What aligning a tensor leaves over would wait in those, and keep free blocks apart.
        ctypes.CDLL(None).mallopt(fast_bins, 0)
        # The pad is as large as a thread's heap, which is dropped when empty otherwise.
        for option, megabytes in {trim_threshold: 512, top_pad: 64, mmap_threshold: 32}.items():
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
