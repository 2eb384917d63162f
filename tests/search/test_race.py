"""The race on invented scores: whom it picks, what that costs, and how often it is wrong."""

import math
import random
from pathlib import Path

import pytest

from fts_bench.core.activation import Activation
from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.external.score import ExternalScore
from fts_bench.core.external.task import ExternalTask
from fts_bench.execution.submission import FinishedRuns
from fts_bench.report.views.search import SearchResult
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.progress import TaskProgress
from fts_bench.studies.procedures.rounds import RoundTrainer
from fts_bench.studies.search.race import Race
from fts_bench.studies.search.screening import Screening
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.user_code.loops.command import CommandLoop
from fts_bench.util.listener import Listener


class InventingRunner:
    planner = None

    def __init__(self, score):
        self.score, self.trained = score, []

    def run(self, runs, title):
        self.trained += runs
        return FinishedRuns([ExternalRecord.of(run, {"loss": self.score(run)}) for run in runs])

    def refusals(self, runs):
        return [None] * len(runs)


def search(count, score, inputs=("budget",)):
    """Return the result and the runs of a search over the candidates "0", "1" and so on."""
    baseline, *candidates = (
        Activation(name, name, source=name, typed=name)
        for name in ["base", *map(str, range(count))]
    )
    loop = CommandLoop(
        "loop", description="", inputs=frozenset(inputs), checksums={}, log_folder=Path(), words=()
    )
    objective = ExternalTask.on()
    tuning = objective if "lr" in inputs else None
    task = StudyTask(loop, objective, ExternalScore.named("loss", None), tuning_objective=tuning)
    design = Design([TaskSpec(loop)], [baseline], range(10), baselines=[baseline])
    race, progress = Race(Screening(candidates), 4), TaskProgress(design, task, Listener())
    trainer = RoundTrainer(InventingRunner(score))
    trainer.run_to_the_end([race.procedure(progress)])
    study = Study.of(progress.design, [task], list(map(trainer.result, progress.judged_runs)))
    return SearchResult(study, [baseline], None, race, []), trainer.runner.trained


def test_among_equal_candidates_there_is_seldom_a_winner():
    generator = random.Random(0)
    winners = [search(60, lambda run: generator.gauss(1, 0.1))[0].winner for _ in range(200)]
    assert sum(winner is not None for winner in winners) <= 10


@pytest.mark.parametrize(("count", "most"), [(200, 1 / 4), (1760, 1 / 7)])
def test_it_finds_the_best_at_a_fraction_of_the_cost_of_compare(count, most):
    generator = random.Random(1)

    def loss(run):
        quality = 0.9 if run.activation.name == "137" else 1
        return quality + 0.02 * math.log2(run.recipe.lr / 0.001) ** 2 + generator.gauss(0, 0.01)

    result, trained = search(count, loss, inputs=("budget", "lr"))
    assert result.winner == result.ranking[0].activation == "137"
    assert result.cost == pytest.approx(sum(run.model.budget for run in trained), abs=0.1)
    assert result.cost < most * 5 * count
    stages = [place.stage for place in result.ranking]
    assert len(stages) == count and stages == sorted(stages, reverse=True)


def test_only_finalists_meet_the_judged_seeds_and_a_loop_without_budget_races_on_seeds():
    result, trained = search(30, lambda run: random.Random(run.activation.name).random(), inputs=())
    judged = {run.activation.name for run in trained if run.seed < 10}
    assert judged == {"base", *(place.activation for place in result.ranking[:4])}
    assert {run.model.budget for run in trained} == {1}


def test_a_candidate_that_needs_a_lower_learning_rate_is_not_lost():
    generator = random.Random(2)

    def loss(run):
        if run.activation.name != "7":
            return 1 + math.log2(run.recipe.lr / 0.001) ** 2 + generator.gauss(0, 0.01)
        if run.recipe.lr > 0.0005:
            return None
        return 0.5 + 0.01 * math.log2(run.recipe.lr / 0.0002) ** 2 + generator.gauss(0, 0.001)

    assert search(50, loss, inputs=("budget", "lr"))[0].winner == "7"
