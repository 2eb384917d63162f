"""The published runs stay within reach, so every user's stored runs of the protocol do too."""

import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing

import pytest
from support import PUBLISHED, ROOT, random_data

import fts_bench
from fts_bench.data.named import NAMED_SETS
from fts_bench.report.views.study_result import mean_and_spread


@pytest.fixture(autouse=True)
def only_stored_runs(monkeypatch):
    # A key holds only the data's fingerprint, so a stand-in under MNIST's will do.
    mnist = random_data(64, 784, 10)
    vars(mnist).update(name="mnist", fingerprint=NAMED_SETS["mnist"].fingerprint)
    monkeypatch.setattr("fts_bench.studies.problem.load_dataset", lambda *_: mnist)
    monkeypatch.setattr("fts_bench.execution.local.train_job", None)  # nothing may be trained


def test_the_papers_sweep_computes_the_keys_of_all_published_runs():
    shutil.copy(PUBLISHED, "published.sqlite")
    with closing(sqlite3.connect("published.sqlite")) as database:
        assert database.execute("SELECT count(DISTINCT key) FROM runs").fetchone() == (400,)

    result = fts_bench.sweep(store="published.sqlite", device="cpu")

    assert [run.cached for run in result.runs] == [True] * 400


def test_the_study_with_more_seeds_gives_the_table_in_the_docs():
    store = shutil.copy(PUBLISHED.with_name("until-decided.sqlite"), ".")
    options = {"baseline": ["relu", "swish"], "until_decided": True, "max_seeds": 20}
    result = fts_bench.compare("fts", "all", store=store, device="cpu", **options)
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert [run.cached for run in result.runs] == [True] * 245
    for test in result.comparisons:
        interval = ", ".join(f"{end:+.2f}" for end in test.ci)
        assert f"{test.difference:+.2f} [{interval}] | {test.seeds} | {test.verdict}" in page


def test_the_suites_table_in_the_docs_is_that_of_its_stored_runs():
    # Not through `suite`: the keys of most of these runs hold the version of PyTorch.
    cells = defaultdict(list)
    for run in fts_bench.list_runs(store=PUBLISHED.with_name("suite.sqlite")).runs:
        if not run.pilot:
            cells[run.dataset, run.model, run.activation].append(run)
    page = (ROOT / "docs/results.md").read_text("utf-8")
    for dataset, model, _ in cells:
        measure, digits = ("test_loss", 3) if dataset == "shakespeare" else ("test_accuracy", 2)
        spell = f"{{:.{digits}f}}".format
        rows = (cells[dataset, model, row] for row in ("relu", "gelu", "swish", "fts:-0.2"))
        values = [[getattr(run, measure) for run in runs] for runs in rows]
        assert list(map(len, values)) == [5] * 4
        assert " | ".join(mean_and_spread(each, spell) for each in values) in page
    assert len(cells) == 20
