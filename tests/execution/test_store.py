import json
import os
import random
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import QUICK, TESTS, blobs, invented_record, numbers, stored_runs

import fts_bench
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan
from fts_bench.execution.store.database import FORMAT_VERSION
from fts_bench.execution.store.run_store import Store

STORE = Path("runs.sqlite")
# Short runs, but so many that a test always stops the study before its end.
ENDLESS = QUICK | {"dataset": "mnist-5k", "seeds": 5000, "device": "cpu", "jobs": 2}


def reused(result):
    return sum(run.cached for run in result.runs)


def test_rerunning_is_resuming():
    first = fts_bench.compare("fts", **QUICK)
    more = fts_bench.compare("fts", **QUICK | {"seeds": 5})
    assert (reused(first), reused(more)) == (0, 6)
    assert [numbers(run) for run in more.runs if run.cached] == list(map(numbers, first.runs))
    assert reused(fts_bench.sweep("fts", **QUICK)) == 6
    renamed = fts_bench.compare("mine=fts(x, t):-0.2", **QUICK)
    assert reused(renamed) == 6 and renamed.runs[-1].activation == "mine:-0.2"


def test_a_finer_curve_serves_a_coarser_one_and_not_the_reverse():
    fts_bench.compare("fts", **QUICK)
    assert reused(fts_bench.converge(**QUICK)) == 0
    thinned, fresh = (fts_bench.train(no_cache=flag, **QUICK) for flag in (False, True))
    assert reused(thinned) == 3 and list(map(numbers, thinned.runs)) == list(
        map(numbers, fresh.runs)
    )


def test_spare_cores_share_a_large_run_unless_its_seconds_are_compared(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 4)
    large = QUICK | {"model": "600-600", "batch_size": 32, "seeds": 1, "device": "cpu"}

    def cores(result):
        return [run.cores for run in result.runs]

    shared = fts_bench.train(["relu", "fts"], **large)
    timed = fts_bench.converge(evals_per_epoch=1, **large)
    assert (cores(shared), cores(timed), reused(timed)) == ([2, 2], [1, 1], 0)
    assert list(map(numbers, shared.runs)) == list(map(numbers, timed.runs))
    assert reused(fts_bench.converge(evals_per_epoch=1, **large)) == 2
    for change in ({"jobs": 1}, {"model": "12"}, {"batch_size": 8}):
        assert cores(fts_bench.train(no_cache=True, **large | change)) == [1]


@pytest.mark.parametrize(
    "change",
    [
        {"dataset": blobs(seed=1)},
        {"model": "13"},
        {"epochs": 3},
        {"batch_size": 9},
        {"lr": 0.05},
        {"validation": 5},
        {"engine": "reference", "jobs": 1},
        {"activation": "fts:-0.21"},
        {"activation": "pfts"},
        {"seed": 3},
    ],
    ids=lambda change: next(iter(change)),
)
def test_whatever_decides_the_numbers_is_in_the_key(change):
    fts_bench.train(**QUICK)
    assert reused(fts_bench.train(**QUICK | change)) == 0


@pytest.mark.parametrize("body", ["x.relu()", "(x - x.mean()).relu()"], ids=["fast", "reference"])
def test_edits_to_users_code_are_noticed(body):
    Path("acts.py").write_text(f"import helper\ndef act(x):\n    return helper.gain() * {body}\n")
    counts = []
    for gain in (1.5, 1.5, 1.6):
        Path("helper.py").write_text(f"def gain():\n    return {gain}\n")
        counts.append(reused(fts_bench.train("acts.py:act", jobs=1, **QUICK)))
    assert counts == [0, 3, 0]


def test_a_closed_over_tensor_is_part_of_the_key():
    scales = torch.ones(12)
    counts = []
    for last in (1, 1, 2):
        scales[-1] = last
        counts.append(reused(fts_bench.train(lambda x: x.relu() * scales, jobs=1, **QUICK)))
    assert counts == [0, 3, 0]


@pytest.mark.parametrize(
    "code",
    [
        lambda x: x.relu() if x.sum() > 0 else x,
        lambda x: x.relu() * (random.random() > 1e-9),
        lambda x: x * torch.from_numpy(np.tanh(x.detach().numpy())),
    ],
)
def test_code_that_no_trace_describes_is_reused(code):
    assert [reused(fts_bench.train(code, jobs=1, **QUICK)) for _ in range(2)] == [0, 3]


