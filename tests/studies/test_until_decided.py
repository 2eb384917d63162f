"""Seeds until a verdict, on invented runs whose true means are known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import invented_record, invented_study

from fts_bench.execution.submission import FinishedRuns
from fts_bench.report.views.compare import CompareResult
from fts_bench.studies.procedures.standard import tune_then_train
from fts_bench.studies.running import train_tasks
from fts_bench.util.errors import InputError, Interrupted
from fts_bench.util.listener import Listener

MEANS = {"relu": 97, "swish": 97.6, "elu": 96.7, "gelu": 97.0, "mish": 97.2}


class Invented:
    """A runner with `workers` workers, whose results depend on the run alone."""

    planner = None

    def __init__(self, means, workers=1, world=0, spread=0.1, stored=(), stop_after=None):
        self.means, self.workers, self.world, self.spread = means, workers, world, spread
        self.stored, self.stop_after, self.batches = set(stored), stop_after, []

    def runs_at_once(self, run):
        return self.workers

    def value(self, model, row, seed):
        words = [self.world, seed, *f"{model} {row}".encode()]
        return self.means[row] + self.spread * np.random.default_rng(words).normal()

    def run(self, runs, title=""):
        results = []
        self.batches.append([])
        for run in runs:
            model, row, seed = name = run.model.name, run.activation.name, run.seed
            if len(self.stored) == self.stop_after:
                raise Interrupted("Stopped.", FinishedRuns(results))
            fields = {"dataset": run.data.name, "model": model, "activation": row, "seed": seed}
            results.append(invented_record(self.value(*name), cached=name in self.stored, **fields))
            self.batches[-1] += [name] * (name not in self.stored)
            self.stored.add(name)
        return FinishedRuns(results)


@cache
def blank(rows, models):
    return invented_study(dict.fromkeys(rows, (0,)), models, "mnist")


def decide(runner, cap=40, baselines=1, models=("dfnn-5",), listener=None):
    study = blank(tuple(runner.means), models)
    bases = study.activations[:baselines]
    design = replace(study.design, seeds=range(5), baselines=bases, max_seeds=cap)
    design.require_room_for_a_verdict()
    study = train_tasks(design, tune_then_train, study.tasks, runner, listener or Listener())
    return CompareResult(study, bases, None, bases)


def seeds_of(result):
    return {cell.activation: cell.seeds for cell in result.table}


def test_only_open_activations_get_more_seeds_and_progress_names_them():
    heard = []
    listener = Listener()
    listener.note = heard.append
    result = decide(runner := Invented(MEANS), 30, listener=listener)
    verdicts = {test.activation: test.verdict for test in result.comparisons}
    assert verdicts == {"swish": "better", "elu": "worse", "gelu": "inconclusive", "mish": "better"}
    seeds = seeds_of(result)
    assert seeds["swish"] < seeds["mish"] < seeds["gelu"] == seeds["relu"]
    assert len(runner.stored) == sum(seeds.values())
    assert heard[-2].startswith("Undecided on DFNN-5 after") and heard[-2].endswith("seeds: GELU.")
    assert "raise --max-seeds" in result.to_text()


def test_a_comparison_that_the_cap_cannot_decide_stops_early_and_gives_its_interval():
    result = decide(Invented({"relu": 97, "elu": 97}, spread=1))
    (test,) = result.comparisons
    assert (test.verdict, test.out_of_reach) == ("inconclusive", True) and 10 <= test.seeds < 30
    assert f"stopped at {test.seeds} seeds, as 40 would hardly decide it" in result.to_text()
    assert f"interval {test.ci[0]:+.2f} to {test.ci[1]:+.2f})" in result.conclusion


def test_verdicts_depend_on_neither_the_workers_nor_the_store():
    alone = decide(Invented(MEANS)).comparisons
    everything = [("dfnn-5", row, seed) for row in MEANS for seed in range(60)]
    for runner in (
        Invented(MEANS, workers=16),
        Invented(MEANS, workers=3, stored=everything[::2]),
        Invented(MEANS, stored=everything),
    ):
        assert decide(runner).comparisons == alone


@pytest.mark.parametrize("stored", [[], [("dfnn-5", "relu", seed) for seed in range(40)]])
def test_every_round_fills_the_workers_and_a_rerun_trains_nothing(stored):
    decide(runner := Invented(MEANS, workers=8, stored=stored))
    assert {len(batch) for batch in runner.batches[1:-1]} == {8}
    decide(again := Invented(MEANS, workers=8, stored=runner.stored))
    assert not any(again.batches)


def test_stopping_resuming_and_raising_the_cap_lead_to_the_undisturbed_result():
    whole = decide(Invented(MEANS))
    with pytest.raises(Interrupted) as stop:
        decide(first := Invented(MEANS, workers=4, stop_after=37))
    partial = stop.value.result
    assert partial.partial and 5 < len(partial.seeds) < 10
    assert {(run.activation, run.seed) for run in partial.records} < {
        (run.activation, run.seed) for run in whole.runs
    }
    decide(second := Invented(MEANS, stored=first.stored), cap=12)
    assert decide(Invented(MEANS, stored=second.stored)).comparisons == whole.comparisons


def test_false_verdicts_come_in_under_5_percent_of_tasks_with_two_baselines():
    equal = dict.fromkeys(["relu", "gelu", "elu"], 97)
    results = (decide(Invented(equal, world=n, spread=1), 20, 2) for n in range(150))
    false = [any(t.verdict in ("better", "worse") for t in each.comparisons) for each in results]
    assert np.mean(false) < 0.05


def test_an_activation_goes_on_until_it_is_decided_across_the_tasks():
    means, models = {"relu": 97, "swish": 97.2}, ("dfnn-5", "dfnn-6", "dfnn-7")
    (alone,) = decide(Invented(means)).comparisons
    result = decide(Invented(means), models=models)
    assert result.comparisons[0].seeds > alone.seeds
    assert all(3 * test.p_adjusted < 0.05 for test in result.comparisons)
    assert [row.verdict for row in result.overall] == ["better"]


def test_equal_activations_end_as_equivalent():
    (test,) = decide(Invented({"relu": 97, "elu": 97}, spread=0.05)).comparisons
    assert test.verdict == "equivalent" and test.seeds < 40 and max(map(abs, test.ci_90)) < 0.1


def test_an_activation_that_diverges_later_gets_no_more_seeds():
    runner = Invented(MEANS)
    usual = runner.value
    runner.value = lambda *name: None if name[1:] == ("gelu", 9) else usual(*name)
    result = decide(runner)
    assert seeds_of(result)["gelu"] == 10
    assert (result.overall[2].verdict, result.overall[2].fault) == (
        "inconclusive",
        "diverged on DFNN-5",
    )


def test_a_table_never_mixes_engines():
    runner = Invented(MEANS)
    usual = runner.run

    def run(runs, title=""):
        if len(runner.batches) == 2:
            runner.planner, runner.world = "another", 1
        return usual(runs, title)

    runner.run = run
    assert decide(runner).comparisons == decide(Invented(MEANS, world=1)).comparisons


def test_a_cap_too_low_for_a_verdict_is_refused():
    with pytest.raises(InputError, match=r"4 comparisons nothing .* in under 8 seeds"):
        decide(Invented(MEANS), cap=5)


class Scripted(Invented):
    """ReLU and its twin have lucky first seeds, and `breaks` is a seed on which ReLU diverges."""

    breaks = None

    def value(self, model, row, seed):
        if (row, seed) == ("relu", self.breaks):
            return None
        if row in ("relu", "lrelu:0"):
            return 97 + (seed < 5) * 0.5 + seed % 2 / 100
        return super().value(model, row, seed)


def test_marks_go_by_the_seeds_that_activations_share():
    result = decide(Scripted({"relu": 97, "lrelu:0": 97, "mish": 97.1}, spread=1), cap=20)
    relu, twin, _ = result.table
    assert twin.seeds < relu.seeds and twin.mean > relu.mean + 0.2
    assert relu.best_rival and not twin.beats_best_rival


def test_a_late_divergence_of_the_baseline_leaves_decided_activations_alone():
    runner = Scripted({"relu": 97, "elu": 50, "mish": 97.2}, spread=1)
    runner.breaks = 9
    elu, mish = decide(runner).comparisons
    assert (elu.verdict, mish.verdict) == ("worse", "baseline diverged")
