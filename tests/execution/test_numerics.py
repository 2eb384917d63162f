"""Pins the losses of a few short runs, so that no change to the arithmetic goes unnoticed.

If a test here fails, the same settings now give other numbers. What to do depends on why:

- Only the rounding changed, as when a sum is taken in another order. Stored runs are still valid,
  so update the pinned losses and leave NUMERICS_VERSION alone.
- What is computed changed: the initial weights, batches, dropout masks, a formula or an update
  rule. Stored runs must not be reused, so also raise NUMERICS_VERSION.
"""

import numpy as np
import pytest

import fts_bench

# A fixed list, so that adding an activation to the catalogue doesn't change the pinned loss.
ACTIVATIONS = """relu lrelu elu softplus swish frelu fts pfts prelu gelu mish selu hardswish tanh
sigmoid relu2"""
LOSS_BY_RECIPE = {
    "sgd with decay": ({"weight_decay": 0.01}, 25065.61672700898),
    "momentum": ({"momentum": 0.9, "lr": 0.01, "weight_decay": 0.01}, 26494.82056827859),
    "adam": ({"optimizer": "adam", "weight_decay": 0.01}, 24520.628385166405),
    "adamw": ({"optimizer": "adamw", "lr_schedule": "cosine", "warmup": 10}, 25916.558884649152),
}


def total_loss(**options):
    defaults = {"dataset": "mnist-5k", "epochs": 2, "validation": 500, "device": "cpu", "jobs": 1}
    result = fts_bench.train(model="70-20", **defaults | options)
    return sum(run.checkpoints[-1].loss for run in result.runs)


def test_the_cpu_engine_gives_the_pinned_loss():
    # Its arithmetic is the same on every machine, except for the logarithm in the reported loss.
    loss = total_loss(activation=ACTIVATIONS.split())
    assert loss == pytest.approx(197036.67209614406, rel=1e-12)


def test_regression_gives_the_pinned_loss():
    x = np.random.RandomState(0).randint(-50, 50, (400, 5)) / 8
    y = x[:, 0] * x[:, 1] + x[:, 2]
    loss = total_loss(activation=["relu", "pfts"], dataset=(x, y), epochs=20, validation=None)
    assert loss == pytest.approx(9541.722183746006, rel=1e-9)


def test_the_reference_engine_gives_the_pinned_loss():
    loss = total_loss(activation="swish", momentum=0.5, init="he", engine="reference")
    assert loss == pytest.approx(10031.758, rel=1e-5)


@pytest.mark.parametrize("name", LOSS_BY_RECIPE)
def test_each_update_rule_gives_the_pinned_loss(name):
    recipe, pinned = LOSS_BY_RECIPE[name]
    activations = ["pfts", "swish:learn_each(1)"]
    cpu_loss = total_loss(activation=activations, **recipe)
    reference_loss = total_loss(activation=activations, engine="reference", **recipe)
    assert cpu_loss == pytest.approx(pinned, rel=1e-12)
    assert reference_loss == pytest.approx(pinned, rel=1e-6)
