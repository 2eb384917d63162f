"""The same training in JAX: `jit` over `scan`, with `vmap` for a stack of runs.

As a script, it does a whole study as a user's own would: start-up, compiling and evaluation.
"""

import itertools
import json
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jax_avx2
import numpy as np
from common import Work

from fts_bench.core.dataset import Dataset
from fts_bench.core.recipe import Recipe
from fts_bench.data.load import load_dataset
from fts_bench.kernels.update_rules import rule_of

jax_avx2.restrict_if_asked()  # also for the other JAX peers, which import this one

FUNCTIONS: dict[str, Callable[[Any, float], Any]] = {
    "relu": lambda x, t: jax.nn.relu(x),
    "lrelu": jax.nn.leaky_relu,
    "elu": lambda x, t: jax.nn.elu(x),
    "softplus": lambda x, t: jax.nn.softplus(x),
    "swish": lambda x, t: jax.nn.silu(x),
    "frelu": lambda x, t: jax.nn.relu(x) + t,
    "fts": lambda x, t: jax.nn.silu(jnp.where(x < 0, 0, x)) + t,
    "gelu": lambda x, t: jax.nn.gelu(x, approximate=False),
    "x*tanh(exp(x))": lambda x, t: x * jnp.tanh(jnp.exp(x)),
}


def _activate(names: tuple[str, ...], x: Any) -> Any:
    """In a stack, each stretch of runs with one activation is a slice."""
    parts, start = [], 0
    for name, group in itertools.groupby(names):
        family, _, value = name.partition(":")
        stop = start + len(list(group))
        parts.append(FUNCTIONS[family](x[start:stop] if len(names) > 1 else x, float(value or 0)))
        start = stop
    return jnp.concatenate(parts)


def _logits(names: tuple[str, ...], dropout: float, layers: Any, x: Any, key: Any) -> Any:
    def affine(x: Any, weights: Any, bias: Any) -> Any:
        return x @ weights + bias

    product = jax.vmap(affine) if len(names) > 1 else affine
    for index, layer in enumerate(layers[:-1]):
        x = _activate(names, product(x, *layer))
        if dropout:
            kept = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - dropout, x.shape)
            x = jnp.where(kept, x / (1 - dropout), 0)
    return product(x, *layers[-1])


def _update(recipe: Recipe, count: Any, w: Any, g: Any, *moments: Any) -> tuple[Any, ...]:
    """The new weight and moments."""
    if recipe.optimizer == "sgd":
        moments = tuple(recipe.momentum * m + g for m in moments)
        return w - recipe.lr * (moments[0] if moments else g), *moments
    m, v = 0.9 * moments[0] + 0.1 * g, 0.999 * moments[1] + 0.001 * g * g
    lr, unbias = recipe.lr / (1 - 0.9**count), (1 - 0.999**count) ** -0.5
    shrunk = w * (1 - recipe.lr * recipe.weight_decay)
    return shrunk - lr * m / (unbias * jnp.sqrt(v) + 1e-8), m, v


@cache
def _compiled(names: tuple[str, ...], recipe: Recipe) -> tuple[Any, Any]:
    def loss(layers: Any, x: Any, y: Any, key: Any) -> Any:
        scores = jax.nn.log_softmax(_logits(names, recipe.dropout, layers, x, key))
        return -jnp.take_along_axis(scores, y[..., None], -1).sum() / y.shape[-1]

    @partial(jax.jit, donate_argnums=0)
    def train(state: Any, inputs: Any, labels: Any, batches: Any, key: Any) -> Any:
        def step(state: Any, batch: Any) -> Any:
            (count, layers, *moments), (rows, key) = state, batch
            value, slopes = jax.value_and_grad(loss)(layers, inputs[rows], labels[rows], key)
            new = jax.tree.map(partial(_update, recipe, count), layers, slopes, *moments)
            return (count + 1, *jax.tree.transpose(jax.tree.structure(layers), None, new)), value

        return jax.lax.scan(step, state, (batches, jax.random.split(key, len(batches))))

    @jax.jit
    def accuracy(layers: Any, inputs: Any, labels: Any) -> Any:
        return (_logits(names, 0, layers, inputs, None).argmax(-1) == labels).mean()

    return train, accuracy


class Trainer:
    def __init__(self, work: Work, data: Dataset, names: Sequence[str]) -> None:
        self.stack = (len(names),) if len(names) > 1 else ()
        self.size, self.random = work.batch_size, np.random.default_rng(0)
        self.train, self.accuracy = _compiled(tuple(names), work.recipe)
        self.moments = rule_of(work.recipe).moments
        self.training, self.test = (
            (jnp.asarray(part.inputs / np.float32(255)), jnp.asarray(part.labels))
            for part in (data.train, data.test)
        )
        self.widths = work.widths(data)
        self.restart()
        self.shuffle()

    def restart(self) -> None:
        def layer(inputs: int, outputs: int) -> Any:
            bound = np.sqrt(6 / (inputs + outputs))
            initial = self.random.uniform(-1, 1, (inputs, outputs)) * bound
            weights = jnp.broadcast_to(initial.astype(np.float32), (*self.stack, inputs, outputs))
            return weights, jnp.zeros((*self.stack, outputs))

        layers = [layer(*pair) for pair in itertools.pairwise(self.widths)]
        moments = (jax.tree.map(jnp.zeros_like, layers) for _ in range(self.moments))
        self.state = jnp.float32(1), layers, *moments

    @property
    def layers(self) -> Any:
        return self.state[1]

    def shuffle(self) -> None:
        examples = len(self.training[1])
        orders = [self.random.permutation(examples) for _ in range(max(self.stack, default=1))]
        whole = np.stack(orders, dtype=np.int32)[:, : examples - examples % self.size]
        batches = whole.reshape(len(orders), -1, self.size).transpose(1, 0, 2)
        self.batches = jnp.asarray(batches.reshape(-1, *self.stack, self.size))

    def epoch(self, evaluations: int = 0) -> None:
        """Shuffling is apart, since fts-bench's own is not timed either."""
        steps = len(self.batches) // max(evaluations, 1)
        for part in range(max(evaluations, 1)):
            key = jax.random.key(self.random.integers(2**31))
            batches = self.batches[part * steps : (part + 1) * steps]
            self.state, losses = self.train(self.state, *self.training, batches, key)
            losses.block_until_ready()
            if evaluations:
                float(self.accuracy(self.layers, *self.test))


def study(folder: str, model: str, runs: list[str], epochs: int, evaluations: int) -> None:
    data = load_dataset("mnist", Path(folder))
    for name, group in itertools.groupby(runs):
        trainer = Trainer(Work(model), data, [name])
        for _ in group:
            trainer.restart()
            for _ in range(epochs):
                trainer.shuffle()
                trainer.epoch(evaluations)
            print(name, float(trainer.accuracy(trainer.layers, *trainer.test)))


if __name__ == "__main__":
    study(*json.loads(sys.argv[1]))
