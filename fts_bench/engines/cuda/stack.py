"""The GPU tensors of a stack: several runs of one dense network, trained as one batched model.

The runs may differ in activation, seed and learning rate. Each activation comes as a `Program`, its
traced source. Every tensor is allocated once and then changed only in place, because recorded CUDA
graphs keep its address. `kernels/cuda/dense/layout.py` describes the layout.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv

from fts_bench.core.program import Program
from fts_bench.engines.contract import Job
from fts_bench.kernels.cuda.dense.activation_parameters import FIXED, PER_LAYER, PER_UNIT
from fts_bench.kernels.cuda.dense.update import RULES
from fts_bench.kernels.cuda.dispatcher import make_dispatcher, parameter_order
from fts_bench.kernels.update_rules import COEFFICIENTS, only_adds, rule_of
from fts_bench.util import seeding

BLOCK_ROWS = 64  # how many examples of a batch a kernel takes at a time


@dataclass
class StackLayer:
    """One layer's tensors for all runs. Layer 0 is the input batch, and has only `values`."""

    width: int
    pitch: int  # the width with its padding
    values: Tensor  # [run, row, unit], after the activation; [seed, row, unit] in layer 0
    gradient: Any = None  # [run, row, unit], before the activation

    # Along the axis `state` come the trained values, and then each of the optimizer's moments.
    weights: Any = None  # [state, run, input, unit]
    biases: Any = None  # [state, run, unit]
    parameters: Any = None  # the activation's: [state, run, parameter, unit]

    # Only hidden layers have slopes, which are the activation's derivatives.
    slopes: Any = None  # [run, row, unit]
    parameter_slopes: Any = None  # [run, learned parameter, row, unit]
    parameter_gradients: Any = None  # [run, learned parameter, block of rows, unit]


class TrainedTensors(NamedTuple):
    """What one run trains in one layer, without padding. `state` is as in `StackLayer`."""

    weights: Tensor  # [state, input, unit]
    biases: Tensor  # [state, unit]
    parameters: Tensor  # [state, parameter, unit]


