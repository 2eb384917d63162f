"""Finished runs, in one SQLite file."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from fts_bench.core.records import MeasurementPlan, RunRecord
from fts_bench.util.digests import digest
from fts_bench.util.errors import InputError
from fts_bench.util.files import supports_locks
from fts_bench.util.phrases import count

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"FTSB")
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_LOCK_SECONDS, _RETRY_LOCK_SECONDS = 15, 0.5
# SQLite has no queue for its lock: another command tries every 0.1 s, and needs a longer gap. The
# gap grows with a write's time, so that a slow disk or several studies still leave room.
_PAUSE_SECONDS, _PAUSE_PER_WRITE = (0.2, 2), 4

# A run measured under two plans has two rows. SQLite checksums no page, so each row has its own.
_SCHEMA = """
CREATE TABLE runs (
    key TEXT NOT NULL,
    plan TEXT NOT NULL,
    record TEXT NOT NULL,
    checksum TEXT NOT NULL,
    PRIMARY KEY (key, plan)
)"""
_HEADER = """SELECT *, (SELECT count(*) FROM sqlite_master)
             FROM pragma_application_id, pragma_user_version"""
INSERT = "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)"


class Row(NamedTuple):
    key: str
    plan: str
    record: str
    checksum: str


class Unusable(Exception):
    """What is wrong with a file, as the end of a sentence about it."""


FAULTS = OSError, sqlite3.Error, Unusable


def connect(
    path: Path, mode: Literal["ro", "rw", "rwc"], patience: float = _LOCK_SECONDS
) -> sqlite3.Connection:
    """SQLite's modes: read, also write, also create."""
    if mode == "rwc":
        path.parent.mkdir(parents=True, exist_ok=True)
    address = f"{file_uri(path.absolute())}?mode={mode}"
    if _lock_folder(path):
        address += "&vfs=unix-dotfile"
    return sqlite3.connect(address, uri=True, timeout=patience)


def file_uri(path: PurePath) -> str:
    """SQLite refuses a host in a URI, so a Windows share is written `file:////server/path`."""
    after_scheme = path.as_uri().removeprefix("file://")
    on_a_share = not after_scheme.startswith("/")
    return f"file:////{after_scheme}" if on_a_share else f"file://{after_scheme}"


def _lock_folder(path: Path) -> Path | None:
    """What SQLite's `unix-dotfile` makes as a lock. None where the file system has real locks."""
    file = Path(os.path.realpath(path))
    return None if supports_locks(file.parent) else file.with_name(f"{file.name}.lock")


@contextmanager
def transaction(
    path: Path, mode: Literal["rw", "rwc"], patience: float = _LOCK_SECONDS
) -> Iterator[sqlite3.Connection]:
    """On a connection of its own, so that it meets, and checks, the file that is there now."""
    with closing(connect(path, mode, patience)) as database:
        prepare(database)
        with database:
            database.execute("BEGIN IMMEDIATE")
            yield database


def prepare(database: sqlite3.Connection) -> None:
    """Make a blank database a store."""
    if not format_of(database):
        with database:
            database.execute("BEGIN IMMEDIATE")
            if not format_of(database):  # or another command won
                database.execute(_SCHEMA)
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def format_of(database: sqlite3.Connection) -> int:
    """0 for a blank database."""
    application, version, tables = database.execute(_HEADER).fetchone()
    if application != _APPLICATION_ID and (application or version or tables):
        raise Unusable("is another program's database")
    if version > FORMAT_VERSION:
        raise Unusable(f"has format {version}, which needs a newer fts-bench")
    return int(version)


def raise_format(database: sqlite3.Connection, version: int) -> None:
    """Older rows stay as they are, but an older release could not read those just added."""
    if database.execute("PRAGMA user_version").fetchone()[0] < version:
        database.execute(f"PRAGMA user_version = {version}")


def verify(key: str, record: bytes | None, checksum: str) -> None:
    if digest(key, record or b"") != checksum:
        raise Unusable("is damaged (a run does not match its checksum)")


