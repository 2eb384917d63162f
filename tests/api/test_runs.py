"""`runs list`, `merge` and `delete`."""

import csv
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import QUICK, ROOT, TESTS
from typer.testing import CliRunner

import fts_bench
from fts_bench import InputError, delete_runs, list_runs, merge_runs
from fts_bench.cli.commands import app
from fts_bench.util.digests import digest

STORE = Path("runs.sqlite")
PUBLISHED = ROOT / "docs/results/runs.sqlite"
OLD, NEW = (TESTS / f"stores/format-{version}.sqlite" for version in (1, 2))
RECORD = json.loads(NEW.with_suffix(".json").read_text())[0]["record"]


def invoke(*words, **more):
    return CliRunner().invoke(app, ["runs", *words], catch_exceptions=False, **more)


def copy(source, name=STORE):
    return Path(shutil.copyfile(source, name))


def sql(statement, *values, path=STORE):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


def rows(path=STORE):
    return sql("SELECT * FROM runs ORDER BY rowid", path=path)


def add(key, path=STORE, **changes):
    text = json.dumps(RECORD | changes)
    sql("INSERT INTO runs VALUES (?, '{}', ?, ?)", key, text, digest(key, text), path=path)


def answer(monkeypatch, reply):
    terminal = type("Terminal", (), {"isatty": lambda _: True, "readline": lambda _: reply()})
    monkeypatch.setattr(sys, "stdin", terminal())


def test_a_list_agrees_with_the_study_that_trained_its_runs():
    study = fts_bench.compare("fts", **QUICK).to_json()["runs"]
    fts_bench.converge(**QUICK)  # the same runs, under a second plan
    listed = json.loads(invoke("list", "--format", "json").stdout)["runs"]
    study.sort(key=lambda run: (run["activation"], run["seed"]))
    assert len(rows()) == 12 and len(listed) == 6
    for ours, theirs in zip(listed, study, strict=True):
        own = {"key": ours["key"], "pilot": False, "returned": None}
        assert ours == {name: theirs[name] for name in ours.keys() - own.keys()} | own


