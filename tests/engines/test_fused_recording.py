"""Recording a training pass on the CPU, and replaying it."""

import os
import random

import numpy as np
import pytest
import torch
from fused_cases import ADAMW, IMAGES, LEARNER, TEXT, job_of, run_of, state_of, trained
from torch import nn
from torch.utils.checkpoint import checkpoint

from fts_bench.engines.contract import Backend, KernelConflict
from fts_bench.engines.fused.cpu.recorded_pass import RecordedPass
from fts_bench.engines.fused.cpu.recording import Recording
from fts_bench.engines.registry import FUSED

CPU = Backend(FUSED, "cpu", "cpu")
MIN_STEPS = "fts_bench.engines.fused.cpu.engine._MIN_RECORDED_STEPS"
STEPS_BETWEEN_CHECKS = "fts_bench.engines.fused.cpu.engine._STEPS_BETWEEN_CHECKS"


@pytest.mark.parametrize(
    ("model", "activation", "task"),
    [("gpt-2x40", "swish", TEXT), ("gpt-glu-1x64", LEARNER, TEXT), ("resnet-8", LEARNER, IMAGES)],
)
def test_replaying_changes_no_bit(any_size, monkeypatch, model, activation, task):
    run = run_of(model, activation, task=task, batch_size=6, **ADAMW)
    plain, plain_losses = trained(CPU, [run])
    monkeypatch.setattr(MIN_STEPS, 0)
    replayed, replayed_losses = trained(CPU, [run], (1, 3, None))

    assert plain.recorded_pass is None and replayed.recorded_pass is not None
    np.testing.assert_array_equal(plain_losses, replayed_losses)
    assert torch.equal(state_of(plain), state_of(replayed))


def small_cnn(activation):
    return nn.Sequential(
        nn.Conv2d(2, 6, 3),
        nn.BatchNorm2d(6),
        activation(6),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(24, 5),
    )


def ready_made_cnn():
    return small_cnn(lambda width: nn.ReLU())


class Habitual(nn.Module):
    """Applies `habit(self, x)` to its hidden values."""

    def __init__(self, activation, habit):
        super().__init__()
        self.first, self.act, self.last = nn.Linear(72, 19), activation(), nn.Linear(19, 5)
        self.habit, self.calls, self.peak = habit, 0, torch.tensor(100.0)
        self.generator = torch.Generator().manual_seed(0) if habit is draws_its_own else None

    def forward(self, images):
        return self.last(self.habit(self, self.act(self.first(images.flatten(1)))))


def counts_steps(net, x):
    net.calls += net.training
    return 2 * x if net.calls > 5 else x


def counts_evaluations(net, x):
    net.calls += not net.training
    return 2 * x if net.calls else x


def replaces_a_tensor(net, x):
    net.peak = torch.maximum(net.peak, x.detach().max())
    return x


def writes_to_a_tensor(net, x):
    return x * net.peak.mul_(0.9) / 100


def draws_its_own(net, x):
    return x * torch.rand((), generator=net.generator)


def clips_its_weights(net, x):
    with torch.no_grad():
        net.last.weight.mul_(0.9)
    return x


def packs_sequences(net, x):
    lengths = 19 - (x[:, 0] > 100).long()
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    return x + packed.data.mean()


def checkpoints_a_random_branch(net, x):
    def branch(x):
        return x * (torch.rand(()) + 0.9).floor()

    return x + checkpoint(branch, x, use_reentrant=False)


def writes_to_a_new_constant(net, x):
    mask = torch.tensor([1.0] * 19)
    mask[torch.randperm(19)[:4]] = 0
    return x * mask


def with_habit(habit):
    return lambda activation: Habitual(activation, habit)


