"""The built-in networks in JAX: one jitted step, with its state donated.

A `scan` over the steps is no faster, since a step takes many milliseconds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from peer_jax import FUNCTIONS

from fts_bench.core.run import RunSpec

fts = partial(FUNCTIONS["fts"], t=-0.2)
_RANDOM = np.random.default_rng(0)


def _normal(spread: float, *shape: int) -> Any:
    return jnp.asarray(_RANDOM.normal(0, spread, shape), jnp.float32)


def _gpt(run: RunSpec) -> tuple[Any, Any, Callable[..., Any]]:
    model: Any = run.model
    width, heads, hidden, gated = model.width, model.heads, model.hidden, model.gated
    # The standard deviations of models/gpt.py.
    embedding_std = 0.02
    std = 0.02 * (768 / width) ** 0.5
    residual_std = std / (2 * model.layers) ** 0.5

    def block() -> dict[str, Any]:
        return {
            "norms": [jnp.ones(width), jnp.ones(width)],
            "project": _normal(std, width, 3 * width),
            "out": _normal(residual_std, width, width),
            "up": [_normal(std, width, hidden) for _ in range(2 if gated else 1)],
            "down": _normal(residual_std, hidden, width),
        }

    def norm(x: Any, gain: Any) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * gain

    def forward(weights: Any, statistics: Any, ids: Any) -> Any:
        tokens, positions, blocks, gain = weights
        x = (tokens[ids] + positions).reshape(-1, width)
        for each in blocks:
            parts = (norm(x, each["norms"][0]) @ each["project"]).reshape(*ids.shape, 3, heads, -1)
            mixed = jax.nn.dot_product_attention(*jnp.unstack(parts, axis=2), is_causal=True)
            x += mixed.reshape(x.shape) @ each["out"]
            normed = norm(x, each["norms"][1])
            up = [normed @ matrix for matrix in each["up"]]
            x += (fts(up[0]) * up[1] if gated else fts(up[0])) @ each["down"]
        return norm(x, gain) @ tokens.T, statistics

    blocks = [block() for _ in range(model.layers)]
    tokens = _normal(embedding_std, run.task.outputs, width)
    positions = _normal(embedding_std, run.data.features, width)
    weights = tokens, positions, blocks, jnp.ones(width)
    return weights, (), forward


def _resnet(run: RunSpec) -> tuple[Any, Any, Callable[..., Any]]:
    depth = int(run.model.name.removeprefix("resnet-"))
    widths = [width for width in (16, 32, 64) for _ in range((depth - 2) // 6)]
    plan, layers = list(zip([16, *widths], widths, strict=False)), [(run.data.shape[0], 16, 3)]
    for inputs, outputs in plan:
        layers += [(inputs, outputs, 3), (outputs, outputs, 3)]
        layers += [(inputs, outputs, 1)] * (inputs < outputs)

    def forward(weights: Any, statistics: Any, x: Any) -> Any:
        remaining, updated = zip(weights[0], statistics, strict=True), []

        def normalised(x: Any, stride: int = 1) -> Any:
            (kernel, gain, bias), running = next(remaining)
            padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout)
            mean = x.mean((0, 1, 2))
            variance = jnp.square(x).mean((0, 1, 2)) - mean**2
            updated.append(0.9 * running + 0.1 * jnp.stack([mean, variance]))
            return (x - mean) * (gain * jax.lax.rsqrt(variance + 1e-5)) + bias

        x = fts(normalised(x))
        for inputs, outputs in plan:
            residual = normalised(fts(normalised(x, outputs // inputs)))
            x = fts(residual + (normalised(x, 2) if inputs < outputs else x))
        return x.mean((1, 2)) @ weights[1] + weights[2], updated

    convolutions = [
        (_normal((2 / i / size**2) ** 0.5, size, size, i, o), jnp.ones(o), jnp.zeros(o))
        for i, o, size in layers
    ]
    weights = convolutions, _normal(0.18, 64, run.task.outputs), jnp.zeros(run.task.outputs)
    return weights, [jnp.ones((2, o)) for _, o, _ in layers], forward


def trainer(run: RunSpec, inputs: np.ndarray, labels: np.ndarray) -> Callable[[], None]:
    """A pass over batches that are ready as [step, example, ...]."""
    recipe, tree = run.recipe, jax.tree.map
    weights, statistics, forward = (_gpt if "gpt" in run.model.name else _resnet)(run)

    def loss_of(weights: Any, statistics: Any, x: Any, y: Any) -> Any:
        logits, statistics = forward(weights, statistics, x)
        picked = jnp.take_along_axis(jax.nn.log_softmax(logits), y.reshape(-1, 1), 1)
        return -picked.mean(), statistics

    def decay(w: Any) -> Any:
        return recipe.weight_decay * w if w.ndim > 1 else 0

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, x: Any, y: Any, lr: float) -> Any:
        w, m, v, statistics, count = state
        (loss, statistics), g = jax.value_and_grad(loss_of, has_aux=True)(w, statistics, x, y)
        if recipe.clip:
            size = jnp.sqrt(sum(jnp.vdot(each, each) for each in jax.tree.leaves(g)))
            g = tree(lambda g: g * jnp.minimum(1, recipe.clip / size), g)
        if recipe.optimizer == "sgd":
            moves = m = tree(lambda m, g, w: recipe.momentum * m + g + decay(w), m, g, w)
        else:
            m = tree(lambda m, g: 0.9 * m + 0.1 * g, m, g)
            v = tree(lambda v, g: recipe.beta2 * v + (1 - recipe.beta2) * g * g, v, g)
            a, b = 1 / (1 - 0.9**count), 1 / (1 - recipe.beta2**count)
            moves = tree(lambda m, v, w: a * m / (jnp.sqrt(b * v) + 1e-8) + decay(w), m, v, w)
        return (tree(lambda w, move: w - lr * move, w, moves), m, v, statistics, count + 1), loss

    zeros = partial(tree, jnp.zeros_like, weights)
    state = weights, zeros(), zeros(), statistics, jnp.float32(1)
    inputs = np.moveaxis(inputs, 2, -1) if inputs.ndim == 5 else inputs
    batches = [(jnp.asarray(x), jnp.asarray(y)) for x, y in zip(inputs, labels, strict=True)]

    def steps() -> None:
        nonlocal state
        for index, batch in enumerate(batches):
            state, loss = step(state, *batch, recipe.lr * recipe.lr_factor(index, run.steps))
        assert jnp.isfinite(loss)

    return steps
