"""When a run is evaluated."""

from itertools import pairwise

import numpy as np

from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan, milestones


def test_a_run_that_ends_within_an_epoch_is_still_watched():
    assert MeasurementPlan(4).steps(Recipe(epochs=1, steps=2000), 100_000) == [*range(50, 2001, 50)]


def test_evaluations_are_thinned_only_late_and_finely():
    random = np.random.RandomState(0)
    for epochs, steps, often in np.exp(random.uniform(0, [9.2, 7, 6.9], (200, 3))).astype(int):
        epochs, steps, often = int(epochs), int(steps), int(often)
        stops, parts = MeasurementPlan(often).steps(Recipe(epochs=epochs), steps), min(often, steps)
        every = [n * steps // parts for n in range(1, min(256, epochs * parts) + 1)]
        assert stops[:256] == every and stops[-1] == epochs * steps and len(stops) < 2300
        assert all(0 < b - a <= b / 128 + 1 for a, b in pairwise(stops[255:]))
        shown = milestones(epochs)
        assert min(epochs, 11) <= len(shown) <= 20 and shown[-1] == epochs
        assert {epoch * steps for epoch in shown} <= set(stops)