# Whether each network is still replayed at the end of its run. Most of the others would pass a
# comparison on the first steps.
USER_NETWORKS = {
    "a CNN with dropout": (small_cnn, True),
    "ready-made": (ready_made_cnn, True),
    "clips its weights": (with_habit(clips_its_weights), True),
    "writes to a new constant": (with_habit(writes_to_a_new_constant), True),
    "checkpoints a random branch": (with_habit(checkpoints_a_random_branch), False),
    "counts steps": (with_habit(counts_steps), False),
    "counts evaluations": (with_habit(counts_evaluations), False),
    "replaces a tensor": (with_habit(replaces_a_tensor), False),
    "writes to a tensor": (with_habit(writes_to_a_tensor), False),
    "draws its own numbers": (with_habit(draws_its_own), False),
    "packs sequences": (with_habit(packs_sequences), False),
    "draws in Python": (with_habit(lambda net, x: x if random.random() < 0.95 else -x), False),
    "branches on a value": (with_habit(lambda net, x: x if x.max() < 100 else -x), False),
    "reads a list": (with_habit(lambda net, x: x if x.tolist()[0][0] < 100 else -x), False),
    "is sparse": (with_habit(lambda net, x: x.to_sparse().to_dense()), False),
}


@pytest.mark.parametrize("name", USER_NETWORKS)
def test_user_code_is_replayed_only_if_every_step_is_alike(any_size, monkeypatch, name):
    build, is_replayed = USER_NETWORKS[name]
    run = run_of(build)
    plain, plain_losses = trained(CPU, [run], (3, None))
    monkeypatch.setattr(MIN_STEPS, 0)
    monkeypatch.setattr(STEPS_BETWEEN_CHECKS, 2)
    engine, losses = trained(CPU, [run], (3, None))

    assert plain.recorded_pass is None
    assert (engine.recorded_pass is not None) == is_replayed
    np.testing.assert_array_equal(plain_losses, losses)
    assert torch.equal(state_of(plain), state_of(engine))


def test_an_evaluation_that_writes_to_a_parameter_does_not_change_the_run():
    run = run_of(with_habit(clips_its_weights))
    engine = FUSED.start(job_of(CPU, [run]))
    before = state_of(engine)
    engine.evaluate(run.data.test)
    assert torch.equal(state_of(engine), before)


def test_a_change_that_no_snapshot_shows_ends_the_run(any_size, monkeypatch):
    monkeypatch.setattr(MIN_STEPS, 0)
    monkeypatch.setattr(STEPS_BETWEEN_CHECKS, 2)
    monkeypatch.setenv("GAIN", "1")
    run = run_of(with_habit(lambda net, x: x * float(os.getenv("GAIN"))))
    engine, order = FUSED.start(job_of(CPU, [run])), {0: np.arange(24)}
    engine.train(order, 0)
    monkeypatch.setenv("GAIN", "2")
    with pytest.raises(KernelConflict, match="changes its calls"):
        engine.train(order, 3)


def test_a_replay_reuses_the_memory_of_dead_tensors_only():
    x, recording = torch.ones(100), Recording()
    with recording.capture():
        kept_by_a_view = (x + 1)[50:]
        y, addresses = x, set()
        for _ in range(10):
            y = (y * 2).add_(1)
            addresses.add(y.data_ptr())
    x.fill_(0)
    recording.replay()
    assert len(addresses) == 2
    assert kept_by_a_view.eq(1).all() and y.eq(1023).all()


@pytest.mark.parametrize(
    ("transform", "can_replay"),
    [
        (lambda x: x.tanh(), True),
        (lambda x: x + torch.rand(()), True),
        (lambda x: x if x.sum() < 1000 else -x, False),
        (lambda x: x * x.tolist()[0], False),  # no operator shows this, so only the check can
    ],
)
def test_a_pass_that_a_replay_cannot_follow_is_rejected(transform, can_replay):
    weight = torch.ones(3, requires_grad=True)

    def backpropagate(inputs, targets):
        weight.grad = None
        loss = (weight * transform(inputs) - targets).square().sum()
        loss.backward()
        return loss.detach(), targets.sum()

    batch, other_batch = torch.arange(12.0).view(2, 2, 3)
    recorded_pass = RecordedPass(backpropagate, [weight], batch)
    assert recorded_pass.matches(backpropagate, other_batch) == can_replay
