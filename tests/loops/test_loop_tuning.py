"""Tuning on a user's score, which may have any sign and direction, gives few false verdicts."""

import math
import random
from dataclasses import replace

import pytest

from fts_bench.core.activation import Activation
from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.external.score import ExternalScore
from fts_bench.core.external.task import ExternalModel, ExternalTask
from fts_bench.core.recipe import Recipe
from fts_bench.core.run import RunSpec
from fts_bench.stats.paired import ALPHA, Allowance, Estimate
from fts_bench.studies.tuning import LoopTuning

TEMPLATE = RunSpec(
    ExternalModel("loop", description=""), Activation("a", "a"), ExternalTask.on(), Recipe(), seed=0
)


@pytest.mark.parametrize(("goal", "top"), [("max", 30), ("max", 0), ("min", 2), ("min", -3)])
def test_two_activations_that_are_equal_at_their_best_rates_seldom_differ(goal, top):
    metric, generator = ExternalScore.named("score", goal), random.Random(0)

    def score(lr, best_lr):
        doublings = math.log2(lr / best_lr)
        penalty = 0.05 * doublings**2 * (2 if doublings > 0 else 1)  # too high costs more
        return top - metric.merit(penalty) + generator.gauss(0, 0.01)

    def tuned(best_lr):
        start = replace(TEMPLATE, recipe=Recipe(lr=0.001))
        tuning = LoopTuning(start, seeds=3, trivial_loss=math.inf, metric=metric)
        while learning_rates := tuning.next_learning_rates():
            runs = [run for lr in learning_rates for run in tuning.runs(lr)]
            scores = [{"score": score(run.recipe.lr, best_lr)} for run in runs]
            tuning.take(learning_rates, list(map(ExternalRecord.of, runs, scores)))
        assert abs(math.log2(tuning.learning_rate / best_lr)) < 0.6
        scores = [score(tuning.learning_rate, best_lr) for _ in range(20)]
        return scores, tuning.avoidable_error(metric, top)

    false_verdicts, allowances = 0, []
    for _ in range(100):
        (ours, our_gain), (theirs, their_gain) = (
            tuned(0.001 * 2 ** generator.uniform(0, 2)) for _ in range(2)
        )
        gains = [metric.merit(a - b) for a, b in zip(ours, theirs, strict=True)]
        estimate = Estimate.of(gains, allowance=Allowance(below=their_gain, above=our_gain))
        false_verdicts += estimate.p_value < ALPHA
        allowances.append(our_gain)
    assert false_verdicts <= 5
    assert max(allowances) < 0.02  # a fraction of the 0.05 to 0.1 that one doubling costs
