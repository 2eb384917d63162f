"""Launches an activation's Triton kernel: once forward, and once for all of its gradients.

The activation comes as a `Program`, its traced source, which is compiled into the kernel.
"""

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from fts_bench.core.program import Program
from fts_bench.engines.fused.activation import BoundActivation
from fts_bench.engines.fused.operation import Gradients
from fts_bench.kernels.cuda.dispatcher import make_dispatcher, parameter_order
from fts_bench.kernels.cuda.elementwise import apply_activation

_ELEMENTS_PER_BLOCK = 1024
_MAX_BLOCK_UNITS = 128


class GpuActivation(BoundActivation):
    """One layer's activation and its parameters, on a GPU."""

    def forward(self, x: Tensor) -> Tensor:
        """Return the activation of `x`, which is contiguous and has its units on the last axis."""
        self._pack_parameters()
        values, _ = self._launch(x, output_gradient=None)
        return values

    def backward(self, x: Tensor, gradient: Tensor) -> Gradients:
        """Return the gradients of `x` and of each parameter. `forward` must have run first."""
        input_gradient, partial_sums = self._launch(x, gradient)
        return input_gradient, *self.parameter_gradients(partial_sums)

    def _pack_parameters(self) -> None:
        """Join the parameters into one tensor, which the kernel reads as [parameter, pitch]."""
        self.pitch = max(parameter.numel() for parameter in self.parameters)
        rows = [self.parameters[index].reshape(-1) for index in parameter_order(self.program)]
        if len(rows) == 1:
            self.packed_parameters = rows[0]
        else:
            self.packed_parameters = torch.cat([row.expand(self.pitch) for row in rows])

    def _launch(self, x: Tensor, output_gradient: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the kernel's result, and the partial sums of the parameters' gradients."""
        # The kernel reads x as [row, width]. Without per-unit parameters, any width will do.
        width = _MAX_BLOCK_UNITS if self.unit_axis is None else self.pitch
        block_units = min(triton.next_power_of_2(width), _MAX_BLOCK_UNITS)
        block_rows = _ELEMENTS_PER_BLOCK // block_units
        row_blocks = triton.cdiv(x.numel(), width * block_rows)
        unit_blocks = triton.cdiv(width, block_units)

        results = torch.empty_like(x)
        learned_count = 0 if output_gradient is None else len(self.program.learned)
        partial_sums = results  # a placeholder, which the kernel ignores if nothing is learned
        if learned_count:
            partial_sums = x.new_empty((learned_count, row_blocks, width))

        activate, activation_id = _dispatcher_for(self.program)
        apply_activation[row_blocks, unit_blocks](
            inputs=x,
            output_gradient=output_gradient,
            results=results,
            parameter_gradients=partial_sums,
            parameters=self.packed_parameters,
            pitch=self.pitch,
            activation_id=activation_id,
            element_count=x.numel(),
            width=width,
            ACTIVATE=activate,
            LEARNED_COUNT=learned_count,
            BLOCK_ROWS=block_rows,
            BLOCK_UNITS=block_units,
        )
        return results, partial_sums


@cache
def _dispatcher_for(program: Program) -> tuple[Any, int]:
    """Return a Triton function that computes the program, and the id that selects it there."""
    activate, (activation_id,) = make_dispatcher([program], len(program.learned))
    return activate, activation_id
