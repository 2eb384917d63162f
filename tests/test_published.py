"""The published runs stay within reach, so every user's stored runs of the protocol do too."""

import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
from support import PUBLISHED, ROOT, random_data

import fts_bench
from fts_bench.data.named import NAMED_SETS
from fts_bench.report.numbers import mean_cell
from fts_bench.stats.paired import Estimate, holm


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


def suite_cells(fresh):
    """Not through `suite`: the keys of most of these runs hold the version of PyTorch."""
    cells = defaultdict(lambda: defaultdict(list))
    for run in fts_bench.list_runs(store=PUBLISHED.with_name("suite.sqlite")).runs:
        if not run.pilot and (run.seed >= 5) == fresh:
            text = run.dataset == "shakespeare"
            column = run.dataset, run.model, 3 if text else 2, fresh and run.protocol["lr"]
            cells[column][run.activation].append(run.test_loss if text else run.test_accuracy)
    return cells


def test_the_suites_means_in_the_docs_are_those_of_its_stored_runs():
    page, cells = (ROOT / "docs/results.md").read_text("utf-8"), suite_cells(fresh=False)
    for (_, _, digits, _), rows in cells.items():
        values = [rows[row] for row in ("relu", "gelu", "swish", "fts:-0.2")]
        assert list(map(len, values)) == [5] * 4
        spell = f"{{:.{digits}f}}".format
        assert " | ".join(mean_cell(each, spell).number for each in values) in page
    assert len(cells) == 5


@pytest.mark.parametrize(("fresh", "comparisons"), [(False, 15), (True, 7)])
def test_and_so_are_its_intervals_and_verdicts(fresh, comparisons):
    page, said = (ROOT / "docs/results.md").read_text("utf-8"), []
    for (dataset, _, digits, _), rows in suite_cells(fresh).items():
        ours = rows.pop("fts:-0.2")
        gaps = [Estimate.of(np.subtract(ours, theirs)) for theirs in rows.values()]
        for gap, p in zip(gaps, holm([gap.p_value for gap in gaps]), strict=True):
            word = "better" if (gap.mean < 0) == (dataset == "shakespeare") else "worse"
            if p >= 0.05:
                word = "equivalent" if gap.within(10 ** (1 - digits)) else "inconclusive"
            elif not fresh:
                word = f"**{word}**" if 5 * p < 0.05 else f"{word}?"
            mean, low, high = (f"{value:+.{digits}f}" for value in (gap.mean, *gap.interval))
            said.append(f"| {mean} [{low}, {high}] {word} |")
    assert len(said) == comparisons and [cell for cell in said if cell not in page] == []
