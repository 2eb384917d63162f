"""Recording a training pass on the CPU, and replaying it."""

import numpy as np
import pytest
import torch
from fused_cases import ADAMW, IMAGES, LEARNER, TEXT, run_of, state_of, trained
from torch import nn

from fts_bench.engines.contract import Backend
from fts_bench.engines.fused.cpu.recorded_pass import RecordedPass
from fts_bench.engines.fused.cpu.recording import Recording
from fts_bench.engines.registry import FUSED

CPU = Backend(FUSED, "cpu", "cpu")
MIN_STEPS = "fts_bench.engines.fused.cpu.engine._MIN_RECORDED_STEPS"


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


def test_user_code_is_never_recorded(any_size, monkeypatch):
    monkeypatch.setattr(MIN_STEPS, 0)
    engine, _ = trained(CPU, [run_of("gpt-1x32", nn.SiLU, task=TEXT, batch_size=15, **ADAMW)])
    assert engine.mode is not None and engine.recorded_pass is None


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
        (lambda x: x + 0 * torch.rand(()), False),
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
