"""The fast engines against the reference. Without a GPU, Triton's interpreter runs the kernels."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    CPU,
    REFERENCE,
    as_quantities,
    cuda_backend,
    make_job,
    make_run,
    numbers,
    random_data,
    start_engine,
)

from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.core.records import MeasurementPlan
from fts_bench.engines.trainer import train_job
from fts_bench.util import seeding

ACTIVATIONS = [*CATALOGUE, "x*tanh(exp(x))", "x + sin(t*x)**2:0.7", "sqrt(x*x + 1) - atan(x)"]
EPSILON = np.finfo(np.float32).eps


@pytest.fixture(autouse=True)
def no_self_check_when_interpreted(monkeypatch):
    """It is slow there, and test_cuda.py tries it."""
    if not torch.cuda.is_available() and find_spec("triton"):
        monkeypatch.setattr("fts_bench.engines.cuda.self_check.check", lambda *_: None)


def reference_weights(run, data, order, dtype):
    engine = start_engine(REFERENCE, [run], data)
    engine.network.to(dtype)
    scores = engine.train({run.seed: order}, 0)
    return engine, scores


def assert_agree(backend, runs, data, examples):
    """The engine may be a few times further from float64 than PyTorch's float32 is."""
    orders = {
        run.seed: seeding.batch_order(run.seed, 0, len(data.train))[:examples] for run in runs
    }
    fast = start_engine(backend, runs, data)
    trained, tested = fast.train(orders, 0), fast.evaluate(data.test)
    for index, run in enumerate(runs):
        exact, exact_scores = reference_weights(run, data, orders[run.seed], torch.float64)
        single, _ = reference_weights(run, data, orders[run.seed], torch.float32)
        triples = zip(fast.weights(index), single.weights(0), exact.weights(0), strict=True)
        for ours, theirs, right in triples:
            allowed = 8 * max(np.abs(theirs - right).max(), EPSILON * np.abs(right).max())
            assert np.abs(ours - right).max() <= allowed, run.activation.name
        np.testing.assert_allclose(trained.loss[index], exact_scores.loss[0], rtol=5e-6)
        np.testing.assert_array_equal(trained.correct[index], exact_scores.correct[0])
        np.testing.assert_allclose(fast.learned(index), exact.learned(0), rtol=5e-6)
        expected = exact.evaluate(data.test)
        assert tested.loss[index].sum() == pytest.approx(expected.loss.sum(), rel=5e-6)
        assert tested.correct[index].sum() == expected.correct.sum()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_cpu_engine_follows_the_reference(activation):
    data, run = random_data(), make_run(activation, "70-33-17", seed=3, batch_size=32)
    assert_agree(CPU, [run], data, 32)
    assert_agree(CPU, [run], data, 150)


@pytest.mark.parametrize("recipe", [{}, {"momentum": 0.9}, {"batch_size": 128}])
def test_cpu_engine_follows_the_reference_with_no_zeros_to_skip(recipe):
    run = make_run("swish", "144-112-80-48", dropout=0, lr=0.01, **recipe)
    assert_agree(CPU, [run], random_data(pixels=False), 150)


@pytest.mark.parametrize(
    ("activation", "model", "recipe"),
    [
        ("fts", "70-33-17", {}),
        ("swish", "1", {"dropout": 0, "batch_size": 13}),
        ("pfts", "20-20", {"dropout": 0, "momentum": 0.9, "lr_schedule": "cosine"}),
    ],
)
def test_cpu_engine_follows_the_reference_in_regression(activation, model, recipe):
    run = make_run(activation, model, lr=0.01, **{"batch_size": 32} | recipe)
    assert_agree(CPU, [run], as_quantities(random_data(pixels=False)), 150)


# Not Hypothesis, whose examples change with any constant in the package: in a few shapes a value
# cancels to nearly 0, where no relative bound holds.
@pytest.mark.parametrize("seed", range(20))
def test_cpu_engine_takes_any_shape(seed):
    random = np.random.RandomState(seed)

    def size(least, most):
        """One time in four, at an end of its range."""
        end = random.rand() < 0.25
        return int(random.choice([least, most]) if end else random.randint(least, most + 1))

    widths = [size(1, 330) for _ in range(size(1, 4))]
    features, classes, batch_size = size(1, 200), size(2, 40), size(1, 200)
    dropout, pixels = random.choice([0, 0.2, 0.5, 0.9]), random.rand() < 0.5
    activation = ["pfts", "fts", "swish"][seed % 3]
    data = random_data(2 * batch_size + 1, features, classes, pixels)
    model = "-".join(map(str, widths))
    run = make_run(activation, model, batch_size=batch_size, dropout=dropout, lr=0.01, init="he")
    assert_agree(CPU, [run], data, len(data.train))


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    widths=st.lists(st.integers(1, 600), min_size=1, max_size=3),
    batch_size=st.integers(1, 150),
    cores=st.integers(2, 4),
    activation=st.sampled_from(["pfts", "fts", "swish"]),
)
def test_cores_that_share_a_run_change_no_bit(widths, batch_size, cores, activation):
    data = random_data(12 * batch_size + 1, 150)
    run = make_run(activation, "-".join(map(str, widths)), batch_size=batch_size, lr=0.01)

    def outcome(backend):
        engine, scores = start_engine(backend, [run], data), []
        for epoch in range(3):
            scores += engine.train({0: seeding.batch_order(0, epoch, len(data.train))}, 13 * epoch)
            scores += engine.evaluate(data.test)
        return [*scores, *engine.weights(0), engine.learned(0)]

    np.testing.assert_equal(outcome(replace(CPU, cores=cores)), outcome(CPU))


