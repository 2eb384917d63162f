"""Small runs for the fused engine, and helpers that compare an engine with the reference."""

import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from support import random_data
from torch import nn

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.architecture import Size
from fts_bench.core.dataset import Dataset, Split
from fts_bench.core.recipe import Recipe
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Job
from fts_bench.engines.registry import REFERENCE
from fts_bench.engines.trainer import train_job
from fts_bench.studies.model_names import parse_models
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.text import Text
from fts_bench.user_code.activations.programs import program_of

LEARNER = "a*x*sigmoid(b*x):a=learn(1),b=learn_each(1)"
_PIXELS = random_data(60, 72, 5)
IMAGES = Classification(replace(_PIXELS, test=_PIXELS.test[:30], shape=(2, 6, 6)))
_IDS = np.random.RandomState(0).randint(11, size=(30, 64))
_WINDOWS = Split(_IDS, np.roll(_IDS, -1).astype(np.int32))
TEXT = Text(Dataset("text", _WINDOWS, _WINDOWS[:5], (64,), 11))
ADAMW = {"optimizer": "adamw", "lr": 1e-3, "weight_decay": 0.1, "beta2": 0.99, "clip": 0.5}
MOMENTUM = {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}
MUON = {"optimizer": "muon", "lr": 0.003, "momentum": 0.9, "weight_decay": 0.1, "clip": 0.5}
SCHEDULE = {"lr_schedule": "cosine", "warmup": 3}


def run_of(model, activation="swish", seed=0, task=IMAGES, **recipe):
    activation = parse_activation(activation)
    (model,) = parse_models(model)
    defaults = {"batch_size": 8, "epochs": 1, "dropout": 0, "init": "own", "lr": 0.05}
    recipe = Recipe(**defaults | recipe)
    return RunSpec(model, activation, task, recipe, seed, program=program_of(activation))


def job_of(backend, runs):
    return Job(tuple(runs), backend, Size(0, 0, 0))


def trained(backend, runs, slices=(None,)):
    """Train for an epoch, pausing to evaluate after each of the steps in `slices`.

    Returns the engine, and each run's training losses followed by its final test loss.
    """
    engine = backend.engine.start(job_of(backend, runs))
    task, batch_size = runs[0].task, runs[0].batch_size
    orders = {run.seed: task.order(run.seed, 0, batch_size) for run in runs}
    losses = []
    for first_step, last_step in pairwise([0, *slices]):
        start = first_step * batch_size
        stop = None if last_step is None else last_step * batch_size
        part = {seed: order[start:stop] for seed, order in orders.items()}
        losses.append(engine.train(part, first_step).loss)
        test_loss = engine.evaluate(task.data.test).loss.sum(1, keepdims=True)
    return engine, np.hstack([*losses, test_loss])


def state_of(engine, index=0):
    """Return all of one run's parameters as one vector."""
    if hasattr(engine, "engines"):  # on a GPU, there is one for each run
        engine = engine.engines[index]
    return torch.cat([p.detach().cpu().flatten().double() for p in engine.network.parameters()])


def assert_follows_reference(backend, runs, error=2e-3):
    """Compare each loss and the final parameters with the reference's, and return the engine."""
    engine, losses = trained(backend, runs)
    plain = replace(backend, engine=REFERENCE)
    for index, run in enumerate(runs):
        initial = state_of(REFERENCE.start(job_of(plain, [run])))
        reference, expected_losses = trained(plain, [run])
        np.testing.assert_allclose(losses[index], expected_losses[0], rtol=error / 10)
        distance_moved = (state_of(reference) - initial).norm()
        assert (state_of(engine, index) - state_of(reference)).norm() < error * distance_moved
    return engine


def assert_run_follows_reference(backend, run, error=1e-4):
    """Compare through the trainer, which may restart without kernels, and return the record."""
    (record,) = train_job(job_of(backend, [run]))
    (expected,) = train_job(job_of(replace(backend, engine=REFERENCE), [run]))
    assert expected.status == "ok"
    np.testing.assert_allclose(record.checkpoints[-1].loss, expected.checkpoints[-1].loss, error)
    np.testing.assert_allclose(record.test_loss, expected.test_loss, error)
    return record


class Users(nn.Module):
    """A user-supplied network that applies one of `HABITS` to its hidden values."""

    def __init__(self, activation, habit):
        super().__init__()
        self.first, self.act, self.last = nn.Linear(72, 19), activation(19), nn.Linear(19, 5)
        self.habit, self.calls, self.rare = habit, 0, nn.Parameter(torch.zeros(19))
        self.shift = nn.Parameter(torch.zeros(()))  # so that the first layer passes a gradient
        self.register_buffer("level", torch.zeros(()))

    def forward(self, images):
        return self.last(
            HABITS[self.habit](self, self.act(self.first(images.flatten(1) + self.shift)))
        )


def _counts(net, x):
    net.calls += net.training
    return x + net.rare if net.calls > 5 else x


def _rebinds(net, x):
    if net.training:
        net.level = 0.5 * net.level + x.detach().mean()
    return x - net.level


def _moves(net, x):
    for tensor in (net.first.weight, *net.act.parameters()):
        tensor.data = tensor.data.clone()
        torch.full_like(tensor, torch.nan)  # in the memory that has just been freed, most likely
    return x


HABITS = {
    "assigns to data": _moves,
    "dropout": lambda net, x: nn.functional.dropout(x, 0.3, net.training),
    "counts its calls": _counts,
    "rebinds a buffer": _rebinds,
    "python's chance": lambda net, x: x * random.uniform(0.5, 1.5),
    "the host's chance": lambda net, x: x * torch.rand(()),
    "reads a value": lambda net, x: x / (1 + x.abs().max().item()),
    "selects by value": lambda net, x: x - x[x > 0].mean(),
}


def users(habit):
    return lambda activation: Users(activation, habit)