def test_listing_is_short_changes_nothing_and_loads_neither_torch_nor_code():
    assert "There is no store" in invoke("list", "--store", "new/runs.sqlite").stdout
    assert not os.listdir()  # noqa: PTH208
    copy(PUBLISHED)
    shown = invoke("list").stdout
    assert shown.startswith("400 runs") and shown.count("\n") <= 25
    Path("acts.py").write_text("raise SystemExit")
    code = """import sys, fts_bench
print(fts_bench.list_runs(["fts", "acts.py:f", "nn.CELU"], ["all", "acts.py:f"], dataset="mnist"))
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert STORE.read_bytes() == PUBLISHED.read_bytes()


@pytest.mark.parametrize(
    ("filters", "number"),
    [
        ({"activation": "SiLU"}, 25),
        ({"activation": "swish:1"}, 25),
        ({"activation": "FTS"}, 225),
        ({"activation": ["fts:−0.20", "relu"], "model": "DFNN_5"}, 10),
        ({"model": [256, 128, 64, 32]}, 80),
        ({"model": "all", "seed": range(2), "engine": "CPU", "dataset": "MNIST"}, 160),
        ({"dataset": "./mnist"}, 0),
        ({"activation": "%"}, 0),
    ],
)
def test_filters_read_names_as_a_study_does(filters, number):
    assert len(list_runs(store=copy(PUBLISHED), **filters).runs) == number


def test_a_filter_that_finds_nothing_says_so_and_deletes_nothing():
    copy(PUBLISHED)
    listed = invoke("list", "-a", "swsih", "--format", "json")
    assert json.loads(listed.stdout)["runs"] == [] and "Did you mean 'swish'" in listed.stderr
    for flag, value in (("-a", "swsih"), ("-a", ""), ("--seed", "9"), ("--store", "")):
        refused = invoke("delete", "-a", "relu", flag, value, "--yes")
        assert refused.exit_code == 2 and (value or "empty") in refused.stderr
    for field in ("activation", "model", "dataset", "seed", "engine"):
        with pytest.raises(InputError, match="empty"):
            delete_runs(yes=True, **{field: []})
    assert STORE.read_bytes() == PUBLISHED.read_bytes()


def test_a_summary_shows_every_seed_and_recipe():
    copy(PUBLISHED)
    paper = {"dataset": "mnist", "model": "dfnn-5", "activation": "fts:0"}
    add("a", **paper, seed=7, protocol=RECORD["protocol"] | {"epochs": 20, "batch_size": 64})
    add("b", **paper, seed=8)
    table, _ = list_runs("fts", "dfnn-5").blocks()
    (row,) = ([cell.value for cell in row] for row in table.rows)
    assert row == ["mnist", "dfnn-5", "cpu", "fts ×9", "0–4, 7–8", "2", "47"]


def test_users_text_stays_text():
    path, name = copy(NEW, "a?b#%20.sqlite"), "=[red]a';--"
    add("odd", path, activation=name, checkpoints=[{"test_loss": float("inf")}])
    result = list_runs(name, store=path)
    assert name in str(result) and json.loads(result.to_text("json"))["runs"][0]["key"] == "odd"
    assert next(csv.DictReader(io.StringIO(result.to_text("csv"))))["activation"] == f"'{name}"
    delete_runs(name, store=path, yes=True)
    assert rows(path) == rows(copy(NEW))


def test_merged_runs_are_reused_and_merging_again_adds_nothing():
    fts_bench.compare("fts", store="other.sqlite", **QUICK)
    sources = [Path("other.sqlite"), copy(PUBLISHED, "published.sqlite")]
    before = [path.read_bytes() for path in sources]
    assert "Added 406 runs" in invoke("merge", *map(str, sources)).stdout
    assert rows() == rows(sources[0]) + rows(sources[1])
    assert all(run.cached for run in fts_bench.compare("fts", **QUICK).runs)
    merged = STORE.read_bytes()
    assert merge_runs([*sources, STORE, *sources]).runs == []
    assert STORE.read_bytes() == merged and [path.read_bytes() for path in sources] == before


def test_a_curve_joins_a_run_that_the_store_has():
    sql("DELETE FROM runs WHERE plan LIKE '%timed%'", path=copy(PUBLISHED))
    result = merge_runs(copy(PUBLISHED, "other.sqlite"))
    assert "had 400. Of those, 10 gained" in result.headline and len(rows()) == 410


def test_a_store_takes_the_format_of_what_it_is_given():
    copy(OLD)
    merge_runs(copy(PUBLISHED, "old.sqlite"))
    assert sql("PRAGMA user_version") == [(1,)]
    merge_runs(copy(NEW, "new.sqlite"))
    assert sql("PRAGMA user_version") == [(2,)]


def test_a_run_with_two_results_stays_and_is_reported(capsys):
    add("same", copy(NEW))
    add("same", copy(NEW, "other.sqlite"), checkpoints=[{"test_accuracy": 1.0}])
    before = rows()
    merge_runs("other.sqlite")
    assert rows() == before and "different results for 1 run" in capsys.readouterr().err


@pytest.mark.parametrize("spoiled", ["last.sqlite", "runs.sqlite"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: sql("PRAGMA user_version = 99", path=path), "newer fts-bench"),
        (lambda path: sql("PRAGMA application_id = 5", path=path), "another program"),
        (lambda p: sql("UPDATE runs SET record = record || ' ' WHERE rowid = 3", path=p), "damag"),
        (lambda p: sql("UPDATE runs SET plan = CAST(x'ff' AS TEXT) WHERE rowid=3", path=p), "dam"),
        (lambda path: path.write_text("my notes " * 50), "damaged"),
        (lambda path: os.truncate(path, 5000), "damaged"),
    ],
)
def test_one_bad_store_stops_the_whole_merge(spoiled, spoil, message):
    files = [copy(OLD), copy(PUBLISHED, "first.sqlite"), copy(NEW, "last.sqlite")]
    spoil(Path(spoiled))
    before = [path.read_bytes() for path in files]
    with pytest.raises(InputError, match=f"{spoiled} .*{message}"):
        merge_runs(files[1:])
    assert [path.read_bytes() for path in files] == before


def test_a_missing_source_makes_no_store():
    done = invoke("merge", str(copy(NEW, "here.sqlite")), "gone.sqlite")
    assert done.exit_code == 2 and list(Path().iterdir()) == [Path("here.sqlite")]


def test_a_full_disk_takes_the_whole_merge_back(monkeypatch):
    copy(OLD)
    connect = sqlite3.connect

    def limited(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 40")
        return database

    monkeypatch.setattr(sqlite3, "connect", limited)
    done = invoke("merge", str(copy(NEW, "small.sqlite")), str(copy(PUBLISHED, "large.sqlite")))
    assert done.exit_code == 1 and "runs.sqlite (database or disk is full)" in done.stderr
    assert STORE.read_bytes() == OLD.read_bytes()


def test_a_store_that_a_killed_command_left_half_written_is_read_as_it_was():
    copy(PUBLISHED)
    code = """import os, sqlite3
