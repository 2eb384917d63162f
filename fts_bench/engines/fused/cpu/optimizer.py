"""Clipping and the update on a CPU: one pass over the gradients for their norm, and one for all."""

import math
from array import array
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from fts_bench.core.run import RunSpec
from fts_bench.kernels.cpu.dense.products import scratch
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LANES,
    LINE,
    call,
    fma,
    load,
    load_float,
    load_part,
    load_word,
    prefetch,
    store,
    store_part,
    total,
    zeros,
)
from fts_bench.kernels.cpu.weight_update import compiled_update
from fts_bench.kernels.update_rules import coefficients, rule_of

# Bytes for a parameter: its weights, gradient, moments, size, coefficients and whether it decays.
_ENTRY = 48
_PIECE = 1024  # values
_TABLE = 64  # steps whose coefficients are computed at once


@native
def _norm(table: int, parameters: int, room: int) -> float:
    squares = 0.0
    for entry in range(table, table + parameters * _ENTRY, _ENTRY):
        gradient, size = load_word(entry + 8), load_word(entry + 24)
        for first in range(0, size, _PIECE):
            sums = zeros()
            for place in range(first, min(first + _PIECE, size), LANES):
                prefetch(gradient + 4 * place + AHEAD)
                values = load_part(gradient + 4 * place, size - place)
                sums = fma(values, values, sums)
            store(room, total(sums))
            squares += load_float(room)
    return math.sqrt(squares)


@native
def _descend(table: int, parameters: int, update: int, kept: int, share: float, room: int) -> None:
    """`update` takes whole lines, with `kept` moments each. Gradients count by `share`."""
    spare = room + 4 * _PIECE
    for entry in range(table, table + parameters * _ENTRY, _ENTRY):
        weights, gradient, moments = load_word(entry), load_word(entry + 8), load_word(entry + 16)
        size, numbers, decays = load_word(entry + 24), load_word(entry + 32), load_word(entry + 40)
        whole = size - size % LANES
        for first in range(0, whole, _PIECE):
            lines, at = min(_PIECE, whole - first) // LANES, 4 * first
            for line in range(0, lines * LINE, LINE):
                store(room + line, load(gradient + at + line) * share)
            call(update, (weights + at, room, moments + kept * at, lines, numbers, decays))
        if size > whole:
            at, lanes = 4 * whole, size - whole
            store(spare, load_part(weights + at, lanes))
            store(room, load_part(gradient + at, lanes) * share)
            call(update, (spare, room, moments + kept * at, 1, numbers, decays))
            store_part(weights + at, load(spare), lanes)


@dataclass
class _State:
    strides: tuple[int, ...]  # in whose order the moments lie
    moments: Tensor
    decays: bool
    steps: int = 0  # as in torch.optim, only those in which it had a gradient


class Optimizer:
    def __init__(self, run: RunSpec, parameters: list[Tensor], decayed: list[Tensor]) -> None:
        self.parameters, self.decayed = parameters, set(map(id, decayed))
        self.clip, self.rule = run.recipe.clip, rule_of(run.recipe)
        self.update = compiled_update(self.rule).address
        steady = replace(run.recipe, lr_schedule="constant", warmup=0, final_lr=0)
        run = replace(run, recipe=steady)
        self._coefficients = lru_cache(16)(lambda n: coefficients(run, n * _TABLE, _TABLE).tolist())
        self.states: dict[int, _State] = {}

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self, rate: float) -> None:
        words: list[int] = []
        numbers: dict[int, array] = {}  # by the count of steps
        moved, copies = [], []
        for parameter in self.parameters:
            if (gradient := parameter.grad) is None:
                continue
            state, weights = self.states.get(id(parameter)) or self._new_state(parameter), parameter
            if state.steps not in numbers:
                unbiasing, *rest = self._coefficients(state.steps // _TABLE)[state.steps % _TABLE]
                numbers[state.steps] = array("f", [rate * unbiasing, *rest])
            if gradient.is_sparse or not gradient.stride() == weights.stride() == state.strides:
                weights, gradient = _laid_out(parameter, state), _laid_out(gradient, state)
                copies.append((parameter, weights, gradient))
            moved.append(parameter)
            words += weights.data_ptr(), gradient.data_ptr(), state.moments.data_ptr()
            words += weights.numel(), numbers[state.steps].buffer_info()[0], state.decays
            state.steps += 1
        table = array("q", words)
        given, share = (table.buffer_info()[0], len(moved)), 1.0
        if self.clip:
            share = min(self.clip / (_norm(*given, scratch()) + 1e-6), share)  # a NaN goes on
        _descend(*given, self.update, self.rule.moments, share, scratch())
        for parameter, weights, _ in copies:
            parameter.detach().copy_(weights)
        torch.autograd.graph.increment_version(moved)

    def _new_state(self, parameter: Tensor) -> _State:
        moments = parameter.new_zeros(self.rule.moments * -(-parameter.numel() // LANES) * LANES)
        state = _State(torch.empty_like(parameter).stride(), moments, id(parameter) in self.decayed)
        return self.states.setdefault(id(parameter), state)


def _laid_out(tensor: Tensor, state: _State) -> Tensor:
    copy = state.moments.new_empty_strided(tensor.shape, state.strides)
    return copy.copy_(tensor.detach().to_dense())
