"""A store as a whole: what it holds, adding other stores to it, and taking runs out."""

import sqlite3
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from fts_bench.execution.store import run_store as store
from fts_bench.execution.store.run_store import Row
from fts_bench.execution.store.stored_run import StoredRun
from fts_bench.util.errors import Incomplete, InputError

# A reader keeps writers waiting, so it lets go after each page.
_PAGE = """SELECT rowid, key, plan, CAST(record AS BLOB), checksum FROM runs
           WHERE rowid > ? ORDER BY rowid LIMIT 500"""


Contents = dict[tuple[str, str, str], StoredRun]  # by each row's key, plan and checksum


def read_runs(path: Path, thorough: bool = False) -> Contents:
    """Every row is held against its checksum. `thorough` also checks SQLite's own structure."""
    if not path.exists():
        return {}
    with _reading(path) as database:
        if not store.format_of(database):
            return {}
        if thorough and database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise store.Unusable("is damaged (it fails SQLite's integrity check)")
        return {(row.key, row.plan, row.checksum): StoredRun.of(row) for row in _rows(database)}


def merge_stores(path: Path, sources: Sequence[Path]) -> None:
    """In one transaction. A row that the store has stays as it is."""
    with _writing(path, "rwc") as database:
        for source in sources:
            if source.samefile(path):
                continue
            before = database.total_changes
            with _reading(source) as other:
                version = store.format_of(other)
            # Through a generator, so that a failed write is not laid at the source's door.
            with closing(_rows_of(source)) as rows:
                database.executemany(store.INSERT, rows)
            if database.total_changes > before:
                store.raise_format(database, version)


def delete_rows(path: Path, rows: Iterable[tuple[str, str, str]]) -> None:
    """In one transaction, and only these very rows, whatever was saved since they were read."""
    with _writing(path, "rw") as database:
        database.executemany("DELETE FROM runs WHERE key = ? AND plan = ? AND checksum = ?", rows)


def _rows(database: sqlite3.Connection) -> Iterator[Row]:
    last = 0
    while page := database.execute(_PAGE, (last,)).fetchall():
        for _, key, plan, record, checksum in page:
            store.verify(str(key), record, checksum)
            yield Row(key, plan, record.decode(), checksum)
        last = page[-1][0]


def _rows_of(path: Path) -> Generator[Row, None, None]:
    with _reading(path) as database:
        yield from _rows(database)


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        if not path.is_file():
            raise store.Unusable("is not a file")
        with closing(store.connect(path, "rw" if _half_written(path) else "ro")) as database:
            database.text_factory = _text
            yield database
    except store.FAULTS as error:
        fault = store.fault_of_file(error) or f"cannot be read ({error})"
        raise InputError(f"The store {path} {fault}. Nothing was changed.") from None


def _half_written(path: Path) -> bool:
    """After a kill, nothing can be read until a connection that may write has rolled back."""
    try:
        with closing(store.connect(path, "ro")) as database:
            store.format_of(database)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            return True
        raise
    return False


def _text(stored: bytes) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        raise store.Unusable("is damaged (a run holds bytes that are not text)") from None


@contextmanager
def _writing(path: Path, mode: Literal["rw", "rwc"]) -> Iterator[sqlite3.Connection]:
    try:
        with store.transaction(path, mode) as database:
            yield database
    except store.FAULTS as error:
        if fault := store.fault_of_file(error):
            raise InputError(f"The store {path} {fault}. Nothing was changed.") from None
        raise Incomplete(
            f"Cannot write {path} ({error}). Its runs are as they were. See that it is writable, "
            "has room on its disk and is not held by another program, and try again."
        ) from None
