"""Regression, on targets whose noise is known."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
from support import TESTS, drawn_text
from torch import nn

import fts_bench
from fts_bench import InputError
from fts_bench.core.metric import SQUARED_ERROR
from fts_bench.data.choices import Choices
from fts_bench.data.load import load_dataset
from fts_bench.data.prepare import with_validation
from fts_bench.tasks.regression import Regression

RANDOM = np.random.RandomState(0)
X = RANDOM.uniform(-1, 1, (1000, 2))
# No straight line explains any of it, and a tenth of its variance is noise.
Y = 500 + 40 * (np.abs(X[:, 0]) + RANDOM.normal(0, (1 / 12 / 9) ** 0.5, 1000))
QUICK = {"model": "16", "dataset": (X, Y), "steps": 150, "lr": 0.05, "seeds": 3}
QUICK |= {"jobs": 1, "device": "cpu", "engine": "reference", "quiet": True}


def table(header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    Path("table.csv").write_text("\n".join([header, *rows]))
    return "table.csv"


def test_the_activation_that_can_fit_the_curve_wins_in_every_export():
    result = fts_bench.compare("line=1*x", **QUICK | {"lr": [0.05, 1e-6]})
    relu, line = result.table
    assert relu.mean == pytest.approx(0.1, abs=0.03) and line.mean == pytest.approx(1, abs=0.1)
    assert (relu.lr, relu.best_rival, line.has_learned) == (0.05, True, False)
    (row,) = result.to_json()["comparisons"]
    assert (row["verdict"], row["metric"]) == ("worse", "loss") and row["difference"] > 0.7
    assert result.to_json()["margin"] == pytest.approx(0.025 * relu.mean)
    assert {run["test_accuracy"] for run in result.to_json()["runs"]} == {None}
    assert next(csv.DictReader(io.StringIO(result.to_text("csv"))))["task"] == "regress"
    for text in (result.to_text(), result.to_text("latex"), drawn_text(result.plot())):
        assert "MSE" in text and "nats" not in text and "ccuracy" not in text


def test_neither_the_unit_nor_the_order_of_the_targets_counts():
    data, other = load_dataset((X, Y)), load_dataset((X[::-1], 1e9 + 1000 * Y[::-1]))
    assert data.task == "regress" and np.array_equal(data.test.inputs, other.test.inputs)
    assert data.test.labels == pytest.approx(other.test.labels, abs=1e-5)
    assert (data.train.labels.mean(), data.train.labels.std()) == pytest.approx((0, 1), abs=1e-5)
    held = with_validation(data, 100).validation
    assert len(held) == 100 and held.labels.mean() == pytest.approx(0, abs=0.1)


def test_the_test_set_does_not_affect_the_scale():
    data = load_dataset(((X[:800], Y[:800]), (X[800:], Y[800:] + 10 * Y[:800].std())))
    assert data.test.labels.mean() == pytest.approx(10, abs=0.3)


def test_integer_targets_are_classes_or_quantities_as_the_user_says():
    case = TESTS / "cases/tables/whole_number_target.csv"
    found = [load_dataset(case, choices=Choices(task=t)) for t in ("classify", "regress")]
    assert [(data.task, data.classes) for data in found] == [("classify", 103), ("regress", 1)]
    halves = load_dataset((X, np.arange(1000) % 3 / 2), choices=Choices(task="classify"))
    assert halves.classes == 3
    photos = RANDOM.randint(0, 256, (200, 8, 8)), RANDOM.randint(18, 80, 200)
    assert load_dataset(photos).task == "classify"
    assert load_dataset(photos, choices=Choices(task="regress")).task == "regress"


def test_a_few_extreme_targets_leave_something_to_beat():
    targets = np.exp(np.linspace(-60, 1, 1000))
    trivial = Regression(load_dataset((X, targets))).trivial(SQUARED_ERROR)
    assert trivial.beaten_by(0.4 * trivial.level) and not trivial.beaten_by(0.9 * trivial.level)


def test_a_users_network_may_output_a_flat_vector_but_not_a_bounded_one():
    def build(*last):
        return lambda make: nn.Sequential(nn.Linear(2, 16), make(), nn.Linear(16, 1), *last)

    options = QUICK | {"seeds": 1, "steps": 10}
    plain, bare = (
        fts_bench.train(**options | {"model": build(*last)}) for last in ([], [nn.Flatten(0)])
    )
    assert plain.runs[0].test_loss == bare.runs[0].test_loss
    with pytest.raises(InputError, match=r"bounded output.*last relu"):
        fts_bench.train(**options | {"model": build(nn.ReLU())})


WORDS = np.array(["north", "south"])[np.arange(1000) % 2]


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (lambda: (X, Y), {"metric": "accuracy"}, "--metric is accuracy, but it must be loss"),
        (lambda: (X, np.append(Y[1:], np.inf)), {}, "the target 'inf'"),
        (lambda: (X, np.full(1000, 0.5)), {}, "nothing to predict"),
        (lambda: (X, WORDS), {"task": "regress"}, "the target 'north'"),
        (lambda: "mnist-5k", {"task": "regress"}, "the task of mnist-5k is classify"),
        (lambda: table("a,b,target", X[:, 0], Y, Y), {}, "'b' merely repeats"),
        (lambda: table("a,side,price", X[:, 0], WORDS, Y), {}, "--label-column price"),
        (lambda: table("a,price,side", X[:, 0], Y, WORDS), {"task": "regress"}, "--label-column"),
        (lambda: (X, Y), {"model": "resnet-8"}, "takes images"),
        (lambda: (X, np.append(Y[1:], -9999)), {}, "the one target -9999 makes"),
        (lambda: table("side,a,price", WORDS, X[:, 0], Y), {}, "--label-column price"),
        (lambda: table("x,y,z", *X.T, Y), {"task": "regress"}, "--label-column"),
        (lambda: table("year,a,target", range(1000), X[:, 0], Y), {}, "--keep-column year"),
    ],
    ids=range(13),
)
def test_unsuitable_data_and_options_are_refused(dataset, options, message):
    with pytest.raises(InputError, match=message):
        fts_bench.train(**QUICK | {"dataset": dataset()} | options)


def test_overfitting_is_reported_at_a_fixed_learning_rate_and_avoided_by_tuning():
    random = np.random.RandomState(1)
    x = random.normal(size=(250, 10))
    noisy = {"dataset": (x, x[:, 0] + random.normal(size=250)), "seeds": 2, "steps": 1000}
    given, tuned = (
        fts_bench.compare("gelu", "32-32", **noisy, lr=rate, quiet=True) for rate in (0.01, "auto")
    )
    assert {run.engine for run in given.runs} == {"cpu"}
    assert "overfitting" in given.conclusion and "overfitting" in given.to_text("latex")
    assert "overfitting" not in tuned.conclusion
    assert "short of the recipe" in given.conclusion and "shorter" not in given.conclusion
    picked = fts_bench.compare("gelu", "32-32", **noisy, lr=[0.01, 0.011], quiet=True)
    assert picked.runs[0].test_loss > 3 * picked.runs[0].history[-1].train_loss
    assert "overfitting" not in picked.conclusion
    assert all(a.mean < 0.8 * b.mean for a, b in zip(tuned.table, given.table, strict=True))


def test_train_shows_a_tiny_loss_with_two_digits():
    clean = {"dataset": (X, 3 * X[:, 0]), "model": "8", "steps": 2000, "seeds": 2}
    result = fts_bench.train("x", **clean, optimizer="sgd", lr=0.02, quiet=True)
    assert all(0 < run.test_loss < 1e-4 for run in result.runs)
    last = result.blocks()[0].rows[-1]
    assert all(re.fullmatch(r"\d\.\de-\d\d ± \d\.\de-\d\d", c.number) for c in last[1:]), last
