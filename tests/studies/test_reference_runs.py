"""The suite's reference runs: when they serve, and that the shipped file is not stale."""

import csv
import json
import re
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import benchmark_script, random_data

import fts_bench
from fts_bench.core.settings import Machine
from fts_bench.execution import reference_runs
from fts_bench.execution.reference_runs import ReferenceRuns
from fts_bench.execution.runner import Runner
from fts_bench.report.tables.leaderboard import standing_sentence
from fts_bench.studies.analysis.leaderboard import KNOWN_ACTIVATIONS, standing
from fts_bench.studies.reference import replay_agrees, replay_of
from fts_bench.studies.setup.suite import suite_tasks
from fts_bench.util.listener import Listener

maker = benchmark_script("make_reference_runs")
BASELINES = ["relu", "gelu", "swish"]
LISHT = {"activation": "lisht=x*tanh(x)", "model": "dfnn-5", "jobs": 1}


def tiny_named_set(*arguments):
    name = arguments[-1]
    return replace(random_data(40, 6, 3, seed=len(name)), name=name)


@pytest.fixture(scope="module")
def tiny_file(tmp_path_factory):
    """A reference file for the two dense tasks on tiny data, made as the real one is."""
    folder = tmp_path_factory.mktemp("reference")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fts_bench.studies.setup.loading.load_dataset", tiny_named_set)
        patch.setattr(maker, "sample_tasks", list)
        tasks = maker.loaded(suite_tasks("dfnn-5", {}, None), maker.DataSource())
        machine = Machine(device="cpu", jobs=1, store=folder / "maker.sqlite")
        maker.make(tasks, machine, folder / "runs.jsonl", models=[], names=[])
    return folder / "runs.jsonl"


@pytest.fixture
def file(tiny_file, monkeypatch):
    copy = Path(shutil.copy(tiny_file, "."))
    monkeypatch.setattr(reference_runs, "FILE", copy)
    monkeypatch.setattr("fts_bench.studies.setup.loading.load_dataset", tiny_named_set)
    return copy


def published(result):
    document = result.to_json()
    runs = document["runs"] + document["pilots"]
    return {(run["dataset"], run["activation"]) for run in runs if run["reference"]}


def test_only_the_candidate_trains_and_the_verdicts_are_those_of_training_everything(file, capsys):
    result = fts_bench.suite(**LISHT)
    progress = capsys.readouterr().err
    for run in result.to_json()["runs"] + result.to_json()["pilots"]:
        assert run["reference"] == run["cached"] == (run["activation"] in BASELINES)
    assert len(result.runs) == 2 * 4 * 10
    assert "Published runs, not trained here: ReLU, GELU and Swish\n" in result.to_text()
    assert "Published runs" in result.methods and "Published runs" in result.to_text("latex")
    assert progress.index("against Swish") < progress.index("Task 2 of 2")

    everything = fts_bench.suite(**LISHT, no_cache=True)
    assert not published(everything) and not everything.leaderboard
    assert everything.comparisons == result.comparisons


def test_a_candidate_is_trained_even_if_the_file_has_its_runs(file):
    result = fts_bench.suite(["gelu", "mish"], "dfnn-5", baseline="relu", seeds=3, jobs=1)
    assert {name for _, name in published(result)} == {"relu"}
    assert [each.among for each in result.leaderboard] == [14, 14]


def test_seeds_beyond_the_files_are_trained_at_its_learning_rate(file):
    result = fts_bench.suite(**LISHT, baseline="relu", seeds=11)
    relu = [run for run in result.runs if run.activation == "relu"]
    assert [run.reference for run in relu] == ([True] * 10 + [False]) * 2
    assert "Published runs, not trained here: ReLU, for seeds 0 to 9" in result.to_text()
    lines = csv.DictReader(result.to_text("csv").splitlines())
    counts = {(line["activation"], line["seeds"], line["reference_runs"]) for line in lines}
    assert counts == {("relu", "11", "10"), ("lisht", "11", "0")}


def test_the_caption_gives_each_baseline_its_own_published_seeds(file):
    text = fts_bench.suite(**LISHT, baseline=["relu", "mish"], seeds=4).to_text()
    assert "not trained here: ReLU\n" in text
    assert re.search(r"not trained here: Mish.*, for seeds 0 to 2\n", text)