def counting_across_runs():
    calls = [0]

    def activation(x):
        calls[0] += 1
        return x.relu()

    return activation


def test_what_cannot_be_repeated_is_not_reused(capsys):
    code = counting_across_runs()
    assert [reused(fts_bench.train(code, jobs=1, **QUICK)) for _ in range(2)] == [0, 0]
    assert "not stored" in capsys.readouterr().err


def test_no_cache_neither_reads_nor_writes():
    fts_bench.train(no_cache=True, **QUICK)
    assert not STORE.exists()


def run_sql(statement):
    with closing(sqlite3.connect(STORE)) as database, database:
        return database.execute(statement).fetchall()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: run_sql("PRAGMA user_version = 99"), "newer fts-bench"),
        (lambda: run_sql("PRAGMA application_id = 5"), "another program"),
        (lambda: run_sql("UPDATE runs SET record = replace(record, '1', '2')"), "damaged"),
        (lambda: STORE.write_text("my notes " * 50), "damaged"),
        (lambda: os.truncate(STORE, 5000), "damaged"),
    ],
)
def test_a_newer_or_damaged_store_is_left_untouched(spoil, message):
    fts_bench.train(**QUICK)
    spoil()
    before = STORE.read_bytes()
    with pytest.raises(fts_bench.InputError, match=message):
        fts_bench.compare(**QUICK)
    assert STORE.read_bytes() == before


@pytest.mark.parametrize(
    "pragma", ["query_only = 1", "max_page_count = 3"], ids=["read-only", "full"]
)
def test_a_store_that_cannot_be_written_does_not_cost_the_table(pragma, monkeypatch, capsys):
    fts_bench.compare("relu", **QUICK)
    connect = sqlite3.connect

    def limited(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute(f"PRAGMA {pragma}")
        return database

    monkeypatch.setattr(sqlite3, "connect", limited)
    result = fts_bench.compare(**QUICK)
    assert (len(result.runs), reused(result)) == (27, 3)
    assert capsys.readouterr().err.count("Cannot save runs") == 1


def test_ctrl_c_stops_a_study_whose_runs_outpace_the_disk(monkeypatch):
    save, writes = Store.save, []

    def slow(store, runs):
        if runs:
            writes.append(len(runs))
            time.sleep(0.2)
            if len(writes) == 2:
                raise KeyboardInterrupt
        save(store, runs)

    monkeypatch.setattr(Store, "save", slow)
    with pytest.raises(KeyboardInterrupt, match="Finished runs are stored"):
        fts_bench.train(**ENDLESS)
    first, cut_short, last = writes
    assert last >= cut_short and run_sql("SELECT count(*) FROM runs") == [(first + last,)]


@pytest.mark.parametrize(("write_seconds", "least_gap"), [(0, 0.1), (0.1, 0.3)])
def test_writes_leave_room_for_other_commands(write_seconds, least_gap, monkeypatch):
    """SQLite sleeps up to 0.1 s between its tries for the lock."""
    times, keys = [], []
    record = fts_bench.train(no_cache=True, **QUICK).runs[0]

    class SlowDisk(sqlite3.Connection):
        def executemany(self, *arguments):
            times.append(time.monotonic())
            time.sleep(write_seconds)
            times.append(time.monotonic())
            return super().executemany(*arguments)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=SlowDisk))
    with closing(Store(STORE, pytest.fail)) as store:
        while len(times) < 6:
            keys.append(str(len(keys)))
            store.save([(keys[-1], MeasurementPlan(), record)])
            assert store.find(keys[-1], MeasurementPlan())
    assert min(times[2] - times[1], times[4] - times[3]) > least_gap
    assert run_sql("SELECT key FROM runs ORDER BY rowid") == [(key,) for key in keys]


