"""One run, on one core or a few."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from fts_bench.core.dataset import Split
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, Scores
from fts_bench.kernels.cpu.simd import LANES
from fts_bench.kernels.cpu.sparse.activation import compiled_activation
from fts_bench.kernels.cpu.sparse.step import advance
from fts_bench.kernels.cpu.sparse.workspace import Workspace
from fts_bench.kernels.cpu.weight_update import compiled_update
from fts_bench.kernels.update_rules import coefficients, only_adds, rule_of
from fts_bench.util import seeding


class CpuEngine:
    def __init__(self, run: RunSpec, backend: Backend) -> None:
        assert run.program
        self.run, self.data, self.program = run, run.data, run.program
        recipe, widths = run.recipe, run.dense_widths
        self.batch_size = run.batch_size
        rows = max(self.batch_size, backend.engine.evaluation_batch_size)
        self.space = Workspace(widths, rows, run.program, rule_of(recipe).moments, backend.cores)
        self.layers = range(1, len(widths))
        for layer in self.layers:
            shape = widths[layer], widths[layer - 1]
            weights = seeding.initial_weights(run.seed, layer - 1, shape, recipe.init)
            self.space.set_weights(layer, weights)
        for layer in self.layers[:-1]:
            starts = run.program.layer_starts(run.activation, layer - 1, widths[layer])
            # The padding repeats the last unit, since a value for the whole layer fills a line.
            padded = self.space.parameters(layer)
            padded[:] = np.pad(starts, [(0, 0), (0, padded.shape[1] - widths[layer])], "edge")
        self.activation = compiled_activation(run.program)
        settings = self.space.settings
        settings["activation"] = self.activation.address
        settings["update"] = 0 if only_adds(recipe) else compiled_update(rule_of(recipe)).address
        settings["key"] = seeding.dropout_key(run.seed)
        settings["cutoff"] = seeding.dropout_cutoff(recipe.dropout)
        settings["keep_scale"] = 1 / (1 - recipe.dropout)
        settings["batch_size"] = self.batch_size
        settings["regresses"] = run.task.name == "regress"
        settings["floor"] = 0 if run.program.learned else self._flat_value()
        self._pass(
            run.data.train, np.empty(0, np.int32), self.batch_size, True
        )  # compiles, untimed

    def _flat_value(self) -> float:
        """The value on negative inputs if it is constant there, as for FTS. Otherwise 0."""
        values, slopes = (
            -np.geomspace(0.01, 10, LANES, dtype=np.float32),
            np.empty(LANES, np.float32),
        )
        ts = self.space.layers["ts"][1], self.space.layers["pitch"][1]
        self.activation.ctypes(values.ctypes.data, slopes.ctypes.data, 0, 0, 1, *ts)
        return float(values[0]) if np.ptp(values) == 0 and abs(values[0]) <= 2 else 0.0

    def _pass(
        self, split: Split, order: np.ndarray, size: int, training: bool, first_step: int = 0
    ) -> np.ndarray:
        scores = np.empty((-(-len(order) // size), 2))
        raw, pixels = split.inputs.view(np.uint8), split.inputs.dtype == np.uint8
        table = coefficients(self.run, first_step, len(scores) * training)
        table[:, 0] *= self.run.recipe.lr
        labels = split.labels.view(np.int32)
        work: tuple[Any, ...] = raw, pixels, labels, order, training, first_step
        work += table.astype(np.float32), scores
        own, *others = self.space.settings[:, None]
        with ThreadPoolExecutor(1 + len(others)) as team:
            helpers = [team.submit(advance, self.space.layers, row, *work) for row in others]
            advance(self.space.layers, own, *work)
        for helper in helpers:
            helper.result()  # one that missed a pass would be out of step in the next
        return scores

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        scores = self._pass(
            self.data.train, orders[self.run.seed], self.batch_size, True, first_step
        )
        return Scores(scores[None, :, 0], scores[None, :, 1])

    @contextmanager
    def _evaluating(self) -> Iterator[int]:
        """Yields the examples in a batch."""
        # Without dropout FTS has no zeros to skip, but FTS - T has. The next bias makes up for T.
        floor = self.space.settings["floor"][0]
        biases = {layer: self.space.bias(layer).copy() for layer in self.layers[1:] if floor}
        for layer, bias in biases.items():
            self.space.bias(layer)[:] = bias + floor * self.space.weights(layer).sum(axis=1)
        yield int(self.space.settings["mask_rows"][0])
        for layer, bias in biases.items():
            self.space.bias(layer)[:] = bias

    def evaluate(self, split: Split) -> Scores:
        with self._evaluating() as size:
            scores = self._pass(split, np.arange(len(split), dtype=np.int32), size, False)
        return Scores(scores[None, :, 0], scores[None, :, 1])

    def evaluate_each(self, split: Split) -> Scores:
        def outputs(start: int) -> np.ndarray:
            rows = np.arange(start, min(start + size, len(split)), dtype=np.int32)
            self._pass(split, rows, size, False)
            last = self.space.arrays["values", self.layers[-1]]
            return last[None, : len(rows), : self.run.task.outputs]

        with self._evaluating() as size:
            batches = map(outputs, range(0, len(split), size))
            return Scores.of_outputs(self.run.task, batches, split.labels)

    def weights(self, index: int) -> list[np.ndarray]:
        parts = (self.space.weights, self.space.bias)
        return [part(layer).copy() for layer in self.layers for part in parts]

    def learned(self, index: int) -> list[list[float]]:
        widths = self.run.dense_widths
        return [
            self.program.learned_values(self.space.parameters(layer)[:, : widths[layer]])
            for layer in self.layers[:-1]
            if self.program.learned
        ]
