"""Whole runs on the fused engine, against the reference."""

import numpy as np
import pytest
import torch
from fused_cases import (
    ADAMW,
    HABITS,
    IMAGES,
    LEARNER,
    MOMENTUM,
    SCHEDULE,
    TEXT,
    assert_follows_reference,
    assert_run_follows_reference,
    run_of,
    state_of,
    trained,
    users,
)
from support import QUICK, outcome
from torch import nn

import fts_bench
from fts_bench.engines.contract import Backend
from fts_bench.engines.fused.cpu import attention
from fts_bench.engines.registry import FUSED

CPU = Backend(FUSED, "cpu", "cpu")
LABELS = IMAGES.data.train.labels


def used_kernels(engine):
    """For each layer, whether the kernels replaced it in each case that it met in training."""
    return [list(map(bool, layer.bindings[True].values())) for layer in engine.layers]


@pytest.mark.parametrize(("model", "activation"), [("gpt", "swish"), ("gpt-glu", LEARNER)])
def test_a_transformer(model, activation):
    run = run_of(model, activation, task=TEXT, batch_size=6, **ADAMW | SCHEDULE)
    assert used_kernels(assert_follows_reference(CPU, [run])) == [[True]] * 4


def test_no_bit_depends_on_slices_or_evaluations():
    run = run_of("gpt-glu", LEARNER, task=TEXT, batch_size=6, **ADAMW)
    (whole, losses), (sliced, sliced_losses) = (
        trained(CPU, [run]),
        trained(CPU, [run], (1, 3, None)),
    )
    np.testing.assert_array_equal(losses, sliced_losses)
    assert torch.equal(state_of(whole), state_of(sliced))


@pytest.mark.parametrize("recipe", [{"clip": 0.1, "weight_decay": 0.1}, MOMENTUM, ADAMW | SCHEDULE])
def test_a_parameter_that_joins_late_keeps_its_own_count(any_size, recipe):
    assert_follows_reference(CPU, [run_of(users("counts its calls"), LEARNER, **recipe)], 1e-4)


def test_assigning_to_data_leaves_the_kernels_out(any_size):
    record = assert_run_follows_reference(CPU, run_of(users("assigns to data"), LEARNER))
    assert record.engine == "reference" and "uses Tensor.data" in record.engine_reason


@pytest.mark.parametrize("habit", sorted(HABITS.keys() - {"assigns to data"}))
def test_a_users_habits(any_size, habit):
    assert used_kernels(assert_follows_reference(CPU, [run_of(users(habit), LEARNER)], 1e-4)) == [
        [True]
    ]


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Awkward(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.act, self.last = Doubled(6, 8), activation(8), nn.Linear(72, 5)
        self.block = nn.TransformerEncoderLayer(8, 2, 13, 0, activation(13), batch_first=True)
        self.first.weight.data = self.first.weight.data.t().contiguous().t()
        self.places = nn.Embedding(12, 8, sparse=True)
        self.act.register_forward_hook(lambda module, args, out: out + 1)
        self.first.bias.register_hook(lambda gradient: -gradient)

    def forward(self, images):
        x = self.first(images.flatten(1, 2)).mul_(0.7) + self.places(torch.arange(12))
        x = self.block(self.act(x).sub_(0.5)) @ self.first.weight
        return self.last(x.view(len(x), -1))


def test_hooks_subclasses_shared_weights_and_pytorchs_own_transformer(any_size, monkeypatch):
    seen, forward = [], attention.FusedAttention.forward
    monkeypatch.setattr(attention.FusedAttention, "forward", lambda x: seen.append(1) or forward(x))
    engine = assert_follows_reference(CPU, [run_of(Awkward, LEARNER)], 1e-4)
    assert used_kernels(engine) == [[True], [True]] and seen


@pytest.mark.parametrize("inplace", [False, True])
def test_a_seed_gives_the_same_masks_after_a_convolution(any_size, inplace):
    def network(activation):
        # The second has no kernel of ours, and runs channels last in PyTorch's.
        layers = nn.Conv2d(2, 16, 3, padding=1), activation(), nn.Conv2d(16, 4, 3, groups=2)
        return nn.Sequential(*layers, nn.Dropout(0.4, inplace), nn.Flatten(), nn.Linear(64, 5))

    assert used_kernels(assert_follows_reference(CPU, [run_of(network)], 1e-4)) == [[True]]


class Overwrites(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.act = nn.Linear(72, 5), activation()

    def forward(self, images):
        x = self.first(images.flatten(1))
        x += self.act(x)  # PyTorch's ReLU keeps its output, and ours its input
        return x


def test_a_network_that_the_kernels_would_break_is_trained_again_without(any_size):
    record = assert_run_follows_reference(CPU, run_of(Overwrites, nn.ReLU))
    assert record.engine == "reference" and "fails with our kernels" in record.engine_reason


def test_such_a_run_is_stored_with_its_reason(any_size):
    options = QUICK | {"model": Overwrites, "dataset": (IMAGES.data.train.inputs, LABELS)}
    first, again = (fts_bench.train(nn.ReLU, jobs=1, **options).runs[0] for _ in range(2))
    assert again.cached and (again.engine, again.engine_reason) == (
        "reference",
        first.engine_reason,
    )


class Leaky(nn.Module):
    slope = 0.1

    def forward(self, x):
        return torch.where(x > 0, x, self.slope * x * (2 if x.dim() == 4 else 1))


class Meddles(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.last, self.calls = nn.Linear(6, 6), nn.Linear(72, 5), 0
        self.on_images, self.annealed = activation(), activation()

    def forward(self, images):
        self.calls += self.training
        self.annealed.slope = 0.1 if self.calls < 4 else 0.11
        return self.last(self.annealed(self.on_images(self.first(images)).flatten(1)))


def test_a_layer_that_is_unlike_its_trace_stays_as_it_is_written(any_size):
    assert used_kernels(assert_follows_reference(CPU, [run_of(Meddles, Leaky)], 1e-4)) == [
        [False],
        [True, False],
    ]


def test_an_untraced_activation_a_clip_and_any_number_of_jobs():
    def centred(x):
        return (x - x.mean()).relu()

    options = QUICK | {
        "model": "700-700",
        "batch_size": 48,
        "seeds": 1,
        "clip": 1,
        "no_cache": True,
    }
    one, two = (fts_bench.train([centred, "swish"], jobs=jobs, **options) for jobs in (1, 2))
    assert {run.engine for run in one.runs} == {"fused"} and outcome(one) == outcome(two)
