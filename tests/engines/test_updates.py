"""Every engine's update rules, weight by weight against torch.optim and its own schedulers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import (
    CPU,
    REFERENCE,
    SMALL,
    cuda_backend,
    keys,
    make_job,
    make_run,
    numbers,
    random_data,
    start_engine,
)
from torch import nn
from torch.optim import lr_scheduler

import fts_bench
from fts_bench.core.records import MeasurementPlan
from fts_bench.engines import trainer
from fts_bench.engines.contract import EngineFault
from fts_bench.models.mlp import PairedDropout
from fts_bench.user_code.networks.network import Network
from fts_bench.util import seeding

COSINE = {"lr_schedule": "cosine", "warmup": 3, "final_lr": 0.1}
RECIPES = {
    "sgd": COSINE,
    "sgd with decay": {"weight_decay": 0.05},
    "momentum": {"momentum": 0.9, "lr": 0.02, "weight_decay": 0.05} | COSINE,
    "adam": {"optimizer": "adam", "lr": 0.003, "weight_decay": 0.05, "beta2": 0.9},
    "adamw": {"optimizer": "adamw", "lr": 0.003, "weight_decay": 2.0} | COSINE,
}
# Smooth, so that no rounding moves a unit across a kink.
LEARNERS = "a*x*sigmoid(b*x) + c*tanh(x):a=learn(1),b=learn_each(1.5),c=0.25"


def with_blank_inputs(examples, features=37):
    data = random_data(examples, features)
    data.train.inputs[:, ::5] = 0
    return data


def by_torch_optim(run, order, dtype):
    network, recipe = Network(run).to(dtype), run.recipe
    matrices = [m.weight for m in network.modules() if isinstance(m, nn.Linear)]
    others = [p for p in network.parameters() if not any(p is m for m in matrices)]
    groups = [{"params": matrices}, {"params": others, "weight_decay": 0}]
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(
            groups, recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay
        )
    else:
        adam = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[recipe.optimizer]
        optimizer = adam(groups, recipe.lr, (0.9, recipe.beta2), weight_decay=recipe.weight_decay)
    schedule = lr_scheduler.ConstantLR(optimizer, 1)
    if recipe.lr_schedule == "cosine":
        rise = lr_scheduler.LinearLR(optimizer, 1 / recipe.warmup, 1, recipe.warmup - 1)
        fall = lr_scheduler.CosineAnnealingLR(
            optimizer, run.steps - recipe.warmup, recipe.final_lr * recipe.lr
        )
        schedule = lr_scheduler.SequentialLR(optimizer, [rise, fall], [recipe.warmup])
    inputs, labels = (torch.tensor(a) for a in (run.data.train.inputs, run.data.train.labels))
    for step, rows in enumerate(torch.tensor(order).split(recipe.batch_size)):
        for module in network.modules():
            if isinstance(module, PairedDropout):
                module.step = step
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs[rows]), labels[rows].long()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), recipe.clip or float("inf"))
        optimizer.step()
        schedule.step()
    learned = [torch.cat([p.flatten() for p in layer]) for layer in network.learned() if layer]
    return [tensor.detach().double().numpy() for tensor in [*network.weights(), *learned]]


def assert_follows_torch_optim(backend, runs, data):
    """In two slices, so that the schedule and the moments must carry on."""
    job = make_job(backend, runs, data)
    engine, cut = backend.engine.start(job), 2 * job.first_run.batch_size
    orders = {run.seed: seeding.batch_order(run.seed, 0, len(data.train)) for run in runs}
    engine.train({seed: order[:cut] for seed, order in orders.items()}, 0)
    engine.train({seed: order[cut:] for seed, order in orders.items()}, 2)
    for index, run in enumerate(job.runs):
        exact, single = (
            by_torch_optim(run, orders[run.seed], t) for t in (torch.float64, torch.float32)
        )
        ours = [*engine.weights(index), *engine.learned(index)]
        for found, theirs, right in zip(ours, single, exact, strict=True):
            allowed = 8 * max(np.abs(theirs - right).max(), 2e-7 * np.abs(right).max())
            assert np.abs(found - right).max() <= allowed < 2e-4


@pytest.mark.parametrize("backend", [CPU, REFERENCE], ids=["cpu", "reference"])
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(("model", "batch_size", "steps"), [("33-17", 8, 60), ("130-120", 150, 9)])
def test_a_rule_follows_torch_optim(backend, name, model, batch_size, steps):
    run = make_run(LEARNERS, model, epochs=1, batch_size=batch_size, **RECIPES[name])
    assert_follows_torch_optim(backend, [run], with_blank_inputs(steps * batch_size - 3))


@pytest.mark.parametrize("name", RECIPES)
def test_a_rule_follows_torch_optim_in_a_mixed_stack(name):
    size, steps = (70, 5) if name == "adamw" else (8, 8)
    runs = [
        make_run(row, "17", seed, epochs=1, batch_size=size, **RECIPES[name])
        for seed, row in enumerate(
            [LEARNERS, "a*x*sigmoid(b*x) + c*tanh(x):a=1,b=learn(2),c=learn(0)"]
        )
    ]
    runs[1] = replace(runs[1], recipe=replace(runs[1].recipe, lr=runs[1].recipe.lr / 2))
    assert_follows_torch_optim(cuda_backend(), runs, with_blank_inputs(steps * size - 3))


def test_clipping_follows_torch_and_takes_the_reference_engine():
    run = make_run(LEARNERS, epochs=1, batch_size=8, clip=0.3, **RECIPES["momentum"])
    assert_follows_torch_optim(REFERENCE, [run], with_blank_inputs(200))
    record = fts_bench.train(clip=0.3, **SMALL).runs[0]
    assert (record.engine, record.engine_reason) == ("fused", "the dense engines have no --clip")


def test_the_self_check_finds_moments_that_are_not_kept(monkeypatch):
    backend = cuda_backend("tf32")
    from fts_bench.kernels.cuda.dense.update import RULES

    monkeypatch.setitem(RULES, "adam", RULES["momentum"])
    with pytest.raises(EngineFault, match="gives wrong weights"):
        start_engine(backend, [make_run(model="9", optimizer="adam")], random_data())


@pytest.mark.parametrize("name", RECIPES)
def test_neither_slices_nor_cores_change_a_bit(name, monkeypatch):
    data = with_blank_inputs(400, 150)
    run = make_run(LEARNERS, "300-200", epochs=3, batch_size=40, **RECIPES[name])
    (whole,) = trainer.train_job(make_job(CPU, [run], data, MeasurementPlan(1)))
    monkeypatch.setattr(trainer, "_SLICE_SECONDS", 0)
    (shared,) = trainer.train_job(make_job(replace(CPU, cores=3), [run], data, MeasurementPlan(1)))
    assert numbers(shared) == numbers(whole)


@pytest.mark.parametrize("name", ["sgd with decay", "momentum", "adam", "adamw"])
def test_what_only_decays_never_becomes_denormal(name):
    recipe = RECIPES[name] | {"weight_decay": 5.0, "lr": 0.02, "lr_schedule": "constant"}
    data = with_blank_inputs(4000)
    engine = start_engine(CPU, [make_run("relu", "9", batch_size=1, **recipe)], data)
    engine.train({0: np.arange(4000, dtype=np.int32)}, 0)
    assert np.abs(engine.weights(0)[0][:, 0]).max() < 0.05
    for key in (("moments", None), ("weights", 1)):
        sizes = np.abs(engine.workspace.arrays[key])
        assert not ((sizes > 0) & (sizes < np.finfo(np.float32).tiny)).any()


def test_decay_reaches_only_matrices_and_kernels():
    class Idle(nn.Module):
        """Its parts get gradients of 0, so only decay can move them."""

        def __init__(self, activation):
            super().__init__()
            self.used = nn.Sequential(nn.Linear(37, 8), activation(8), nn.Linear(8, 7))
            self.conv, self.norm = nn.Conv2d(1, 1, 1), nn.LayerNorm((2, 3))
            self.gain, self.act = nn.Parameter(torch.ones(1, 3, 1, 1)), activation(3)

        def forward(self, x):
            return self.used(x) + 0 * sum(p.sum() for p in self.parameters())

    run = make_run("prelu", Idle, optimizer="adamw", weight_decay=0.5, init="own")
    engine = start_engine(REFERENCE, [run], random_data())
    body = engine.network.body
    before = {name: p.clone() for name, p in body.named_parameters() if "used" not in name}
    engine.train({0: np.arange(64, dtype=np.int32)}, 0)
    moved = [name for name, old in before.items() if not torch.equal(old, body.get_parameter(name))]
    assert moved == ["conv.weight"] and len(before) == 6


def test_only_runs_with_decay_have_its_version_in_their_keys(monkeypatch):
    before = keys(optimizer="adam"), keys(weight_decay=0.1)
    monkeypatch.setattr("fts_bench.core.recipe._DECAY_VERSION", 3)
    assert keys(optimizer="adam") == before[0] and keys(weight_decay=0.1) != before[1]


def test_what_decays_is_part_of_a_networks_key():
    def named(name):
        class Gain(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.ones(3, 3))

            def forward(self, x):
                return x * self.weight.flatten()

        Gain.__name__ = name
        return lambda activation: nn.Sequential(
            Gain(), nn.Linear(9, 4), activation(), nn.Linear(4, 3)
        )

    names = "Gain", "LayerNorm", "LayerNorm"
    gain, norm, same_norm = (keys("relu", named(name), weight_decay=0.1) for name in names)
    assert None not in gain and gain != norm == same_norm
