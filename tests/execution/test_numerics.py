"""Stored runs are reused for as long as NUMERICS_VERSION stands.

If a change makes this fail, the same settings now give other numbers. Raise the version, and add
the new losses under it.
"""

import numpy as np
import pytest

import fts_bench
from fts_bench.execution.keys import NUMERICS_VERSION

# Not the catalogue itself: a new entry changes no stored run.
RELEASED = """relu lrelu elu softplus swish frelu fts pfts prelu gelu mish selu hardswish tanh
sigmoid relu2"""
LOSSES = {1: {"cpu": 197036.67207447783, "reference": 10031.758}}
RULES = [
    ({"weight_decay": 0.01}, 25065.616743810322),
    ({"momentum": 0.9, "lr": 0.01, "weight_decay": 0.01}, 26494.820532354046),
    ({"optimizer": "adam", "weight_decay": 0.01}, 24520.628385166405),
    ({"optimizer": "adamw", "lr_schedule": "cosine", "warmup": 10}, 25916.558884649152),
]


def total_loss(**options):
    usual = {"dataset": "mnist-5k", "epochs": 2, "validation": 500, "device": "cpu", "jobs": 1}
    result = fts_bench.train(model="70-20", **usual | options)
    return sum(run.checkpoints[-1].loss for run in result.runs)


def test_the_cpu_engine_gives_the_released_numbers():
    # Its arithmetic is fixed to the last bit. Only the logarithm that reports the loss is libm's.
    assert total_loss(activation=RELEASED.split()) == pytest.approx(
        LOSSES[NUMERICS_VERSION]["cpu"], rel=1e-12
    )


def test_regression_gives_the_released_numbers():
    x = np.random.RandomState(0).randint(-50, 50, (400, 5)) / 8
    data = x, x[:, 0] * x[:, 1] + x[:, 2]
    loss = total_loss(activation=["relu", "pfts"], dataset=data, epochs=20, validation=None)
    assert loss == pytest.approx({1: 9541.722183746006}[NUMERICS_VERSION], rel=1e-9)


def test_the_reference_engine_gives_the_released_numbers():
    loss = total_loss(activation="swish", momentum=0.5, init="he", engine="reference")
    assert loss == pytest.approx(LOSSES[NUMERICS_VERSION]["reference"], rel=1e-5)


@pytest.mark.parametrize(("recipe", "loss"), {1: RULES}[NUMERICS_VERSION])
def test_each_update_rule_gives_the_released_numbers(recipe, loss):
    rows = ["pfts", "swish:learn_each(1)"]
    assert total_loss(activation=rows, **recipe) == pytest.approx(loss, rel=1e-12)
    assert total_loss(activation=rows, engine="reference", **recipe) == pytest.approx(
        loss, rel=1e-6
    )
