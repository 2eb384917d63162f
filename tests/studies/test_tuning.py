"""Choosing each activation's learning rate, on invented runs whose best rates are known."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from support import invented_record, make_run

from fts_bench.core.metric import LOSS
from fts_bench.core.records import Failure
from fts_bench.stats.paired import Allowance, Estimate
from fts_bench.studies.procedures.standard import tune
from fts_bench.studies.tuning import Tuning

TEMPLATE = make_run("relu")


def tuned(curves, given=(), seed=0, seeds=1):
    """`curves` gives each activation's loss at a learning rate."""
    templates = [
        replace(TEMPLATE, seed=seed, activation=replace(TEMPLATE.activation)) for _ in curves
    ]
    curve_of = {id(run.activation): curve for run, curve in zip(templates, curves, strict=True)}
    tunings = [Tuning(template, seeds, 2.3, given) for template in templates]

    def ending(run):
        loss = curve_of[id(run.activation)](run.recipe.lr)
        failed = isinstance(loss, Failure)
        return loss if failed else invented_record(loss, "test_loss", seed=run.seed)

    procedure = tune(tunings)
    with suppress(StopIteration):
        asked = next(procedure)
        while True:
            asked = procedure.send([ending(run) for run in asked.runs])
    return tunings


def bowl(best, noise=0.0, random=None):
    """Twice or half the best rate costs 0.01."""
    random = random or np.random.default_rng(0)
    return lambda rate: 0.3 + 0.01 * math.log2(rate / best) ** 2 + noise * random.normal()


def test_each_activation_finds_its_lr_to_two_figures_and_the_grid_stops_growing():
    tunings = tuned([bowl(0.123), bowl(0.9), bowl(0.0171), bowl(100)])
    assert [(each.learning_rate, each.edge, len(each.results)) for each in tunings] == [
        (0.12, None, 3),
        (0.9, None, 6),
        (0.017, None, 6),
        (26, "highest", 10),
    ]
    assert all(float(f"{rate:.2g}") == rate for each in tunings for rate in each.results)


def test_given_rates_are_all_that_is_tried_or_chosen():
    given = (0.3, 0.1234, 0.03)
    tunings = tuned([bowl(0.09), bowl(5)], given)
    assert [(each.learning_rate, each.edge) for each in tunings] == [
        (0.1234, None),
        (0.3, "highest"),
    ]
    assert all(set(each.results) == set(given) for each in tunings)


@pytest.mark.parametrize("seed", [0, 2**32 - 1])
def test_tuning_has_seeds_of_its_own_even_in_the_32_bits_that_pytorch_reads(seed):
    (tuning,) = tuned([bowl(0.1)], seed=seed, seeds=3)
    seeds = {run.seed for runs in tuning.results.values() for run in runs}
    assert len(seeds) == 3
    assert all(each < 2**32 and (each - seed) % 2**32 > 100_000 for each in seeds)


@pytest.mark.parametrize("apart", [0, 1], ids=["twins", "equals"])
def test_equals_seldom_get_a_verdict_and_take_few_runs(apart):
    random, false, runs = np.random.default_rng(0), [], []
    for _ in range(400):
        first = 0.1 * 2 ** random.uniform(-0.5, 0.5)
        bests = [first, first * 2 ** random.uniform(-apart, apart)]
        tunings = tuned([bowl(best, 0.004, random) for best in bests])
        ours, theirs = (
            bowl(best)(each.learning_rate) for best, each in zip(bests, tunings, strict=True)
        )
        allowance = Allowance(*(0.3 * each.avoidable_share(LOSS) for each in tunings))
        differences = random.normal(ours - theirs, 0.004 * 2**0.5, 20)
        false.append(Estimate.of(differences, allowance=allowance).p_value < 0.05)
        runs += [len(each.results) for each in tunings]
    assert np.mean(false) < 0.06 and np.mean(runs) < 4


def test_a_lr_at_which_a_run_diverged_is_not_chosen():
    losses = iter([0.2, None, 0.2])
    (tuning,) = tuned([lambda rate: next(losses) if rate == 0.2 else bowl(0.4)(rate)], seeds=3)
    assert tuning.learning_rate == 0.1


def test_a_tuning_run_that_fails_stops_only_its_activation():
    failure = Failure("", "", "", 0, "no memory")
    tunings = tuned([bowl(0.2), lambda rate: failure, bowl(0.05)])
    assert [each.failure for each in tunings] == [None, failure, None]
    assert (tunings[0].learning_rate, len(tunings[1].results), tunings[2].learning_rate) == (
        0.2,
        3,
        0.05,
    )
