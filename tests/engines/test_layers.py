"""The probes of --layers: what they measure, and that they leave training alone."""

from dataclasses import astuple, replace
from functools import partial

import numpy as np
import pytest
import torch
from fused_cases import ADAMW, LEARNER, TEXT, job_of, run_of, users
from support import CPU, CUDA_DEVICE, REFERENCE, cuda_backend, make_run, numbers
from torch import nn
from torch.utils.checkpoint import checkpoint

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.records import MeasurementPlan
from fts_bench.engines import registry
from fts_bench.engines.contract import Backend
from fts_bench.engines.trainer import train_job
from fts_bench.util import seeding

FUSED = Backend(registry.FUSED, "cpu", "cpu")
PLAN = MeasurementPlan(layers=True, layer_history=True)


def measured(backend, *runs):
    return train_job(job_of(backend, [replace(run, plan=PLAN) for run in runs]))


def at_the_start(activation):
    run = replace(run_of("12-10", batch_size=60), activation=parse_activation(activation))
    (record,) = measured(REFERENCE, replace(run, program=None))
    return record.layer_history[0].layers


def table_of(record):
    return np.array([[astuple(layer) for layer in probe.layers] for probe in record.layer_history])


def test_the_first_probe_is_what_numpy_gives_for_the_initial_weights():
    run = make_run("relu", model="33-17", epochs=1)
    (record,) = measured(CPU, run)

    test = run.data.test
    shapes = (33, 37), (17, 33), (7, 17)
    weights = [seeding.initial_weights(0, n, shape, "xavier") for n, shape in enumerate(shapes)]
    first = np.maximum(test.inputs / 255 @ weights[0].T, 0)
    second = np.maximum(first @ weights[1].T, 0)
    odds = np.exp(second @ weights[2].T)
    error = odds / odds.sum(1, keepdims=True) - np.eye(7)[test.labels]
    second_gradient = error @ weights[2] * (second > 0)
    first_gradient = second_gradient @ weights[1] * (first > 0)

    probe = record.layer_history[0]
    assert (probe.step, probe.examples) == (0, len(test))
    expected = (first, first_gradient), (second, second_gradient)
    for layer, (outputs, gradient) in zip(probe.layers, expected, strict=True):
        flat = outputs == 0
        shares = 100 * flat.all(0).mean(), 100 * flat.mean()
        norm = np.sqrt((gradient**2).sum(1).mean())
        assert astuple(layer) == pytest.approx((*shares, outputs.mean(), outputs.std(), norm), 1e-4)


@pytest.mark.parametrize(
    "formula", ["sigmoid(x+12)", "sigmoid(x-12)", "1000*sigmoid(x+12)", "tanh(x/10-8)"]
)
def test_a_saturated_activation_is_flat_though_its_slope_is_not_zero(formula):
    assert at_the_start(formula)[0].flat_units == 100


@pytest.mark.parametrize("activation", ["sigmoid", "lrelu:0.01", "exp(x)", partial(nn.Softmax, 1)])
def test_a_slope_that_can_learn_is_not_flat(activation):
    assert at_the_start(activation)[0].flat_pairs < 1


@pytest.mark.parametrize(
    ("clamped", "plain"), [("exp(min(x,10))", "exp(x)"), ("min(relu(x),100)**2", "relu2")]
)
def test_a_clamp_that_is_never_reached_changes_nothing(clamped, plain):
    assert at_the_start(clamped)[0].flat_pairs == at_the_start(plain)[0].flat_pairs < 80


@pytest.mark.parametrize("formula", ["sigmoid(20*x)", "relu(x)**2"])
def test_the_flat_share_does_not_depend_on_the_activations_scale(formula):
    shares = {at_the_start(f"{scale}*{formula}")[0].flat_pairs for scale in (1e-4, 1, 300)}
    assert len(shares) == 1 and 10 < shares.pop() < 80


@pytest.mark.parametrize(
    ("backend", "run"),
    [
        (CPU, lambda: make_run("pfts", epochs=2)),
        (FUSED, lambda: run_of("resnet-8", "prelu", batch_size=16)),
        (FUSED, lambda: run_of("gpt-glu", LEARNER, task=TEXT, **ADAMW)),
        (FUSED, lambda: run_of(users("dropout"))),
        (REFERENCE, lambda: run_of(users("python's chance"), LEARNER)),
        (REFERENCE, lambda: run_of(users("rebinds a buffer"))),
    ],
    ids=["dense", "resnet", "gated", "random", "python's random", "buffer"],
)
def test_measuring_changes_no_bit_of_the_result(backend, run):
    assert_unchanged_by_measuring(backend, [run()])


