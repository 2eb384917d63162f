"""A traced activation's kernels on a GPU: one launch forward, and one for all its gradients."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fts_bench.core.program import Program
from fts_bench.engines.fused.activation import BoundActivation
from fts_bench.engines.fused.operation import Gradients
from fts_bench.kernels.cuda.activation import dispatcher, rows_of

_BLOCK, _MOST_UNITS = 1024, 128  # values, and those of them that lie in one row


@triton.jit
def _apply(
    source: tl.tensor,
    incoming: tl.tensor,  # None for the values
    target: tl.tensor,
    sums: tl.tensor,  # [learner, block of rows, unit]
    ts: tl.tensor,
    pitch: int,
    kind: int,
    count: int,
    width: int,
    ACTIVATE: tl.constexpr,
    LEARNERS: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    block = tl.program_id(0).to(tl.int64)
    rows, units = block * ROWS + tl.arange(0, ROWS), tl.program_id(1) * UNITS + tl.arange(0, UNITS)
    at = rows[:, None] * width + units[None, :]
    real = (units[None, :] < width) & (at < count)
    results = ACTIVATE(kind, tl.load(source + at, real, 0.0), ts, pitch, units)
    if incoming is None:
        tl.store(target + at, results[0], real)
    else:
        gradient = tl.load(incoming + at, real, 0.0)
        tl.store(target + at, gradient * results[1], real)
        for learner in tl.static_range(LEARNERS):
            total = tl.sum(tl.where(real, gradient * results[2 + learner], 0.0), 0)
            first = (learner * tl.num_programs(0) + block) * width
            tl.store(sums + first + units, total, units < width)


@cache
def _function(program: Program) -> tuple[Any, int]:
    function, (kind,) = dispatcher([program], len(program.learned))
    return function, kind


class GpuActivation(BoundActivation):
    def forward(self, x: Tensor) -> Tensor:
        self.pitch = max(parameter.numel() for parameter in self.parameters)
        rows = [self.parameters[place].reshape(-1) for place in rows_of(self.program)]
        self.ts = torch.cat([row.expand(self.pitch) for row in rows]) if rows[1:] else rows[0]
        return self._launch(x, None)[0]

    def backward(self, x: Tensor, gradient: Tensor) -> Gradients:
        out, sums = self._launch(x, gradient)
        return out, *self.parameter_gradients(sums)

    def _launch(self, x: Tensor, gradient: Tensor | None) -> tuple[Tensor, Tensor]:
        width = _MOST_UNITS if self.axis is None else self.pitch
        units = min(triton.next_power_of_2(width), _MOST_UNITS)
        rows = _BLOCK // units
        grid = triton.cdiv(x.numel(), width * rows), triton.cdiv(width, units)
        learners = 0 if gradient is None else len(self.program.learned)
        out, (function, kind) = torch.empty_like(x), _function(self.program)
        sums = x.new_empty((learners, grid[0], width)) if learners else out
        sizes = self.pitch, kind, x.numel(), width
        _apply[grid](x, gradient, out, sums, self.ts, *sizes, function, learners, rows, units)
        return out, sums