@pytest.mark.parametrize("examples", [32, 75], ids=["one step", "with a partial batch"])
def test_cuda_engine_follows_the_reference_in_a_mixed_stack(examples):
    runs = [
        make_run(activation, "70-17", seed=place % 3, batch_size=32, lr=0.1 / (1 + place % 2))
        for place, activation in enumerate(ACTIVATIONS)
    ]
    # Activations that learn several parameters cannot share a stack with the others.
    several = [run for run in runs if len(run.activation.parameters) > 1]
    others = [run for run in runs if len(run.activation.parameters) <= 1]
    for stack in (several, others):
        assert_agree(cuda_backend(), stack, random_data(), examples)


@pytest.mark.parametrize(
    ("model", "batch_size", "classes", "dropout"), [("130-1-65", 140, 3, 0.2), ("5", 7, 70, 0)]
)
def test_cuda_engine_takes_awkward_shapes(model, batch_size, classes, dropout):
    data = random_data(2 * batch_size + 3, 67, classes, pixels=False)
    runs = [make_run(a, model, batch_size=batch_size, dropout=dropout) for a in ("prelu", "swish")]
    assert_agree(cuda_backend(), runs, data, len(data.train))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_diverging_run_leaves_its_neighbours_alone():
    data, backend = random_data(100), cuda_backend()
    sound, wild = make_run("pfts", epochs=2), make_run("relu2", epochs=2, lr=1e20)
    (alone,) = train_job(make_job(backend, [sound], data, MeasurementPlan(1)))
    broken, beside = train_job(make_job(backend, [wild, sound], data, MeasurementPlan(1)))
    assert broken.status == "diverged" and broken.test_accuracy is None
    assert numbers(beside) == numbers(alone)


def test_a_stack_that_does_not_fit_is_split(monkeypatch):
    backend, data = cuda_backend(), random_data(40)
    from fts_bench.engines.cuda import engine

    job = make_job(backend, [make_run("relu", "9", seed, epochs=1) for seed in range(3)], data)
    whole, stack, sizes = train_job(job), engine.Stack, []

    def small_card(job):
        if len(job.runs) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        sizes.append(len(job.runs))
        return stack(job)

    monkeypatch.setattr(engine, "Stack", small_card)
    assert list(map(numbers, train_job(job))) == list(map(numbers, whole))
    assert sizes == [1, 2]


@pytest.mark.parametrize("backend", [CPU, REFERENCE], ids=["cpu", "reference"])
def test_evaluating_often_changes_nothing(backend):
    data, run = random_data(700), make_run("fts", epochs=3)
    (rare,), (often,) = (
        train_job(make_job(backend, [run], data, MeasurementPlan(n))) for n in (0, 5)
    )
    assert len(often.history) == 15 and len(rare.history) == 1
    assert numbers(often.under(MeasurementPlan())) == numbers(rare)


@pytest.mark.parametrize("backend", [CPU, REFERENCE], ids=["cpu", "reference"])
def test_divergence_is_recorded(backend):
    (record,) = train_job(
        make_job(backend, [make_run("relu2", lr=1e6)], random_data(), MeasurementPlan(1))
    )
    assert record.status == "diverged" and record.test_accuracy is None
    assert 0 < record.diverged_at <= 2


def test_layer_statistics_agree_between_engines():
    data, run = random_data(), make_run("pfts", epochs=1)
    (fast,), (slow,) = (
        train_job(make_job(b, [run], data, MeasurementPlan(1, True))) for b in (CPU, REFERENCE)
    )
    assert len(fast.layers) == 2
    for ours, theirs in zip(fast.layers, slow.layers, strict=True):
        assert vars(ours) == pytest.approx(vars(theirs), rel=1e-4)
        assert ours.dead_units <= ours.zero_gradients and 10 < ours.zero_gradients < 100
