"""Finished runs, in one SQLite file."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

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


class Store:
    """A store that cannot be reached or written warns once, and the study goes on without it."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.path, self.warn = path, warn
        self.saved_all = True
        self._database: sqlite3.Connection | None = None
        if path.is_dir():
            raise InputError(f"The store {path} is a folder. Give --store a file name.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, timeout=15, isolation_level="IMMEDIATE")
            self._prepare(self._database)
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def _prepare(self, database: sqlite3.Connection) -> None:
        header = """SELECT *, (SELECT count(*) FROM sqlite_master)
                    FROM pragma_application_id, pragma_user_version"""
        if database.execute(header).fetchone() == (0, 0, 0):
            with database:
                database.execute("BEGIN IMMEDIATE")
                if database.execute(header).fetchone() == (0, 0, 0):  # or another command won
                    database.execute(_SCHEMA)
                    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        application, version, _ = database.execute(header).fetchone()
        if application != _APPLICATION_ID:
            raise self._refusal("is another program's database")
        if version > FORMAT_VERSION:
            raise self._refusal(f"has format {version}, which needs a newer fts-bench")

    def _refusal(self, problem: str) -> InputError:
        self.close()
        return InputError(
            f"The store {self.path} {problem}. It was left untouched. "
            "Use --store with another file, or --no-cache."
        )

    def _give_up(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            raise self._refusal(f"is damaged or not a store ({error})")
        self.close()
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
            rows = self._database.execute(query, (key,)).fetchall()
        except sqlite3.Error as error:
            self._give_up(error)
            return None
        for text, checksum in rows:
            if digest(key, text or b"") != checksum:
                raise self._refusal("is damaged (a run does not match its checksum)")
            if record := RunRecord.from_fields(json.loads(text), recipe).under(plan):
                return record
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
                self._database.executemany("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)", rows)
                # Older rows stay as they are, but an older release could not read these.
                if self._database.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
                    self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        except sqlite3.Error as error:
            self._warn_once(error)

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
