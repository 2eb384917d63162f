"""Small runs of networks that are not dense, and how to hold an engine against the reference."""

import random
from dataclasses import replace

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
SCHEDULE = {"lr_schedule": "cosine", "warmup": 3}


def run_of(model, activation="swish", seed=0, task=IMAGES, **recipe):
    row, (model,) = parse_activation(activation), parse_models(model)
    usual = {"batch_size": 8, "epochs": 1, "dropout": 0, "init": "own", "lr": 0.05}
    return RunSpec(model, row, task, Recipe(**usual | recipe), seed, program=program_of(row))


def trained(backend, runs, slices=(None,)):
    """The engine after an epoch, which is cut after these steps, and its losses."""
    engine, run = backend.engine.start(Job(tuple(runs), backend, Size(0, 0, 0))), runs[0]
    size, losses = run.batch_size, []
    orders = {each.seed: run.task.order(each.seed, 0, size) for each in runs}
    for first, last in zip([0, *slices], slices, strict=False):
        part = slice(first * size, last and last * size)
        losses.append(engine.train({s: order[part] for s, order in orders.items()}, first).loss)
        tested = engine.evaluate(run.data.test).loss.sum(1, keepdims=True)
    return engine, np.hstack([*losses, tested])


def state_of(engine, index=0):
    network = (engine.engines[index] if hasattr(engine, "engines") else engine).network
    return torch.cat([each.detach().cpu().flatten().double() for each in network.parameters()])


def assert_follows_reference(backend, runs, error=2e-3):
    """Each loss, and the way that the parameters have come."""
    engine, losses = trained(backend, runs)
    plain = replace(backend, engine=REFERENCE)
    for index, run in enumerate(runs):
        start = state_of(REFERENCE.start(Job((run,), plain, Size(0, 0, 0))))
        reference, wanted = trained(plain, [run])
        np.testing.assert_allclose(losses[index], wanted[0], rtol=error / 10)
        way = (state_of(reference) - start).norm()
        assert (state_of(engine, index) - state_of(reference)).norm() < error * way
    return engine


def assert_run_follows_reference(backend, run, error=1e-4):
    """Through the trainer, which may train it again without kernels. Gives its record."""
    record, wanted = (
        train_job(Job((run,), each, Size(0, 0, 0)))[0]
        for each in (backend, replace(backend, engine=REFERENCE))
    )
    assert wanted.status == "ok"
    found, wanted = ([each.checkpoints[-1].loss, each.test_loss] for each in (record, wanted))
    np.testing.assert_allclose(found, wanted, rtol=error)
    return record


class Users(nn.Module):
    """With one habit, which acts on the hidden values."""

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
