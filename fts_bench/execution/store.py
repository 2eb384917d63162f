"""Finished runs, in one SQLite file."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from fts_bench.core.recipe import Recipe
from fts_bench.core.records import Plan, RunRecord
from fts_bench.util.digests import digest
from fts_bench.util.errors import InputError

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"FTSB")
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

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


class Unusable(Exception):
    """What is wrong with a file, as the end of a sentence about it."""


def connect(path: Path, mode: Literal["ro", "rw", "rwc"]) -> sqlite3.Connection:
    """SQLite's modes: read, also write, also create."""
    if mode == "rwc":
        path.parent.mkdir(parents=True, exist_ok=True)
    address = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(address, uri=True, timeout=15, isolation_level="IMMEDIATE")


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


def fault_of_file(error: Exception) -> str:
    """Empty if the fault lies elsewhere, as with a full disk or a lock."""
    if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
        return f"is damaged or not a store ({error})"
    return str(error) if isinstance(error, Unusable) else ""


class Store:
    """A store that cannot be reached or written warns once, and the study goes on without it."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path, self.warn = path, warn
        self.saved_all = True
        self._database: sqlite3.Connection | None = None
        if path.is_dir():
            raise InputError(f"The store {path} is a folder. Give --store a file name.")
        try:
            self._database = connect(path, "rwc")
            prepare(self._database)
        except (OSError, sqlite3.Error, Unusable) as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.close()
        if fault := fault_of_file(error):
            raise InputError(
                f"The store {self.path} {fault}. It was left untouched. "
                "Use --store with another file, or --no-cache."
            )
        self._warn_once(error)

    def _warn_once(self, error: Exception) -> None:
        if self.saved_all:
            self.warn(
                f"Cannot save runs in {self.path} ({error}). The study goes on, but cannot be "
                "resumed. Free some space, or choose another file with --store."
            )
        self.saved_all = False

    def find(self, key: str, plan: Plan, recipe: Recipe | None = None) -> RunRecord | None:
        """`recipe` is the one behind the key, whose class a row does not keep."""
        if not self._database:
            return None
        query = "SELECT CAST(record AS BLOB), checksum FROM runs WHERE key = ? ORDER BY rowid"
        try:
            for text, checksum in self._database.execute(query, (key,)).fetchall():
                verify(key, text, checksum)
                if record := RunRecord.from_fields(json.loads(text), recipe).under(plan):
                    return record
        except (sqlite3.Error, Unusable) as error:
            self._give_up(error)
        return None

    def save(self, runs: Sequence[tuple[str, Plan, RunRecord]]) -> None:
        """Save runs, each with its key and plan, in one transaction."""
        if not self._database or not runs:
            return
        rows = []
        for key, plan, record in runs:
            text = json.dumps(asdict(record), separators=(",", ":"))
            rows.append((key, json.dumps(asdict(plan)), text, digest(key, text)))
        try:
            with self._database:
                self._database.executemany(INSERT, rows)
                raise_format(self._database, FORMAT_VERSION)
        except sqlite3.Error as error:
            self._warn_once(error)

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