def _code_of(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def fault_of_file(error: Exception) -> str:
    """Empty if the fault lies elsewhere, as with a full disk or a lock."""
    if _code_of(error) in _DAMAGED:
        return f"is damaged or not a store ({error})"
    return str(error) if isinstance(error, Unusable) else ""


def _records(database: sqlite3.Connection, key: str) -> list[str]:
    query = "SELECT CAST(record AS BLOB), checksum FROM runs WHERE key = ? ORDER BY rowid"
    rows = database.execute(query, (key,)).fetchall()
    for record, checksum in rows:
        verify(key, record, checksum)
    return [record.decode() for record, _ in rows]


class Store:
    """One that cannot be reached or written warns. The study goes on, and so do the tries."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path, self.warn = path, warn
        self._reader: sqlite3.Connection | None = None
        self._unsaved: dict[str, list[Row]] = {}  # by key
        self._write_due, self._failing, self._saved_all = 0.0, False, True
        if path.is_dir():
            raise InputError(f"The store {path} is a folder. Give --store a file name.")
        try:
            self._reader = connect(path, "rwc")
            prepare(self._reader)
        except FAULTS as error:
            self._stop_reading(error)

    def _stop_reading(self, error: Exception) -> None:
        """For good, since each further read might wait as long."""
        self._close_reader()
        if fault := fault_of_file(error):
            self._unsaved.clear()
            raise InputError(
                f"The store {self.path} {fault}. It was left untouched. "
                "Use --store with another file, or --no-cache."
            )
        self._fail(error)

    def _fail(self, error: Exception) -> None:
        cause, remedy = str(error), "See that it is writable and its disk has room"
        if fault := fault_of_file(error):
            cause, remedy = f"it {fault}", "Move it away"
        elif _code_of(error) == sqlite3.SQLITE_BUSY:
            remedy = "End the program that holds it"
            if lock := _lock_folder(self.path):  # unlike a real lock, it outlasts a killed command
                remedy = f"If no other command is using it, remove {lock}"
        if not self._failing:
            self.warn(
                f"Cannot save runs in {self.path}: {cause}. The study goes on, and tries again. "
                f"{remedy}, or choose another file with --store."
            )
        self._failing = True

    def find(self, key: str, plan: MeasurementPlan) -> RunRecord | None:
        texts = []
        try:
            texts = _records(self._reader, key) if self._reader else []
        except FAULTS as error:
            self._stop_reading(error)
        texts += [row.record for row in self._unsaved.get(key, ())]
        records = (RunRecord.from_fields(json.loads(text)).under(plan) for text in texts)
        return next(filter(None, records), None)

    def save(self, runs: Sequence[tuple[str, MeasurementPlan, RunRecord]]) -> None:
        """Take runs, each with its key and plan. Call it often, with none too: writes are paced."""
        for key, plan, record in runs:
            text = json.dumps(asdict(record), separators=(",", ":"))
            row = Row(key, json.dumps(asdict(plan)), text, digest(key, text))
            self._unsaved.setdefault(key, []).append(row)
        if time.monotonic() >= self._write_due:
            self._write(hurried=True)

    def _write(self, hurried: bool) -> None:
        """If `hurried`, a lock that has outlasted one long wait gets only a short one."""
        if not self._unsaved:
            return
        start = time.monotonic()
        patience = _RETRY_LOCK_SECONDS if hurried and self._failing else _LOCK_SECONDS
        try:
            with transaction(self.path, "rwc", patience) as database:
                for key in self._unsaved:
                    _records(database, key)  # which may not have been read, and may be damaged
                database.executemany(INSERT, chain.from_iterable(self._unsaved.values()))
                raise_format(database, FORMAT_VERSION)
            self._unsaved, self._failing = {}, False
        except FAULTS as error:
            self._fail(error)
        end, (least, most) = time.monotonic(), _PAUSE_SECONDS
        self._write_due = end + min(max(_PAUSE_PER_WRITE * (end - start), least), most)

    def finish(self, hurried: bool = False) -> bool:
        """The last try to write. Returns whether all that it was given is saved."""
        self._write(hurried)
        if lost := sum(map(len, self._unsaved.values())):
            self.warn(f"The store {self.path} lacks {count(lost, 'finished run')} of this study.")
            self._unsaved, self._saved_all = {}, False
        return self._saved_all

    def close(self) -> None:
        self._close_reader()
        self.finish()

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None
