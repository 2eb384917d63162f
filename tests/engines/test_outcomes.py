"""Each run's score on each example."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax
from support import (
    CPU,
    REFERENCE,
    as_quantities,
    cuda_backend,
    make_run,
    random_data,
    run_alone,
    start_engine,
)

from fts_bench.core.dataset import TEXT_SAMPLE
from fts_bench.core.example_scores import unpack_scores
from fts_bench.core.records import MeasurementPlan
from fts_bench.data.load import load_dataset
from fts_bench.data.prepare import with_validation
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.regression import Regression
from fts_bench.tasks.text import Text

DATA = random_data()


@pytest.mark.parametrize("engine", ["cpu", "reference", "cuda"])
def test_every_engine_gives_each_examples_loss_and_answer(engine):
    backend = {"cpu": lambda: CPU, "reference": lambda: REFERENCE, "cuda": cuda_backend}[engine]()
    runs = [make_run("fts", "12", seed) for seed in range(2 if engine == "cuda" else 1)]
    data = replace(DATA, test=random_data(examples=300, seed=1).train)  # several batches
    started = start_engine(backend, runs, data)
    scores = started.evaluate_each(data.test)
    for index in range(len(runs)):
        first, bias, last, last_bias = started.weights(index)
        x = data.test.inputs / 255 @ first.T + bias
        logits = (np.where(x > 0, x / (1 + np.exp(-x)), 0) - 0.2) @ last.T + last_bias
        losses = -log_softmax(logits, 1)[np.arange(300), data.test.labels]
        assert scores.loss[index] == pytest.approx(losses, abs=1e-4)
        assert (scores.correct[index] == (logits.argmax(1) == data.test.labels)).all()


def quantities():
    return Regression(as_quantities(DATA), True)


@pytest.mark.parametrize(
    ("model", "task", "engine"),
    [
        ("12", lambda: Classification(with_validation(DATA, 20), True), "auto"),
        ("12", quantities, "reference"),
        ("12", quantities, "auto"),
        ("gpt", lambda: Text(load_dataset(TEXT_SAMPLE), True), "reference"),
    ],
)
def test_outcomes_average_to_the_runs_values_and_come_back_from_the_store(model, task, engine):
    run = make_run("relu", model, task=(task := task()), epochs=1, steps=2, batch_size=4)
    run = replace(run, plan=MeasurementPlan(metric="loss"))
    (fresh,), (stored,) = (run_alone([run], engine=engine) for _ in range(2))
    assert stored.cached and stored.outcomes == fresh.outcomes
    assert len(fresh.outcomes) == len(task.metrics) * (2 if task.data.validation else 1)
    for name, text in fresh.outcomes.items():
        assert len(unpack_scores(text)) == len(getattr(task.data, name.split("_")[0]))
        assert unpack_scores(text).mean() == pytest.approx(getattr(fresh, name), rel=1e-5)


def test_a_run_that_lacks_them_is_trained_again_only_when_they_are_needed():
    without = make_run("relu", "12", epochs=1)
    on_own_data = replace(without, task=Classification(without.data, True))
    (old,) = run_alone([without])
    assert not old.outcomes and run_alone([on_own_data])[0].cached
    (new,), (again,) = (
        run_alone([replace(on_own_data, plan=MeasurementPlan(by_example=True))]) for _ in range(2)
    )
    assert new.outcomes and new.repeats(old) and not new.cached and again.cached
