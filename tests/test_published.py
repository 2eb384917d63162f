"""The published runs stay within reach, so every user's stored runs of the protocol do too."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from support import PUBLISHED, ROOT, benchmark_script, random_data

import fts_bench
from fts_bench.core.records import RunRecord
from fts_bench.data.load import load_dataset
from fts_bench.data.named import NAMED_SETS
from fts_bench.execution.reference_runs import FILE, ReferenceRuns
from fts_bench.execution.submission import FinishedRuns
from fts_bench.report.tables.means import summary_cell


@pytest.fixture(autouse=True)
def only_stored_runs(monkeypatch):
    # A key holds only the data's fingerprint, so a stand-in under MNIST's will do.
    mnist = random_data(64, 784, 10)
    vars(mnist).update(name="mnist", fingerprint=NAMED_SETS["mnist"].fingerprint)
    monkeypatch.setattr("fts_bench.studies.setup.loading.load_dataset", lambda *_: mnist)
    # Nothing may be trained.
    monkeypatch.setattr("fts_bench.execution.workers.local.train_job", None)


def test_the_papers_sweep_computes_the_keys_of_all_published_runs():
    shutil.copy(PUBLISHED, "published.sqlite")
    with closing(sqlite3.connect("published.sqlite")) as database:
        assert database.execute("SELECT count(DISTINCT key) FROM runs").fetchone() == (400,)

    result = fts_bench.sweep(store="published.sqlite", device="cpu")

    assert [run.cached for run in result.runs] == [True] * 400


def test_in_the_papers_sweep_a_gain_on_four_models_is_better_overall():
    result = fts_bench.sweep(store=shutil.copy(PUBLISHED, "."), device="cpu")
    (against,) = next(each.against for each in result.overall if each.activation == "fts:-0.1")
    assert (against.verdict, against.better, against.inconclusive) == ("better", 4, 1)


@pytest.mark.parametrize(
    ("models", "baseline"), [(["dfnn-5a"], "relu"), ([f"dfnn-{n}" for n in range(5, 9)], "swish")]
)
def test_the_study_with_more_seeds_gives_the_table_in_the_docs(models, baseline):
    store = shutil.copy(PUBLISHED.with_name("until-decided.sqlite"), ".")
    result = fts_bench.compare(
        "fts", models, baseline=baseline, seeds=20, store=store, device="cpu"
    )
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert [run.cached for run in result.runs] == [True] * 40 * len(models)
    for test in result.comparisons:
        interval = ", ".join(f"{end:+.2f}" for end in test.ci)
        assert f"{test.difference:+.2f} [{interval}] | {test.verdict} |" in page


class PublishedSuite:
    """A runner that finds runs by name, since most of their keys hold the version of PyTorch."""

    planner = None
    has_store = False  # so that nothing is replayed on the stand-in data

    def __init__(self, machine, listener):
        file = shutil.copy(PUBLISHED.with_name("suite.sqlite"), ".")
        with closing(sqlite3.connect(file)) as database:
            texts = database.execute("SELECT record FROM runs").fetchall()
        records = [RunRecord.from_fields(json.loads(text)) for (text,) in texts]
        self.records = {
            (r.dataset, r.model, r.activation, r.protocol.lr, r.protocol.steps, r.seed): r
            for r in records
        }

    def are_stored(self, runs):
        return [True for _ in runs]

    def run(self, runs, title=""):
        names = [
            (r.data.name, r.model.name, r.activation.name, r.recipe.lr, r.recipe.steps, r.seed)
            for r in runs
        ]
        records = [replace(self.records[name], cached=True) for name in names]
        return FinishedRuns(records)

    def close(self):
        pass


def test_the_suites_stored_runs_give_the_tables_in_the_docs(monkeypatch):
    def stand_in(*arguments):
        name = arguments[-1]
        if name == "shakespeare":
            return replace(load_dataset("text-sample"), name=name)
        return replace(random_data(200, 784, 10), name=name, shape=(1, 28, 28))

    monkeypatch.setattr("fts_bench.studies.setup.loading.load_dataset", stand_in)
    monkeypatch.setattr("fts_bench.studies.running.Runner", PublishedSuite)
    result = fts_bench.suite("fts")
    page = (ROOT / "docs/results.md").read_text("utf-8")
    for task in result.study.tasks:
        metric, cells = task.metric, [cell for cell in result.table if task.holds(cell)]
        assert " | ".join(summary_cell(cell, metric).number for cell in cells) in page
        assert not task.tuning_objective or ", ".join(f"{cell.lr:g}" for cell in cells) in page
        for test in filter(task.holds, result.comparisons):
            mean, low, high = (metric.spell(value, "+") for value in (test.difference, *test.ci))
            assert f"| {mean} [{low}, {high}] {test.verdict} |" in page
    overall = " | ".join(f"**{against.verdict}**" for against in result.overall[0].against)
    assert len(result.comparisons) == 15 and overall in page
    assert all(line in (ROOT / "README.md").read_text("utf-8") for line in result.answer())


def test_the_reference_runs_give_the_leaderboard_and_the_predictions_in_the_docs():
    script, judged = benchmark_script("leaderboard"), ReferenceRuns(FILE).judged
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert script.leaderboard(judged) in page and script.predictions(judged) in page


def test_a_task_that_only_the_correction_leaves_open_is_named():
    options = {"store": shutil.copy(PUBLISHED, "."), "device": "cpu"}
    alone = fts_bench.compare("swish", "all", **options)
    among = fts_bench.compare(["swish", "fts", "fts:-0.1"], "all", **options)
    assert [each.overall[0].verdict for each in (alone, among)] == ["mixed", "better"]
    assert "Swish may be worse than ReLU on DFNN-5a." in among.conclusion


def test_converge_also_says_where_the_candidate_is_slower():
    result = fts_bench.converge(target=50, store=shutil.copy(PUBLISHED, "."), device="cpu")
    assert "1.58× as fast" in result.conclusion
    assert "It is slower to reach 50.00%" in result.conclusion
