"""Correlated examples, such as one patient's, count as fewer in the sampling error."""

import numpy as np
import pytest

from fts_bench.core.dataset import Dataset, Split
from fts_bench.core.metric import ACCURACY, SQUARED_ERROR
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.regression import Regression
from fts_bench.tasks.sampling_error import effective_count

PATIENTS = np.repeat(np.arange(10), 40)


def by_patient(labels):
    """Return a data set of 10 patients with 40 examples each."""
    split = Split(labels[:, None], labels, PATIENTS)
    return Dataset("", split, split, (1,), 2)


def test_a_group_counts_once_only_as_far_as_its_values_agree():
    assert effective_count(PATIENTS % 2, PATIENTS) == pytest.approx(9, abs=0.1)
    assert effective_count(np.arange(400) % 2, PATIENTS) == 400
    assert effective_count(PATIENTS % 2, np.arange(400)) == pytest.approx(400)
    assert effective_count(np.ones(400), PATIENTS) == 400


def test_one_guess_for_each_patient_seldom_counts_as_learning():
    random, classified, regressed = np.random.RandomState(0), 0, 0
    for _ in range(1000):
        labels, guesses = random.randint(2, size=(2, 10))[:, PATIENTS]
        trivial = Classification(by_patient(labels)).trivial(ACCURACY)
        classified += trivial.beaten_by(100 * np.mean(labels == guesses))
        targets, guesses = random.randn(2, 10)[:, PATIENTS]
        trivial = Regression(by_patient(targets)).trivial(SQUARED_ERROR)
        regressed += trivial.beaten_by(np.square(targets - guesses / 2).mean())
    assert classified < 25 and regressed < 25


def test_few_groups_are_not_blamed_on_extreme_targets():
    targets = np.random.RandomState(0).randn(10)[PATIENTS]
    assert "too few groups" in Regression(by_patient(targets)).trivial(SQUARED_ERROR).doubt