class Stack:
    """The settings and tensors of a job's runs. Call `initialise` before training them."""

    def __init__(self, job: Job) -> None:
        recipe = job.first_run.recipe
        self.runs = job.runs
        self.run_count = len(job.runs)
        self.seeds = sorted({run.seed for run in job.runs})
        self.device = torch.device(job.backend.device)
        self.tf32 = job.backend.precision == "tf32"
        self.init = recipe.init

        self.batch_size = job.first_run.batch_size
        self.evaluation_batch_size = job.backend.engine.evaluation_batch_size
        largest_batch = max(self.batch_size, self.evaluation_batch_size)
        self.max_rows = BLOCK_ROWS * cdiv(largest_batch, BLOCK_ROWS)

        self.dropout_cutoff = seeding.dropout_cutoff(recipe.dropout)
        self.dropout_scale = 1 / (1 - recipe.dropout)
        self.dropout_keys = self._ints([seeding.dropout_key(run.seed) for run in job.runs])

        self.rule = rule_of(recipe)
        self.compiled_rule = None if only_adds(recipe) else RULES[self.rule.name]
        self.learning_rates = self._zeros(self.run_count)

        # Every run gets room for as many activation parameters as any run has.
        self.programs = [run.program for run in job.runs if run.program]
        self.parameter_count = max(len(program.learning) for program in self.programs)
        self.learned_count = max(len(program.learned) for program in self.programs)
        self.activate, self._activation_ids = make_dispatcher(self.programs, self.learned_count)
        self.activation_ids = self._ints(self._activation_ids)
        self.learning_modes = self._ints([self._modes_of(program) for program in self.programs])

        # Which matrix of a layer's input each run reads. Runs with the same seed share a training
        # batch, and all runs share an evaluation batch. From there on each run has its own values.
        self.training_sources = self._ints([self.seeds.index(run.seed) for run in job.runs])
        self.evaluation_sources = self._ints([0] * self.run_count)
        self.hidden_sources = self._ints(range(self.run_count))

        self._allocate_batches(job)
        self.layers = self._allocate_layers(job.first_run.dense_widths)

    def _allocate_batches(self, job: Job) -> None:
        """Allocate what describes the batches, with room for one pass over any split."""
        data = job.first_run.data
        most_examples = max(len(split or ()) for split in (data.train, data.test, data.validation))
        most_batches = max(
            cdiv(len(data.train), self.batch_size), cdiv(most_examples, self.evaluation_batch_size)
        )
        self.clock = self._zeros(3, dtype=torch.int32)  # batch index, first step, example count
        self.orders = self._zeros(len(self.seeds), most_examples, dtype=torch.int32)
        self.batch_labels = self._zeros(len(self.seeds), self.max_rows, dtype=torch.int32)
        self.scores = self._zeros(most_batches, self.run_count, 2)  # summed loss, number correct
        self.schedule = self._zeros(most_batches, COEFFICIENTS)  # the optimizer's, for each step

    def _allocate_layers(self, widths: tuple[int, ...]) -> list[StackLayer]:
        layers = []
        for index, width in enumerate(widths):
            pitch = 32 * cdiv(width, 32) if width > 16 else 16  # 32 floats fill a cache line
            matrices = len(self.seeds) if index == 0 else self.run_count
            layers.append(StackLayer(width, pitch, self._zeros(matrices, self.max_rows, pitch)))

        states = 1 + self.rule.moments
        runs = self.run_count
        for previous, layer in pairwise(layers):
            layer.weights = self._zeros(states, runs, previous.pitch, layer.pitch)
            layer.biases = self._zeros(states, runs, layer.pitch)
            layer.parameters = self._zeros(states, runs, self.parameter_count, layer.pitch)
            layer.gradient = torch.zeros_like(layer.values)

        learned = self.learned_count
        row_blocks = self.max_rows // BLOCK_ROWS
        for layer in layers[1:-1]:
            layer.slopes = torch.zeros_like(layer.values)
            if learned:
                layer.parameter_slopes = self._zeros(runs, learned, self.max_rows, layer.pitch)
                layer.parameter_gradients = self._zeros(runs, learned, row_blocks, layer.pitch)
        return layers

    def _modes_of(self, program: Program) -> list[int]:
        """Return how each of a program's learned parameters is shared, padded with FIXED."""
        codes = {"layer": PER_LAYER.value, "unit": PER_UNIT.value}
        modes = [codes[program.learning[index]] for index in program.learned]
        return modes + [FIXED.value] * (self.learned_count - len(modes))

    def reset(self) -> None:
        """Zero all weights and moments, and restore each run's activation and learning rate."""
        self.activation_ids.copy_(self._ints(self._activation_ids))
        self.learning_rates.copy_(self._floats([run.recipe.lr for run in self.runs]))

        initial_parameters = []  # [run, parameter]
        for program, run in zip(self.programs, self.runs, strict=True):
            values = [
                program.initial_values_for(run.activation)[index]
                for index in parameter_order(program)
            ]
            initial_parameters.append(values + [0] * (self.parameter_count - len(values)))
        for layer in self.layers[1:]:
            for tensor in (layer.weights, layer.biases, layer.parameters):
                tensor.zero_()
            layer.parameters[0] = self._floats(initial_parameters)[:, :, None]

    def initialise(self) -> None:
        """Put every run in its state before the first step, with the weights of its seed."""
        self.reset()
        for layer_index, (previous, layer) in enumerate(pairwise(self.layers)):
            shape = layer.width, previous.width
            for seed_index, seed in enumerate(self.seeds):
                initial = seeding.initial_weights(seed, layer_index, shape, self.init)
                weights = torch.from_numpy(initial).to(self.device).T
                has_seed = self.training_sources == seed_index
                layer.weights[0][has_seed, : previous.width, : layer.width] = weights

        # A user-supplied activation may start from other values in each layer and unit.
        for run_index, (program, run) in enumerate(zip(self.programs, self.runs, strict=True)):
            if not program.initial_values_by_layer:
                continue
            for layer_index, layer in enumerate(self.layers[1:-1]):
                initial = program.initial_array(run.activation, layer_index, layer.width)
                values = self._floats(initial[parameter_order(program)])
                layer.parameters[0, run_index, : len(values), : layer.width] = values

    def trained_tensors(self, run: int) -> list[TrainedTensors]:
        """Return views of what one run trains, for each layer after the input."""
        return [
            TrainedTensors(
                layer.weights[:, run, : previous.width, : layer.width],
                layer.biases[:, run, : layer.width],
                layer.parameters[:, run, :, : layer.width],
            )
            for previous, layer in pairwise(self.layers)
        ]

    def _ints(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def _floats(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def _zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)
