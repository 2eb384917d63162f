"""The `cpu` engine: trains one run of a fully connected network, on one core or a few.

The arithmetic is the compiled step in `kernels/cpu/sparse`, which skips exact zeros. For each batch
it loads the examples, runs the forward pass, computes the loss, and updates each layer during the
backward pass. This file sets a run up for that step, and calls it. `contract.Engine` describes the
public methods.
"""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from fts_bench.core.dataset import Split
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, Scores
from fts_bench.kernels.cpu.sparse.activation import compiled_activation, flat_value
from fts_bench.kernels.cpu.sparse.step import run_batches
from fts_bench.kernels.cpu.sparse.workspace import Workspace
from fts_bench.kernels.cpu.weight_update import compiled_update
from fts_bench.kernels.update_rules import coefficients, only_adds, rule_of
from fts_bench.util import seeding


class CpuEngine:
    """Holds one run while it trains. With only one, every method's run `index` is 0."""

    def __init__(self, run: RunSpec, backend: Backend) -> None:
        assert run.program
        self.run = run
        self.program = run.program  # the activation and its derivatives, as traced source code
        self.layers = range(1, len(run.dense_widths))  # those with weights: layer 0 is the input
        self.hidden_layers = self.layers[:-1]
        self.workspace = Workspace(
            run.dense_widths,
            batch_size=max(run.batch_size, backend.engine.evaluation_batch_size),
            program=run.program,
            moments_per_weight=rule_of(run.recipe).moments,
            threads=backend.cores,
        )
        self._initialise_network()
        self._configure_step()
        # Run no batches, so that compiling happens now and isn't timed as training.
        self._run_batches(run.data.train, np.empty(0, np.int32), training=True)

    def _initialise_network(self) -> None:
        run, widths = self.run, self.run.dense_widths
        for layer in self.layers:
            shape = widths[layer], widths[layer - 1]
            weights = seeding.initial_weights(run.seed, layer - 1, shape, run.recipe.init)
            self.workspace.set_weights(layer, weights)
        for layer in self.hidden_layers:
            parameters = self.program.initial_array(run.activation, layer - 1, widths[layer])
            self.workspace.set_parameters(layer, parameters)

    def _configure_step(self) -> None:
        run, recipe, contexts = self.run, self.run.recipe, self.workspace.contexts
        contexts["batch_size"] = run.batch_size
        contexts["is_regression"] = run.task.name == "regress"
        contexts["activation"] = compiled_activation(self.program).address
        if not self.program.learned:  # otherwise the flat part could move during training
            contexts["flat_value"] = flat_value(self.program, self.workspace.parameters(1)[:, 0])
        contexts["dropout_key"] = seeding.dropout_key(run.seed)
        contexts["dropout_cutoff"] = seeding.dropout_cutoff(recipe.dropout)
        contexts["dropout_scale"] = 1 / (1 - recipe.dropout)
        if not only_adds(recipe):  # plain SGD is built into the step
            contexts["update"] = compiled_update(rule_of(recipe)).address

    def train(self, orders: Mapping[int, np.ndarray], first_step: int) -> Scores:
        """Take a step for each batch of the examples that `orders` lists for this run's seed."""
        order = orders[self.run.seed]
        return self._run_batches(self.run.data.train, order, training=True, first_step=first_step)

    def evaluate(self, split: Split) -> Scores:
        """Return the scores of each batch, without dropout."""
        with self._compensating_for_flat_value():
            return self._run_batches(split, np.arange(len(split), dtype=np.int32), training=False)

    def evaluate_each(self, split: Split) -> Scores:
        """Return the scores of each example, without dropout."""
        with self._compensating_for_flat_value():
            return Scores.of_outputs(self.run.task, self._outputs_by_batch(split), split.labels)

    def weights(self, index: int) -> list[np.ndarray]:
        """Return copies of the weights, as [outputs, inputs], and the bias of each layer."""
        arrays = []
        for layer in self.layers:
            arrays.append(self.workspace.weights(layer).copy())
            arrays.append(self.workspace.bias(layer).copy())
        return arrays

    def learned(self, index: int) -> list[list[float]]:
        """Return the activation's learned parameters in each hidden layer, if it has any."""
        if not self.program.learned:
            return []
        return [
            self.program.learned_values(self.workspace.parameters(layer))
            for layer in self.hidden_layers
        ]

    def _run_batches(
        self, split: Split, order: np.ndarray, training: bool, first_step: int = 0
    ) -> Scores:
        """Run the compiled step, on every thread, over the examples that `order` lists."""
        batch_size = self.run.batch_size if training else self.workspace.max_rows
        batches = math.ceil(len(order) / batch_size)
        step_coefficients = coefficients(self.run, first_step, batches if training else 0)
        step_coefficients[:, 0] *= self.run.recipe.lr
        scores = np.empty((batches, 2))  # summed loss, and correct predictions

        def run_thread(rank: int) -> None:
            run_batches(
                rank,
                self.workspace.contexts,
                self.workspace.layers,
                inputs=split.inputs.view(np.uint8),
                are_pixels=split.inputs.dtype == np.uint8,
                labels=split.labels.view(np.int32),
                order=order,
                training=training,
                first_step=first_step,
                coefficients=step_coefficients.astype(np.float32),
                scores=scores,
            )

        threads = len(self.workspace.contexts)
        with ThreadPoolExecutor(threads) as pool:
            other_threads = [pool.submit(run_thread, rank) for rank in range(1, threads)]
            run_thread(0)
        for thread in other_threads:
            thread.result()  # raises its error, if any: it would be out of step in the next call
        return Scores(loss=scores[None, :, 0], correct=scores[None, :, 1])

    def _outputs_by_batch(self, split: Split) -> Iterator[np.ndarray]:
        """Yield each batch's outputs as [1, example, output]. The next batch overwrites them."""
        outputs = self.workspace.arrays["values", self.layers[-1]]
        batch_size = self.workspace.max_rows
        for start in range(0, len(split), batch_size):
            examples = np.arange(start, min(start + batch_size, len(split)), dtype=np.int32)
            self._run_batches(split, examples, training=False)
            yield outputs[None, : len(examples), : self.run.task.outputs]

    @contextmanager
    def _compensating_for_flat_value(self) -> Iterator[None]:
        """Adjust the biases for evaluation, and restore them afterwards.

        Without dropout, an activation that is flat at some T ≠ 0, like FTS, has no zeros to skip.
        So the step evaluates h - T in place of h, and W @ h + b = W @ (h - T) + (b + T · W.sum(1)).
        """
        workspace = self.workspace
        shift = workspace.contexts["flat_value"][0]
        original_biases = {}
        if shift != 0:
            for layer in self.layers[1:]:
                original_biases[layer] = workspace.bias(layer).copy()
                workspace.bias(layer)[:] += shift * workspace.weights(layer).sum(axis=1)
        try:
            yield
        finally:
            for layer, bias in original_biases.items():
                workspace.bias(layer)[:] = bias