def assert_unchanged_by_measuring(backend, runs):
    records = measured(backend, *runs)
    assert list(map(numbers, records)) == list(map(numbers, train_job(job_of(backend, runs))))
    for run, record in zip(runs, records, strict=True):
        steps = [probe.step for probe in record.layer_history]
        assert (steps[0], steps[-1]) == (0, run.steps) and len(steps) > 2
        assert np.isfinite(table_of(record)).all()
        assert record.layer_history[0].layers != record.layer_history[-1].layers
    return records


@pytest.mark.parametrize("engine", ["cuda", "fused"])
def test_each_run_of_a_gpu_stack_gets_the_references_probes(engine):
    backend = cuda_backend()
    if engine == "fused":
        backend = Backend(registry.FUSED_ON_GPU, CUDA_DEVICE, "test")
    first = run_of("12", LEARNER, init="xavier", batch_size=30)
    runs = [first, replace(first, seed=1)]
    for run, record in zip(runs, assert_unchanged_by_measuring(backend, runs), strict=True):
        (expected,) = measured(REFERENCE, run)
        np.testing.assert_allclose(table_of(record), table_of(expected), rtol=1e-3, atol=1e-5)


def test_a_run_that_diverges_keeps_its_earlier_probes():
    (record,) = measured(CPU, make_run("relu2", lr=1e6, epochs=2))
    last_step = record.diverged_at * record.steps_per_epoch
    assert record.layer_history[0].layers[0].gradient_norm > 0
    assert all(probe.step < last_step for probe in record.layer_history)
    assert record.under(PLAN) == record


class Hidden(nn.Module):
    """One hidden layer, which `apply(network, hidden values)` completes."""

    def __init__(self, activation, apply):
        super().__init__()
        self.first, self.act, self.last = nn.Linear(72, 9), activation(9), nn.Linear(9, 5)
        self.norm, self.complete, self.steps = nn.BatchNorm1d(9), apply, 0

    def forward(self, images):
        self.steps += self.training
        return self.last(self.complete(self, self.first(images.flatten(1))))


def probes_of(apply, activation="relu"):
    (record,) = measured(REFERENCE, run_of(lambda act: Hidden(act, apply), activation))
    return [probe.layers[0] for probe in record.layer_history]


def test_batch_norm_uses_the_probes_own_statistics():
    start = probes_of(lambda net, x: net.act(net.norm(100 * x)), "1*x")[0]
    assert (start.output_mean, start.output_std) == pytest.approx((0, 1), abs=1e-3)


def test_a_probe_sees_what_the_network_has_counted():
    probes = probes_of(lambda net, x: net.act(x - 1000 * (net.steps > 3)))
    assert probes[0].flat_units < 100 and probes[-1].flat_units == 100


def test_the_gradient_is_only_what_passes_through_the_activation():
    assert probes_of(lambda net, x: x + net.act(x), "relu(x-1000)")[0].gradient_norm == 0


def test_an_activation_may_work_in_place():
    def ignoring_the_result(net, x):
        net.act(x)
        return x

    in_place = partial(nn.ReLU, inplace=True)
    assert probes_of(ignoring_the_result, in_place) == probes_of(lambda net, x: net.act(x))


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_gradient_that_cannot_be_traced_is_not_reported_as_zero():
    start = probes_of(lambda net, x: checkpoint(net.act, x, use_reentrant=True))[0]
    assert start.gradient_norm is None and start.output_std > 0


def test_a_rough_curve_on_the_cuda_engine_is_the_references():
    run = run_of("12", "relu", init="xavier", batch_size=10, steps=2)
    run = replace(run, plan=MeasurementPlan(1, rough_curve=True))
    (ours,), (theirs,) = (train_job(job_of(each, [run])) for each in (cuda_backend(), REFERENCE))
    assert [point.test_subset for point in ours.history] == [10, None]
    losses = [[point.test_loss for point in record.history] for record in (ours, theirs)]
    torch.testing.assert_close(*losses, rtol=1e-4, atol=0)
