"""`Store`, in which a study looks up finished runs and saves new ones.

A run is stored under its *key*, the hash of everything that decides its numbers, together with its
*plan*, which says what was measured along it. `database.py` has the file's format.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.records import MeasurementPlan, RunRecord
from fts_bench.execution.store import database
from fts_bench.execution.store.database import STORE_ERRORS, StoreRow
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

# Once a write has failed, later attempts wait only this long for the lock, so that the study is
# not held up again and again.
_RETRY_LOCK_TIMEOUT_SECONDS = 0.5

# We pause between writes, so that other commands can get the lock. SQLite has no queue for it: a
# waiting command polls every 0.1 s. The pause is a multiple of the last write's duration, so that
# a slow disk or several studies at once still leave gaps.
_PAUSE_FACTOR = 4
_MIN_PAUSE_SECONDS = 0.2
_MAX_PAUSE_SECONDS = 2


class Store:
    """A study's connection to the store. Close it to write the last runs.

    A full disk or a lock never ends the study. The store warns, keeps the runs in memory, and
    tries again later. But opening or reading a file that is damaged, too new or not a store raises
    InputError.
    """

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path = path
        self._warn = warn
        self._reader: sqlite3.Connection | None = None  # None once reading has failed
        self._unsaved_rows: dict[str, list[StoreRow]] = {}  # by key
        self._next_write_time = 0.0
        self._is_failing = False  # there was an error, and no write has succeeded since
        self._has_lost_runs = False

        if path.is_dir():
            raise InputError(f"The store {path} is a folder. Give --store a file name.")
        try:
            self._reader = database.connect(path, "rwc")
            database.initialise_if_blank(self._reader)
        except STORE_ERRORS as error:
            self._handle_read_error(error)

    def find(self, key: str, plan: MeasurementPlan) -> RunRecord | None:
        """Return the run with this key, if one has all the measurements that `plan` asks for."""
        records_json = []
        if self._reader:
            try:
                records_json = _read_verified_records(self._reader, key)
            except STORE_ERRORS as error:
                self._handle_read_error(error)
        records_json += [row.record for row in self._unsaved_rows.get(key, ())]

        for record_json in records_json:
            record = _parse_record(record_json).under(plan)
            if record:
                return record
        return None

    def find_by_prefix(self, prefix: str) -> dict[str, RunRecord]:
        """Returns the saved runs whose keys start with this text, by key."""
        if not self._reader:
            return {}
        query = "SELECT key FROM runs WHERE key >= ? AND key < ?"
        try:
            keys = self._reader.execute(query, (prefix, prefix + "\x7f")).fetchall()
            texts = {key: _read_verified_records(self._reader, key) for (key,) in keys}
        except STORE_ERRORS as error:
            self._handle_read_error(error)
            return {}
        return {key: _parse_record(rows[0]) for key, rows in texts.items() if rows}

    def save(self, runs: Sequence[tuple[str, MeasurementPlan, RunRecord]]) -> None:
        """Queue runs, each as (key, plan, record), and write the queue if a write is due.

        Call it often, even with no runs, so that queued ones do not wait for long.
        """
        for key, plan, record in runs:
            plan_json = json.dumps(asdict(plan))
            record_json = json.dumps(asdict(record), separators=(",", ":"))
            row = StoreRow(key, plan_json, record_json, database.row_checksum(key, record_json))
            self._unsaved_rows.setdefault(key, []).append(row)
        if time.monotonic() >= self._next_write_time:
            self._try_to_write(in_a_hurry=True)

    def flush(self, in_a_hurry: bool = False) -> bool:
        """Make a last attempt to write the queued runs. If it fails, warn and drop them.

        Returns whether every run ever given to `save` is in the file.
        """
        self._try_to_write(in_a_hurry)
        lost_count = sum(len(rows) for rows in self._unsaved_rows.values())
        if lost_count:
            lost_runs = count(lost_count, "finished run")
            self._warn(f"The store {self.path} lacks {lost_runs} of this study.")
            self._unsaved_rows = {}
            self._has_lost_runs = True
        return not self._has_lost_runs

    def close(self) -> None:
        self._close_reader()
        self.flush()

    def _try_to_write(self, in_a_hurry: bool) -> None:
        """Write the queued runs in one transaction. If that fails, they stay queued."""
        if not self._unsaved_rows:
            return
        lock_timeout: float = database.LOCK_TIMEOUT_SECONDS
        if in_a_hurry and self._is_failing:
            lock_timeout = _RETRY_LOCK_TIMEOUT_SECONDS

        start = time.monotonic()
        try:
            with database.write_transaction(self.path, "rwc", lock_timeout) as connection:
                # Check the rows that these keys already have. The insert would skip a run whose
                # row exists, even if that row is corrupted.
                for key in self._unsaved_rows:
                    _read_verified_records(connection, key)
                rows = chain.from_iterable(self._unsaved_rows.values())
                connection.executemany(database.INSERT_ROW, rows)
                database.upgrade_format_version(connection, database.FORMAT_VERSION)
            self._unsaved_rows = {}
            self._is_failing = False
        except STORE_ERRORS as error:
            self._report_failure(error)
        end = time.monotonic()

        pause = _PAUSE_FACTOR * (end - start)
        self._next_write_time = end + min(max(pause, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS)

    def _handle_read_error(self, error: Exception) -> None:
        # Stop reading for good: if the file is locked, each further read could wait just as long.
        self._close_reader()
        problem = database.problem_with_file(error)
        if problem:
            self._unsaved_rows.clear()  # so that `close` writes nothing to this file
            raise InputError(
                f"The store {self.path} {problem}. It was left untouched. "
                "Use --store with another file, or --no-cache."
            )
        self._report_failure(error)

    def _report_failure(self, error: Exception) -> None:
        """Warn that runs cannot be saved, but only once until a write succeeds."""
        if self._is_failing:
            return
        self._is_failing = True
        cause, remedy = _cause_and_remedy(error, self.path)
        self._warn(
            f"Cannot save runs in {self.path}: {cause}. The study goes on, and tries again. "
            f"{remedy}, or choose another file with --store."
        )

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None


def _parse_record(record_json: str) -> RunRecord:
    fields = json.loads(record_json)
    record_class = ExternalRecord if "returned" in fields else RunRecord
    return record_class.from_fields(fields)


def _read_verified_records(connection: sqlite3.Connection, key: str) -> list[str]:
    """Return the JSON of each record with this key, oldest first. Raises if one is corrupted."""
    query = "SELECT CAST(record AS BLOB), checksum FROM runs WHERE key = ? ORDER BY rowid"
    records_json = []
    for record, checksum in connection.execute(query, (key,)).fetchall():
        database.verify_row(key, record, checksum)
        records_json.append(record.decode())
    return records_json


def _cause_and_remedy(error: Exception, path: Path) -> tuple[str, str]:
    problem = database.problem_with_file(error)
    if problem:
        return f"it {problem}", "Move it away"
    if not database.is_lock_timeout(error):
        return str(error), "See that it is writable and its disk has room"
    lock_folder = database.lock_folder(path)
    if lock_folder:  # unlike a real lock, it stays behind when a command is killed
        return str(error), f"If no other command is using it, remove {lock_folder}"
    return str(error), "End the program that holds it"
