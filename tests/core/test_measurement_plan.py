"""After which training steps a `MeasurementPlan` evaluates a run."""

from itertools import pairwise

import numpy as np

from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan, milestones


def test_a_run_shorter_than_an_epoch_is_evaluated_as_if_it_had_ten():
    plan = MeasurementPlan(evaluations_per_epoch=4)
    steps = plan.steps(Recipe(epochs=1, steps=2000), steps_per_epoch=100_000)
    assert steps == list(range(50, 2001, 50))


def test_a_long_run_skips_evaluations_only_late_and_leaves_small_gaps():
    random = np.random.RandomState(0)
    # Up to about 10,000 epochs, 1,000 steps per epoch and 1,000 evaluations per epoch.
    cases = np.exp(random.uniform(0, [9.2, 7, 6.9], (200, 3))).astype(int).tolist()
    for epochs, steps_per_epoch, asked_per_epoch in cases:
        steps = MeasurementPlan(asked_per_epoch).steps(Recipe(epochs=epochs), steps_per_epoch)
        assert steps[-1] == epochs * steps_per_epoch and len(steps) < 2300

        per_epoch = min(asked_per_epoch, steps_per_epoch)
        unskipped = range(1, min(256, epochs * per_epoch) + 1)
        assert steps[:256] == [n * steps_per_epoch // per_epoch for n in unskipped]
        for earlier, later in pairwise(steps[255:]):
            assert 0 < later - earlier <= later / 128 + 1

        listed_epochs = milestones(epochs)
        assert min(epochs, 11) <= len(listed_epochs) <= 20 and listed_epochs[-1] == epochs
        assert {epoch * steps_per_epoch for epoch in listed_epochs} <= set(steps)
