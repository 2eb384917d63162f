"""A traced activation's kernels on a CPU: one pass forward, and one for all its gradients."""

import ctypes
import textwrap
from functools import cache
from typing import Any

import torch
from numba import types
from torch import Tensor

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.engines.fused.activation import BoundActivation
from fts_bench.engines.fused.cpu.batch_norm import FusedBatchNorm, pending_batch_norm
from fts_bench.engines.fused.operation import Gradients, Operation
from fts_bench.kernels.cpu.compilation import compiled_function
from fts_bench.util.generated import generated_module

_ROW = 1024  # values that stand for a row where there are no units

# `count` values lie in rows of `width`, and `table` has the address of each parameter.
_SOURCE = """\
from fts_bench.kernels.cpu.simd import AHEAD, LANES, fma, inlined, load_float, load_part, load_word
from fts_bench.kernels.cpu.simd import prefetch, spread, store_part, zeros
from fts_bench.kernels.cpu.vector_math import {primitives}

@inlined
def line(x, table, unit, lanes):
    zero = zeros()
{body}
    return value, slope, {slopes}

def value(source, target, count, width, table):
    for row in range(0, count, width):
        end = min(width, count - row)
        for unit in range(0, end, LANES):
            at, lanes = 4 * (row + unit), end - unit
            prefetch(source + at + AHEAD)
            prefetch(target + at + AHEAD)
            found = line(load_part(source + at, lanes), table, unit, lanes)
            store_part(target + at, found[0], lanes)

def slopes(source, incoming, target, count, width, table, sums):
    for row in range(0, count, width):
        end = min(width, count - row)
        for unit in range(0, end, LANES):
            at, lanes = 4 * (row + unit), end - unit
            prefetch(source + at + AHEAD)
            prefetch(incoming + at + AHEAD)
            prefetch(target + at + AHEAD)
            found = line(load_part(source + at, lanes), table, unit, lanes)
            gradient = load_part(incoming + at, lanes)
            store_part(target + at, gradient * found[1], lanes)
{sums}
"""
_SUM = """\
place = sums + 4 * ({row} * width + unit)
store_part(place, fma(gradient, found[2 + {row}], load_part(place, lanes)), lanes)"""


@cache
def _kernels(program: Program) -> tuple[Any, Any]:
    loads = [
        f"{name} = load_part(load_word(table + {8 * place}) + 4 * unit, lanes)"
        if manner == "unit"
        else f"{name} = spread(load_float(load_word(table + {8 * place})))"
        for place, (name, manner) in enumerate(zip(program.names, program.learning, strict=True))
    ]
    sums = [_SUM.format(row=row) for row in range(len(program.learned))]
    module = generated_module(
        _SOURCE.format(
            primitives=", ".join(PRIMITIVES),
            body=textwrap.indent("\n".join([*loads, program.body]), " " * 4),
            slopes=", ".join(f"{program.names[place]}_slope" for place in program.learned),
            sums=textwrap.indent("\n".join(sums), " " * 12),
        )
    )
    return (
        compiled_function(module.value, types.none(*[types.int64] * 5)),
        compiled_function(module.slopes, types.none(*[types.int64] * 7)),
    )


class CpuActivation(BoundActivation):
    """Other kernels may call these two by their addresses, on any piece that starts a row."""

    min_values = 30_000

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._value, self._slopes = _kernels(self.program)
        self.value_address, self.slope_address = self._value.address, self._slopes.address
        self.width = _ROW if self.axis is None else max(p.numel() for p in self.parameters)

    @property
    def table(self) -> int:
        """For one call: by the next, the network may have given a parameter other memory."""
        addresses = [parameter.data_ptr() for parameter in self.parameters]
        self._addresses = (ctypes.c_int64 * len(addresses))(*addresses)
        return ctypes.addressof(self._addresses)

    def operation_on(self, x: Tensor) -> Operation:
        norm = pending_batch_norm(x)
        if norm and self.axis in (None, 1):
            return FusedBatchNorm(norm.terms, self)
        return super().operation_on(x)

    def new_sums(self) -> Tensor:
        return torch.zeros(len(self.program.learned), self.width, dtype=torch.float32)

    def forward(self, x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        self._value.ctypes(x.data_ptr(), out.data_ptr(), x.numel(), self.width, self.table)
        return out

    def backward(self, x: Tensor, gradient: Tensor) -> Gradients:
        out = torch.empty_like(x)
        sums = self.new_sums() if self.program.learned else out  # which nothing is added to
        places = x.data_ptr(), gradient.data_ptr(), out.data_ptr()
        self._slopes.ctypes(*places, x.numel(), self.width, self.table, sums.data_ptr())
        return out, *self.parameter_gradients(sums)