def test_a_candidate_that_raised_an_error_gets_no_rank(file):
    study = fts_bench.suite(**LISHT, baseline="relu", seeds=2).study
    run = study.runs(study.tasks[0], study.activation("lisht"))[0]
    failure = SimpleNamespace(dataset=run.dataset, model=run.model, activation="lisht", seed=0)
    assert standing(study, study.activation("lisht"))
    assert standing(replace(study, failures=[failure]), study.activation("lisht")) is None


@pytest.mark.parametrize("change", [{"epochs": 3}, {"lr": 0.01}, {"validation": 5}])
def test_another_recipe_gets_no_reference_run_and_no_rank(file, change):
    result = fts_bench.suite(**LISHT, baseline="relu", seeds=2, **change)
    assert not published(result) and result.to_json()["leaderboard"] == []


def test_compare_never_uses_them(file):
    assert not published(fts_bench.compare("gelu", "dfnn-5", seeds=2, jobs=1))


def test_a_task_whose_replay_differs_trains_its_baselines_and_says_so(file, capsys):
    entries = [json.loads(line) for line in file.read_text().splitlines()]
    replay = next(entry["record"] for entry in entries if entry["record"]["dataset"] == "mnist")
    replay["checkpoints"][-1]["loss"] *= 1.0001
    file.write_text("\n".join(map(json.dumps, entries)))

    result = fts_bench.suite(**LISHT, baseline="relu", seeds=2, quiet=True)

    assert "On DFNN-5 (MNIST), this machine's losses differ" in capsys.readouterr().err
    assert published(result) == {("fashion-mnist", "relu")}
    assert "not trained here: ReLU on DFNN-5 (Fashion-MNIST)" in result.to_text()
    assert [task.data.name for task in result.leaderboard[0].places] == ["fashion-mnist"]


def test_a_dry_run_counts_only_the_candidates_runs_and_stores_nothing(file):
    forecast = fts_bench.suite(**LISHT, dry_run=True)
    assert forecast.to_train == 30 and forecast.reused > 60
    assert not fts_bench.list_runs().runs


def test_the_rank_counts_the_known_activations_with_a_better_mean(file):
    result = fts_bench.suite(**LISHT, metric="loss")
    (ranks,) = result.to_json()["leaderboard"]
    assert ranks["best_rank"] <= ranks["rank"] <= ranks["worst_rank"]
    judged = ReferenceRuns(file).judged
    for place in ranks["places"]:
        runs = [run for run in judged + result.runs if run.dataset == place["dataset"]]
        means = {}
        for name in [*KNOWN_ACTIVATIONS, "lisht"]:
            losses = {run.seed: run.test_loss or 9e9 for run in runs if run.activation == name}
            means[name] = sum(losses.values()) / len(losses)
        assert place["rank"] == 1 + sum(mean < means["lisht"] for mean in means.values())
        assert place["best_rank"] <= place["rank"] <= place["worst_rank"]
    sentence = standing_sentence(result.study, result.leaderboard[0])
    assert sentence.startswith(f"By mean rank on 2 tasks, lisht comes {ranks['rank']}")
    assert "Rank of lisht among 15 activations" in result.to_text()
    assert "Test accuracy (%), where the verdicts go by the loss" in result.to_text()


@pytest.mark.parametrize("index", range(5))
def test_the_shipped_file_was_made_with_todays_numerics(index):
    """If this fails, the runs compute something new. docs/architecture.md says what to do."""
    replay = replay_of(maker.sample_tasks()[index])
    with closing(Runner(Machine(jobs=1, device="cpu"), Listener())) as runner:
        expected = ReferenceRuns(reference_runs.FILE).find(*runner.planner.plan([replay]))
        (result,) = runner.run([replay]).results
    assert expected and replay_agrees(result, expected)


def test_the_shipped_file_has_ten_seeds_of_each_baseline_at_todays_recipes():
    judged = ReferenceRuns(reference_runs.FILE).judged
    for spec, task in zip(suite_tasks("all", {}, None), maker.sample_tasks(), strict=True):
        names = spec.default_dataset or spec.model.dataset, spec.model.name
        runs = [run for run in judged if (run.dataset, run.model) == names]
        for run in runs:
            untuned = replace(run.protocol, lr=task.recipe.lr)
            assert untuned.fitted(len(task.data.train), firm_warmup=False) == task.recipe
        for baseline in BASELINES:
            assert [run.seed for run in runs if run.activation == baseline] == list(range(10))