@pytest.mark.parametrize("held_from", ["opening", "reading", "writing"])
@pytest.mark.parametrize("let_go", [True, False])
def test_runs_outlast_another_programs_lock(held_from, let_go, monkeypatch):
    connect, waits, warnings = sqlite3.connect, [], []

    def impatient(*arguments, timeout=0, **options):
        waits.append(timeout)
        return connect(*arguments, timeout=0.01, **options)

    monkeypatch.setattr(sqlite3, "connect", impatient)
    with closing(sqlite3.connect(STORE)) as other:

        def reach(moment):
            if moment == held_from:
                other.execute("BEGIN EXCLUSIVE")

        reach("opening")
        with closing(Store(STORE, warnings.append)) as store:
            reach("reading")
            assert not store.find("a", MeasurementPlan())
            reach("writing")
            store.save([("a", MeasurementPlan(), invented_record(50))])
            assert len(warnings) == 1 and "End the program that holds it" in warnings[0]
            if let_go:
                other.rollback()
            assert store.flush() == let_go
            # A retry must not stall the study, but its last try is worth the whole wait.
            assert waits[-2:] == [15 if held_from == "writing" else 0.5, 15]
    assert stored_runs() == let_go
    lost = f"The store {STORE} lacks 1 finished run of this study."
    assert warnings[1:] == ([] if let_go else [lost])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: run_sql("PRAGMA user_version = 99"), "newer fts-bench"),
        (lambda: run_sql("UPDATE runs SET record = '{}'"), "damaged"),
        (lambda: STORE.write_text("my notes " * 50), "damaged"),
    ],
)
def test_a_store_spoilt_in_mid_study_is_left_untouched_until_it_is_moved(spoil, cause):
    runs, warnings = [("a", MeasurementPlan(), invented_record(50))], []
    with closing(Store(STORE, pytest.fail)) as store:
        store.save(runs)
    with closing(Store(STORE, warnings.append)) as store:
        spoil()
        before = STORE.read_bytes()
        store.save([*runs, ("b", MeasurementPlan(), invented_record(60))])
        assert STORE.rename("moved").read_bytes() == before
    assert len(warnings) == 1 and cause in warnings[0] and stored_runs() == 2


def test_a_long_wait_for_the_lock_holds_later_runs_back_only_briefly(monkeypatch):
    clock = SimpleNamespace(monotonic=partial(next, iter([0, 0, 14, 17, 17, 17])))
    monkeypatch.setattr("fts_bench.execution.store.run_store.time", clock)
    with closing(Store(STORE, pytest.fail)) as store:
        for key in "ab":
            store.save([(key, MeasurementPlan(), invented_record(50))])
        assert stored_runs() == 2


def test_a_stop_between_rounds_saves_the_runs_and_says_how_to_go_on(monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("fts_bench.studies.procedures.until_decided.against_baselines", stop)
    with pytest.raises(KeyboardInterrupt, match=r"Stopped\. Finished runs are stored") as caught:
        fts_bench.compare("fts", until_decided=True, **QUICK | {"seeds": 5})
    assert stored_runs() == len(caught.value.result.runs) == 10


def test_a_stop_promises_no_resuming_of_runs_without_a_key(monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("fts_bench.execution.submission.Submission.train", stop)
    with pytest.raises(KeyboardInterrupt, match="Some runs could not be stored"):
        fts_bench.train(counting_across_runs(), **QUICK)


def test_two_studies_share_a_store():
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fts_bench.compare(**QUICK), range(2))
    assert first.table == second.table and run_sql("SELECT count(*) FROM runs") == [(27,)]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_each_released_format_opens_whole(version):
    fixtures = TESTS / "stores"
    shutil.copy(fixtures / f"format-{version}.sqlite", STORE)
    saved = json.loads((fixtures / f"format-{version}.json").read_text())
    with closing(Store(STORE, pytest.fail)) as store:
        for entry in saved:
            found = asdict(store.find(entry["key"], MeasurementPlan(**entry["plan"])))
            if version == 1:  # it kept no test loss
                assert {point.pop("test_loss") for point in found["checkpoints"]} <= {None}
            # A later option of the recipe is at its default.
            whole = entry["record"] | {"protocol": asdict(Recipe()) | entry["record"]["protocol"]}
            assert {name: found[name] for name in whole} == whole
    assert run_sql("SELECT count(*) FROM runs") == [(len(saved),)]
