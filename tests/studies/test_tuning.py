"""Choosing each row's rate, on invented pilots whose best rates are known."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from support import invented_record, make_run

from fts_bench.core.records import Failure
from fts_bench.studies.tuning import Tuning, tune

PILOT = make_run("relu")


def tuned(curves, baselines=1, given=(), seed=0):
    """`curves` gives each row's loss at a rate."""
    pilots = [replace(PILOT, seed=seed, activation=replace(PILOT.activation)) for _ in curves]
    curve_of = {id(pilot.activation): curve for pilot, curve in zip(pilots, curves, strict=True)}
    rows, ended = [Tuning.of(pilot, given) for pilot in pilots], {}

    def ending(run):
        if (name := (id(run.activation), run.recipe.lr, run.seed)) not in ended:
            loss = curve_of[name[0]](run.recipe.lr)
            failed = isinstance(loss, Failure)
            ended[name] = loss if failed else invented_record(loss, "test_loss", seed=run.seed)
        return ended[name]

    procedure = tune(rows[:baselines], rows[baselines:], None if given else 2.3, "")
    with suppress(StopIteration):
        asked = next(procedure)
        while True:
            asked = procedure.send([ending(run) for run in asked.runs])
    return rows


def bowl(best, noise=0.0, random=None, floor=0.3):
    """Twice or half the best rate costs 0.01."""
    random = random or np.random.default_rng(0)
    return lambda rate: floor + 0.01 * math.log2(rate / best) ** 2 + noise * random.normal()


def test_each_row_finds_its_rate_and_the_grid_stops_growing():
    rows = tuned([bowl(0.1), bowl(0.8), bowl(0.0125), bowl(1000)])
    assert [(row.rate, row.edge) for row in rows] == [
        (0.1, None),
        (0.8, None),
        (0.0125, None),
        (25.6, "highest"),
    ]
    assert [len(row.grid) for row in rows] == [3, 6, 6, 10]


def test_given_rates_are_all_that_is_tried():
    rows = tuned([bowl(0.1), bowl(5)], given=(0.3, 0.1, 0.03))
    assert [(row.rate, row.edge) for row in rows] == [(0.1, None), (0.3, "highest")]


@pytest.mark.parametrize("seed", [0, 2**32 - 1])
def test_pilots_have_seeds_of_their_own_even_in_the_32_bits_that_pytorch_reads(seed):
    seeds = {run.seed for run in tuned([bowl(0.1), bowl(0.4)], seed=seed)[1].endings.values()}
    assert len(seeds) == 8
    assert all(each < 2**32 and (each - seed) % 2**32 > 100_000 for each in seeds)


@pytest.mark.parametrize(("best", "noise"), [(0.14, 0.001), (0.12, 0.005), (0.1, 0.03)])
def test_the_baselines_equal_seldom_gets_another_rate(best, noise):
    curve = bowl(best, noise)
    studies = [tuned([curve, curve]) for _ in range(300)]
    assert np.mean([base.best != row.best for base, row in studies]) > 0.2
    assert np.mean([base.rate != row.rate for base, row in studies]) < 0.02


def test_a_row_follows_the_baseline_that_it_is_like():
    # The second baseline's gain is near what the pilots can show, so it leaves only at times.
    first, second = bowl(0.1, 0.001), bowl(0.2, 0.009, np.random.default_rng(1), floor=0.25)
    studies = [tuned([first, second, second], baselines=2) for _ in range(1000)]
    assert 0.2 < np.mean([rows[0].rate != rows[1].rate for rows in studies]) < 0.8
    assert np.mean([rows[1].rate != rows[2].rate for rows in studies]) < 0.02


def test_a_row_that_often_diverges_at_the_baselines_rate_leaves_it():
    draws = iter([None, 0.2, 0.2, 0.2, 0.2, 0.2, None, 0.2])
    rows = tuned([bowl(0.1), lambda rate: next(draws) if rate == 0.1 else bowl(0.05)(rate)])
    assert [row.rate for row in rows] == [0.1, 0.05]


def test_a_pilot_that_fails_stops_only_its_row():
    failure = Failure("", "", "", 0, "no memory")
    rows = tuned([bowl(0.2), lambda rate: failure, bowl(0.05)])
    assert [row.failure for row in rows] == [None, failure, None]
    assert (rows[0].rate, len(rows[1].grid), rows[2].rate) == (0.2, 3, 0.05)
