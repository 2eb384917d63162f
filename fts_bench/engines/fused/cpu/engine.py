"""The fused engine on a CPU: one run on one core.

A step is that of `ReferenceEngine`, with two changes. The forward and backward passes use the
kernels that `handlers.py` lists, and `FusedOptimizer` clips the gradients and updates the weights.
Where it is safe, those two passes are recorded once, and later steps replay the recording.
"""

import ctypes
import math
import platform
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, KernelConflict, Scores
from fts_bench.engines.fused.base_engine import KernelEngine
from fts_bench.engines.fused.cpu.activation import CpuActivation
from fts_bench.engines.fused.cpu.handlers import KERNELS
from fts_bench.engines.fused.cpu.optimizer import FusedOptimizer
from fts_bench.engines.fused.cpu.recorded_pass import RecordedPass
from fts_bench.engines.muon import MatrixProducts, Muon
from fts_bench.engines.torch_optimizer import decayed_parameters
from fts_bench.kernels.cpu.dense.gram import batched_gram
from fts_bench.kernels.cpu.dense.products import batched_product
from fts_bench.user_code.isolation import python_random_state
from fts_bench.user_code.state_watch import StateWatch

# Intercepting a call to PyTorch takes time, even if no kernel accepts it. That pays only if the
# kernels process at least this many values for each call that the network makes.
_MIN_VALUES_PER_CALL = 2000
# A recording keeps a step's memory allocated, also during evaluations. If the kernels of a forward
# pass process more values than this, too little of the time is Python's to make that worthwhile.
_MAX_RECORDED_VALUES = 2**27
_MIN_RECORDED_STEPS = 30  # a shorter run would not win back the time that recording takes
# User code is recorded only if it is small. A replay copies the result of each of PyTorch's
# operators, which for large tensors costs more than the Python code that it skips.
_MAX_RECORDED_USER_WEIGHTS = 2**21
_MAX_RECORDED_USER_BYTES = 2**25
_STEPS_BETWEEN_CHECKS = 128  # of a recording of user code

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
        self._last_step = run.steps - 1
        self._state_watch: StateWatch | None = None  # only for user code that may be recorded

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

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        if self.recorded_pass and self._state_watch:
            self.network.train()
            if not self._state_watch.is_unchanged():  # an evaluation may have changed it
                self.recorded_pass = None
        return super().train(orders, first_step)

    def step(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        if step == 0 and self.mode:
            return self._first_step(indices)
        scores = super().step(step, indices)
        # The step before the last counts, since the last may have a smaller batch.
        is_due = step % _STEPS_BETWEEN_CHECKS == 0 or step >= self._last_step - 1
        if is_due and self.run.has_user_code:
            self._check_recording(step, indices)
        return scores

    def _first_step(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Take step 0, and decide from it how to take the others.

        It compiles the kernels and checks the activation, so it cannot be recorded itself.
        """
        assert self.mode
        may_record = self._may_record()
        if may_record and self.run.has_user_code:
            self._state_watch = StateWatch(self.network)
        random_state = python_random_state()
        scores = super().step(0, indices)

        kernels_pay_off = self.mode.kernel_values >= _MIN_VALUES_PER_CALL * self.mode.calls
        is_small = self.mode.kernel_values <= _MAX_RECORDED_VALUES
        if may_record and is_small and self._every_step_is_alike(random_state):
            self.recorded_pass = self._record_pass(indices)
        if not self.recorded_pass and not kernels_pay_off:
            self.mode = None  # the rest of the run uses PyTorch's functions
        return scores

    def _every_step_is_alike(self, random_state_before: object) -> bool:
        """Whether step 0 kept no state, read no values and drew none of Python's random numbers."""
        if not self.run.has_user_code:
            return True
        assert self.mode and self._state_watch
        drew_numbers = python_random_state() != random_state_before
        return self._state_watch.is_unchanged() and not drew_numbers and not self.mode.read_values

    def _may_record(self) -> bool:
        model = self.run.model
        if self.run.steps < _MIN_RECORDED_STEPS or not (model.replayable or model.user_supplied):
            return False
        if self.run.has_user_code:
            return sum(map(Tensor.numel, self.network.state())) <= _MAX_RECORDED_USER_WEIGHTS
        return True

    def _record_pass(self, indices: Tensor) -> RecordedPass | None:
        """Return a recording of a pass, if it is also right for other examples."""
        batch, other_batch = self.fetch(0, indices), self.fetch(0, indices // 2)
        max_bytes = _MAX_RECORDED_USER_BYTES if self.run.has_user_code else math.inf
        try:
            recorded = RecordedPass(super().backpropagate, self.network.state(), batch, max_bytes)
            return recorded if recorded.matches(super().backpropagate, other_batch) else None
        except Exception:
            if not self.run.has_user_code:
                raise
            return None  # such as for sparse tensors, which a recording cannot hold

    def _check_recording(self, step: int, indices: Tensor) -> None:
        """Compare a replay with the user's code again, in case that has state that we missed."""
        batch = self.fetch(step, indices)
        if not self.recorded_pass or not self.recorded_pass.fits(batch[0]):
            return
        with self._user_errors_as_conflicts():
            if not self.recorded_pass.matches(super().backpropagate, batch):
                raise KernelConflict(f"{self._network_name} changes its calls from step to step")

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
