"""A stack's tensors, and the launches that make one step."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from fts_bench.core.program import Program
from fts_bench.engines.contract import Job
from fts_bench.kernels.cuda import dense_step as kernels
from fts_bench.kernels.cuda.activation import dispatcher, rows_of
from fts_bench.kernels.update_rules import COEFFICIENTS, only_adds, rule_of
from fts_bench.util import seeding

ROWS, UNITS = 64, 64


class Tiling(NamedTuple):
    """Fixed, not tuned at run time: it decides the order of sums, and so the numbers."""

    UNITS: int  # of one program
    CHUNK: int  # of the summed axis at a time
    num_warps: int
    num_stages: int


def tilings(tf32: bool, light: bool) -> tuple[Tiling, Tiling]:
    """Forward and backward. Narrow tiles let more blocks wait on memory at once."""
    if not tf32:  # without tensor cores, a longer chunk would spill registers
        return Tiling(64, 16, 8, 3), Tiling(64, 16, 8, 3)
    return Tiling(32, 32, 4, 4), Tiling(32, 64, 4, 3) if light else Tiling(64, 32, 8, 3)


@dataclass
class Layer:
    """Layer 0 is the input, and has only values. The logits have no slopes.

    What is trained has a first axis for itself and the optimizer's moments.
    """

    width: int
    pitch: int
    values: Tensor
    weights: Any = None
    biases: Any = None
    ts: Any = None
    gradient: Any = None
    slopes: Any = None
    t_slopes: Any = None
    t_gradients: Any = None


class Stack:
    def __init__(self, job: Job) -> None:
        runs, backend, data, recipe = (
            job.runs,
            job.backend,
            job.first_run.data,
            job.first_run.recipe,
        )
        self.device, self.count = torch.device(backend.device), len(runs)
        self.runs, self.init = runs, recipe.init
        self.programs = [run.program for run in runs if run.program]
        self.seeds = sorted({run.seed for run in runs})
        self.batch_size = job.first_run.batch_size
        self.evaluation_batch_size = backend.engine.evaluation_batch_size
        self.height = ROWS * cdiv(max(self.batch_size, self.evaluation_batch_size), ROWS)
        self.cutoff = seeding.dropout_cutoff(recipe.dropout)
        self.keep_scale = 1 / (1 - recipe.dropout)
        self.tf32 = backend.precision == "tf32"
        precision = "tf32" if self.tf32 else "ieee"
        self.rule = rule_of(recipe)
        self.update = (
            None if only_adds(recipe) else kernels.RULES[self.rule.name],
            self.rule.moments,
        )
        self.learners = max(len(program.learned) for program in self.programs)
        self.parameter_rows = max(len(program.learning) for program in self.programs)
        # Anything more would spill the registers of four warps.
        light = self.batch_size <= ROWS and not self.rule.moments and self.learners < 2
        self.forward_tiling, self.backward_tiling = (
            {"PRECISION": precision, "ROWS": ROWS, **tiling._asdict()}
            for tiling in tilings(self.tf32, light)
        )
        self.activate, self._kinds = dispatcher(self.programs, self.learners)

        self.kinds = self._ints(self._kinds)
        self.keys = self._ints([seeding.dropout_key(run.seed) for run in runs])
        self.own, self.shared = self._ints(range(self.count)), self._ints([0] * self.count)
        self.by_seed = self._ints([self.seeds.index(run.seed) for run in runs])
        self.rates = self._zeros(self.count)
        self.manners = self._ints([_manners(program, self.learners) for program in self.programs])

        longest = max(len(split or ()) for split in (data.train, data.test, data.validation))
        self.clock = self._zeros(3, dtype=torch.int32)
        self.orders = self._zeros(len(self.seeds), longest, dtype=torch.int32)
        self.batch_labels = self._zeros(len(self.seeds), self.height, dtype=torch.int32)
        batches = max(
            cdiv(len(data.train), self.batch_size), cdiv(longest, self.evaluation_batch_size)
        )
        self.scores = self._zeros(batches, self.count, 2)
        self.schedule = self._zeros(batches, COEFFICIENTS)
        self.layers = self._layers(job.first_run.dense_widths)

    def clear(self) -> None:
        """Give each run its activation and rate, and no weights. Graphs keep their addresses."""
        self.kinds.copy_(self._ints(self._kinds))
        self.rates.copy_(self._floats([run.recipe.lr for run in self.runs]))
        starts = []
        for program, run in zip(self.programs, self.runs, strict=True):
            own = [program.starts(run.activation)[place] for place in rows_of(program)]
            starts.append(own + [0] * (self.parameter_rows - len(own)))
        for layer in self.layers[1:]:
            for tensor in (layer.weights, layer.biases, layer.ts):
                tensor.zero_()
            layer.ts[0] = self._floats(starts)[:, :, None]

    def start(self) -> None:
        self.clear()
        for index, (below, layer) in enumerate(pairwise(self.layers)):
            shape = layer.width, below.width
            for place, seed in enumerate(self.seeds):
                start = seeding.initial_weights(seed, index, shape, self.init)
                where = self.by_seed == place, slice(below.width), slice(layer.width)
                layer.weights[0][where] = torch.from_numpy(start).to(self.device).T
        for place, (program, run) in enumerate(zip(self.programs, self.runs, strict=True)):
            for index, layer in enumerate(self.layers[1:-1] if program.by_layer else ()):
                starts = program.layer_starts(run.activation, index, layer.width)[rows_of(program)]
                layer.ts[0, place, : len(starts), : layer.width] = self._floats(starts)

    def trained(self, run: int) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Views of each layer's weights, biases and activation's parameters, with their moments."""
        return [
            (
                layer.weights[:, run, : below.width, : layer.width],
                layer.biases[:, run, : layer.width],
                layer.ts[:, run, :, : layer.width],
            )
            for below, layer in pairwise(self.layers)
        ]

    def _ints(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def _floats(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def _zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def _layers(self, widths: tuple[int, ...]) -> list[Layer]:
        layers = []
        for index, width in enumerate(widths):
            pitch = 32 * cdiv(width, 32) if width > 16 else 16  # whole 128-byte lines
            copies = self.count if index else len(self.seeds)
            layers.append(Layer(width, pitch, self._zeros(copies, self.height, pitch)))
        copied = 1 + self.rule.moments, self.count
        for below, layer in pairwise(layers):
            layer.weights = self._zeros(*copied, below.pitch, layer.pitch)
            layer.biases = self._zeros(*copied, layer.pitch)
            layer.ts = self._zeros(*copied, self.parameter_rows, layer.pitch)
            layer.gradient = torch.zeros_like(layer.values)
        for layer in layers[1:-1]:
            layer.slopes = torch.zeros_like(layer.values)
            if self.learners:
                planes = self.count, self.learners
                layer.t_slopes = self._zeros(*planes, self.height, layer.pitch)
                layer.t_gradients = self._zeros(*planes, self.height // ROWS, layer.pitch)
        return layers

    # fmt: off
    def step(self, inputs: Tensor, labels: Tensor, training: bool) -> None:
        """Score the batch that the clock points to, train on it if asked, and move the clock."""
        size = self.batch_size if training else self.evaluation_batch_size
        tiles, first, last = cdiv(size, ROWS), self.layers[0], self.layers[-1]
        sources, orders = (self.by_seed, len(self.seeds)) if training else (self.shared, 1)
        kernels.gather[cdiv(first.pitch, UNITS), tiles, orders](
            inputs, labels, self.orders, first.values, self.batch_labels, self.clock, size,
            self.orders.shape[1], self.height, first.width, first.pitch, ROWS, UNITS,
        )
        for index, (below, layer) in enumerate(pairwise(self.layers)):
            slopes = (layer.slopes, layer.t_slopes) if training else (None, None)
            kernels.forward[cdiv(layer.pitch, self.forward_tiling["UNITS"]), tiles, self.count](
                below.values, self.own if index else sources, layer.weights, layer.biases,
                layer.values, *slopes, self.kinds, layer.ts, self.keys, self.clock, size,
                self.height, below.pitch, layer.width, layer.pitch, index, self.cutoff,
                self.keep_scale, None if layer is last else self.activate, self.parameter_rows,
                self.learners, **self.forward_tiling,
            )
        across = next_power_of_2(last.pitch)
        kernels.score[(self.count,)](
            last.values, sources, self.batch_labels, last.gradient if training else None,
            last.biases, self.rates, self.schedule, self.scores, self.clock, size, tiles * ROWS,
            self.height, last.width, last.pitch, *self.update, min(ROWS, cdiv(2048, across)),
            across,
        )
        if training:
            self._backward(tiles)
        self.clock[:1] += 1

    def _backward(self, tiles: int) -> None:
        timing = self.rates, self.schedule, self.clock
        for index, (below, layer) in reversed(list(enumerate(pairwise(self.layers)))):
            kernels.backward[cdiv(below.pitch, self.backward_tiling["UNITS"]), self.count](
                below.values, self.own if index else self.by_seed, layer.weights, layer.gradient,
                below.slopes, below.t_slopes, below.gradient, below.biases, below.t_gradients,
                *timing, (tiles - 1) * ROWS, self.height, below.pitch, layer.pitch, tiles > 1,
                self.learners, *self.update, **self.backward_tiling,
            )
            if below.t_slopes is not None:
                kernels.train_t[self.count, self.learners](
                    below.ts, below.t_gradients, self.manners, *timing, tiles, self.height // ROWS,
                    below.pitch, self.parameter_rows, *self.update, 256,
                )
    # fmt: on


def _manners(program: Program, learners: int) -> list[int]:
    codes = {"layer": kernels.BY_LAYER.value, "unit": kernels.BY_UNIT.value}
    own = [codes[program.learning[place]] for place in program.learned]
    return own + [kernels.FIXED.value] * (learners - len(own))
