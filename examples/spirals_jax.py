"""Classifies two spirals in JAX. It knows nothing of fts-bench: it only prints its result last.

fts-bench compare -a gelu -a tanh --lr 0.1 \\
    --command 'python examples/spirals_jax.py --act {activation} --seed {seed} --lr {lr}'
"""

import argparse
import json
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

ACTIVATIONS = {"relu": jax.nn.relu, "gelu": jax.nn.gelu, "silu": jax.nn.silu, "tanh": jnp.tanh}
WIDTHS = (2, 32, 32, 1)


def spirals(count, seed):
    """Return noisy points on two spirals, and labels of -1 and 1."""
    random = np.random.default_rng(seed)
    labels = random.choice([-1.0, 1.0], count)
    radius = np.sqrt(random.uniform(0.05, 1, count))
    angle = 2 * np.pi * radius
    points = 2 * labels * radius * np.stack([np.cos(angle), np.sin(angle)])
    return points.T + random.normal(0, 0.15, (count, 2)), labels


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--act", choices=ACTIVATIONS, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()

    def loss(layers, points, labels):
        for weights, biases in layers[:-1]:
            points = ACTIVATIONS[options.act](points @ weights + biases)
        logits = (points @ layers[-1][0] + layers[-1][1])[:, 0]
        return jax.nn.softplus(-labels * logits).mean()

    # The data is the same for every run. The seed decides the initial weights.
    train, validation, test = spirals(512, seed=0), spirals(1000, seed=1), spirals(1000, seed=2)
    random = np.random.default_rng(options.seed)
    layers = [
        (random.normal(0, np.sqrt(2 / inputs), (inputs, outputs)), np.zeros(outputs))
        for inputs, outputs in pairwise(WIDTHS)
    ]

    def step(_, layers):
        gradients = jax.grad(loss)(layers, *train)
        return jax.tree.map(lambda value, slope: value - options.lr * slope, layers, gradients)

    layers = jax.lax.fori_loop(0, options.steps, step, layers)
    result = {"loss": loss(layers, *test), "validation_loss": loss(layers, *validation)}
    print(json.dumps({name: float(value) for name, value in result.items()}))


if __name__ == "__main__":
    main()
