"""The fused engine's optimizer on a CPU, which clips and updates all parameters in one call.

Each step lists the parameters' addresses in a table, and passes that to the kernels in
`kernels/cpu/dense/optimizer.py`. The arithmetic is that of `kernels/update_rules.py`.
"""

import math
from array import array
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from fts_bench.core.run import RunSpec
from fts_bench.kernels.cpu.dense.optimizer import gradient_norm, table_row, update_parameters
from fts_bench.kernels.cpu.dense.products import scratch
from fts_bench.kernels.cpu.simd import LANES
from fts_bench.kernels.cpu.weight_update import compiled_update
from fts_bench.kernels.update_rules import coefficients, rule_of

_STEPS_PER_BLOCK = 64  # the update rule's coefficients are computed for this many steps at a time


@dataclass
class _ParameterState:
    moments: Tensor  # the optimizer's running averages, such as Adam's m and v
    strides: tuple[int, ...]  # the layout of the parameter that `moments` corresponds to
    decays: bool
    steps: int = 0  # as in torch.optim, this counts only the steps in which it had a gradient


class FusedOptimizer:
    """Replaces `clip_grad_norm_` and a `torch.optim` optimizer, for fp32 parameters."""

    def __init__(self, run: RunSpec, parameters: list[Tensor], decayed: list[Tensor]) -> None:
        self.parameters = parameters
        self.decayed_ids = {id(parameter) for parameter in decayed}
        self.clip = run.recipe.clip
        self.rule = rule_of(run.recipe)
        self.rule_address = compiled_update(self.rule).address
        self.states: dict[int, _ParameterState] = {}  # by the parameter's id

        # `step` is given the scheduled learning rate, so the coefficients must not include it.
        constant_recipe = replace(run.recipe, lr_schedule="constant", warmup=0, final_lr=0)
        constant_run = replace(run, recipe=constant_recipe)

        @lru_cache(16)
        def coefficient_block(block: int) -> list[list[float]]:
            return coefficients(constant_run, block * _STEPS_PER_BLOCK, _STEPS_PER_BLOCK).tolist()

        self._coefficient_block = coefficient_block

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self, learning_rate: float) -> None:
        """Clip the gradients, and update every parameter that has one."""
        rows: list[int] = []
        updated = []
        # The table holds only addresses, so these two keep what it points to alive.
        coefficients_by_step: dict[int, array] = {}
        copies = []
        for parameter in self.parameters:
            weights, gradient = parameter, parameter.grad
            if gradient is None:
                continue
            state = self.states.get(id(parameter)) or self._add_state(parameter)
            if state.steps not in coefficients_by_step:
                coefficients_by_step[state.steps] = self._coefficients(state.steps, learning_rate)
            # The kernel walks through weights, gradient and moments together, in memory order.
            if gradient.is_sparse or not gradient.stride() == weights.stride() == state.strides:
                weights = _dense_copy(weights, state.strides)
                gradient = _dense_copy(gradient, state.strides)
                copies.append((parameter, weights, gradient))
            rows += table_row(
                weights.data_ptr(),
                gradient.data_ptr(),
                state.moments.data_ptr(),
                weights.numel(),
                _address(coefficients_by_step[state.steps]),
                state.decays,
            )
            updated.append(parameter)
            state.steps += 1

        self._clip_and_update(array("q", rows), len(updated))
        for parameter, weights, _ in copies:
            parameter.detach().copy_(weights)
        torch.autograd.graph.increment_version(updated)  # autograd did not see the kernel write

    def _clip_and_update(self, table: array, rows: int) -> None:
        scale = 1.0
        if self.clip:
            norm = gradient_norm(_address(table), rows, scratch())
            # In this order, `min` passes a NaN on, as `clip_grad_norm_` does.
            scale = min(self.clip / (norm + 1e-6), 1.0)
        moments = self.rule.moments
        update_parameters(_address(table), rows, self.rule_address, moments, scale, scratch())

    def _coefficients(self, step: int, learning_rate: float) -> array:
        """Return the rule's coefficients, as fp32, for a parameter that has taken `step` steps."""
        block, step_in_block = divmod(step, _STEPS_PER_BLOCK)
        lr_factor, *others = self._coefficient_block(block)[step_in_block]
        return array("f", [learning_rate * lr_factor, *others])

    def _add_state(self, parameter: Tensor) -> _ParameterState:
        padded_size = math.ceil(parameter.numel() / LANES) * LANES  # whole SIMD vectors
        state = _ParameterState(
            moments=parameter.new_zeros(self.rule.moments * padded_size),
            strides=torch.empty_like(parameter).stride(),  # its own, but without gaps or overlaps
            decays=id(parameter) in self.decayed_ids,
        )
        self.states[id(parameter)] = state
        return state


def _dense_copy(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    copy = torch.empty_strided(tensor.shape, strides, dtype=torch.float32, device="cpu")
    return copy.copy_(tensor.detach().to_dense())


def _address(values: array) -> int:
    return values.buffer_info()[0]