store = sqlite3.connect("runs.sqlite")
store.execute("PRAGMA cache_size = 1")
store.execute("DELETE FROM runs")
os._exit(0)"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert STORE.read_bytes() != PUBLISHED.read_bytes() and len(list_runs().runs) == 400


def test_merging_beside_a_study_loses_the_runs_of_neither():
    source = copy(PUBLISHED, "other.sqlite")
    with ThreadPoolExecutor(1) as pool:
        study = pool.submit(fts_bench.compare, **QUICK)
        merge_runs(source)
        while not study.done():
            merge_runs(source)
    assert len(list_runs().runs) == 400 + len(study.result().runs)


def test_deleting_needs_a_terminal_and_a_yes(monkeypatch):
    copy(PUBLISHED)
    piped = invoke("delete", "-a", "elu", input="y\n")
    assert piped.exit_code == 2 and "25 of 400 runs" in piped.stderr and "--yes" in piped.stderr
    for reply in ("", "\n", "no\n"):
        answer(monkeypatch, lambda reply=reply: reply)
        assert delete_runs("elu").runs == []
    assert STORE.read_bytes() == PUBLISHED.read_bytes()


def test_only_what_was_shown_is_deleted_under_all_of_its_plans(monkeypatch, capsys):
    before = rows(copy(PUBLISHED))

    def agree_after_a_study_saved_more():
        assert "25 of 400 runs" in capsys.readouterr().err
        add("late", activation="relu")
        return "Y\n"

    answer(monkeypatch, agree_after_a_study_saved_more)
    assert len(delete_runs("relu").runs) == 25
    *kept, late = rows()
    assert late[0] == "late" and len(before) - len(kept) == 30
    assert kept == [row for row in before if json.loads(row[2])["activation"] != "relu"]


def test_a_named_formula_is_no_filter():
    fts_bench.train("mine=x*tanh(x)", **QUICK)
    with pytest.raises(InputError, match="matched by name alone"):
        delete_runs(activation="mine=x*sigmoid(x)", yes=True)


def test_a_tuning_runs_score_is_not_shown_as_a_tests():
    study = fts_bench.compare("fts", **QUICK | {"lr": "auto", "seeds": 2})
    listed, pilots = list_runs(), len(study.to_json()["pilots"])
    assert sum(run.pilot for run in listed.runs) == pilots >= 18
    assert [cell.value for cell in listed.blocks()[0].rows[0][4::2]] == [
        "0–1",
        f"4 + {pilots} tuning",
    ]
    scores = [row[-1].value for row in list_runs(details=True).blocks()[0].rows]
    assert scores.count("tuning run") == pilots and len(scores) == pilots + 4
