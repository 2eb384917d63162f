"""The store's file when things go wrong: damage, a full disk, locks, Ctrl-C and old formats."""

import json
import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import QUICK, TESTS, invented_record, stored_runs

import fts_bench
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import MeasurementPlan
from fts_bench.execution.store.database import FORMAT_VERSION
from fts_bench.execution.store.run_store import Store

STORE = Path("runs.sqlite")  # the default store in tests
# Short runs, but so many that a test always stops the study before its end.
ENDLESS = QUICK | {"dataset": "mnist-5k", "seeds": 5000, "device": "cpu", "jobs": 2}


def run_sql(statement):
    with closing(sqlite3.connect(STORE)) as database, database:
        return database.execute(statement).fetchall()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: run_sql("PRAGMA user_version = 99"), "newer fts-bench"),
        (lambda: run_sql("PRAGMA application_id = 5"), "another program"),
        (lambda: run_sql("UPDATE runs SET record = replace(record, '1', '2')"), "damaged"),
        (lambda: STORE.write_text("my notes " * 50), "damaged"),
        (lambda: os.truncate(STORE, 5000), "damaged"),
    ],
)
def test_a_newer_or_damaged_store_is_left_untouched(damage, message):
    fts_bench.train(**QUICK)
    damage()
    before = STORE.read_bytes()
    with pytest.raises(fts_bench.InputError, match=message):
        fts_bench.compare(**QUICK)
    assert STORE.read_bytes() == before


@pytest.mark.parametrize(
    "pragma", ["query_only = 1", "max_page_count = 3"], ids=["read-only", "full"]
)
def test_a_store_that_cannot_be_written_still_gives_the_whole_result(pragma, monkeypatch, capsys):
    fts_bench.compare("relu", **QUICK)
    connect = sqlite3.connect

    def limited(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute(f"PRAGMA {pragma}")
        return database

    monkeypatch.setattr(sqlite3, "connect", limited)
    result = fts_bench.compare(**QUICK)
    assert len(result.runs) == 27
    assert sum(run.cached for run in result.runs) == 3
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
    # The second write was interrupted, so the last one must include its runs.
    first, cut_short, last = writes
    assert last >= cut_short and run_sql("SELECT count(*) FROM runs") == [(first + last,)]


@pytest.mark.parametrize(("write_seconds", "least_gap"), [(0, 0.1), (0.1, 0.3)])
def test_writes_leave_room_for_other_commands(write_seconds, least_gap, monkeypatch):
    """SQLite sleeps up to 0.1 s between its tries for the lock."""
    times = []  # the start and the end of each write
    keys = []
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


@pytest.mark.parametrize("locked_from", ["opening", "reading", "writing"])
@pytest.mark.parametrize("released", [True, False])
def test_runs_outlast_another_programs_lock(locked_from, released, monkeypatch):
    connect, waits, warnings = sqlite3.connect, [], []

    def impatient(*arguments, timeout=0, **options):
        waits.append(timeout)
        return connect(*arguments, timeout=0.01, **options)

    monkeypatch.setattr(sqlite3, "connect", impatient)
    with closing(sqlite3.connect(STORE)) as other:

        def lock_if_at(moment):
            if moment == locked_from:
                other.execute("BEGIN EXCLUSIVE")

        lock_if_at("opening")
        with closing(Store(STORE, warnings.append)) as store:
            lock_if_at("reading")
            assert not store.find("a", MeasurementPlan())
            lock_if_at("writing")
            store.save([("a", MeasurementPlan(), invented_record(50))])
            assert len(warnings) == 1 and "End the program that holds it" in warnings[0]
            if released:
                other.rollback()
            assert store.flush() == released
            # A retry must not stall the study, but its last try is worth the whole wait.
            assert waits[-2:] == [15 if locked_from == "writing" else 0.5, 15]
    assert stored_runs() == released
    lost = f"The store {STORE} lacks 1 finished run of this study."
    assert warnings[1:] == ([] if released else [lost])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: run_sql("PRAGMA user_version = 99"), "newer fts-bench"),
        (lambda: run_sql("UPDATE runs SET record = '{}'"), "damaged"),
        (lambda: STORE.write_text("my notes " * 50), "damaged"),
    ],
)
def test_a_store_damaged_in_mid_study_is_left_untouched_until_it_is_moved(damage, cause):
    runs, warnings = [("a", MeasurementPlan(), invented_record(50))], []
    with closing(Store(STORE, pytest.fail)) as store:
        store.save(runs)
    with closing(Store(STORE, warnings.append)) as store:
        damage()
        before = STORE.read_bytes()
        store.save([*runs, ("b", MeasurementPlan(), invented_record(60))])
        assert STORE.rename("moved").read_bytes() == before
    assert len(warnings) == 1 and cause in warnings[0] and stored_runs() == 2


def test_a_long_wait_for_the_lock_holds_later_runs_back_only_briefly(monkeypatch):
    # Each save reads the clock before its write, and at the write's start and end. The first write
    # takes 14 s, and the second save comes 3 s later.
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
