"""Reads, merges and deletes stored runs in bulk, for the `runs` commands.

A study may be writing to the same store meanwhile. Each change here is one transaction, so after
an error the store is as it was. `database.py` has the file's format.
"""

import sqlite3
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from fts_bench.execution.store import database
from fts_bench.execution.store.database import STORE_ERRORS, StoreRow, UnusableStore
from fts_bench.execution.store.stored_run import StoredRun
from fts_bench.util.errors import Incomplete, InputError

RowId = tuple[str, str, str]  # a row's key, plan and checksum

# Rows are read a page at a time, because writers have to wait while a query is running.
_SELECT_PAGE = """
SELECT rowid, key, plan, CAST(record AS BLOB), checksum FROM runs
WHERE rowid > ? ORDER BY rowid LIMIT 500"""


def read_runs(path: Path, thorough: bool = False) -> dict[RowId, StoredRun]:
    """Return a summary of each row, oldest first. A store that does not exist has none.

    Each row's checksum is verified. `thorough` also runs SQLite's check of the file's structure.
    """
    if not path.exists():
        return {}
    with _open_for_reading(path) as connection:
        if database.read_format_version(connection) == 0:  # a blank database
            return {}
        if thorough and connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise UnusableStore("is damaged (it fails SQLite's integrity check)")
        return {
            (row.key, row.plan, row.checksum): StoredRun.from_row(row)
            for row in _verified_rows(connection)
        }


def merge_stores(path: Path, sources: Sequence[Path]) -> None:
    """Add the rows of `sources` to the store at `path`. A row that it already has is kept."""
    with _open_for_writing(path, "rwc") as connection:
        for source in sources:
            if source.samefile(path):
                continue
            with _open_for_reading(source) as source_connection:
                source_version = database.read_format_version(source_connection)
            changes_before = connection.total_changes
            with closing(_stream_rows(source)) as rows:
                connection.executemany(database.INSERT_ROW, rows)
            if connection.total_changes > changes_before:
                database.upgrade_format_version(connection, source_version)


def delete_rows(path: Path, row_ids: Iterable[RowId]) -> None:
    """Delete exactly these rows. Any that a study has saved since `read_runs` are kept."""
    with _open_for_writing(path, "rw") as connection:
        statement = "DELETE FROM runs WHERE key = ? AND plan = ? AND checksum = ?"
        connection.executemany(statement, row_ids)


def _verified_rows(connection: sqlite3.Connection) -> Iterator[StoreRow]:
    last_rowid = 0
    while page := connection.execute(_SELECT_PAGE, (last_rowid,)).fetchall():
        for rowid, key, plan, record, checksum in page:
            database.verify_row(str(key), record, checksum)  # a corrupted key may not be text
            yield StoreRow(key, plan, record.decode(), checksum)
            last_rowid = rowid


def _stream_rows(path: Path) -> Generator[StoreRow, None, None]:
    """Yield a store's rows.

    Opening the store inside a generator keeps the caller's errors out of `_open_for_reading`, which
    would blame a failed write to another file on this one.
    """
    with _open_for_reading(path) as connection:
        yield from _verified_rows(connection)


@contextmanager
def _open_for_reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection, and turn the store's errors into a message for the user."""
    try:
        if not path.is_file():
            raise UnusableStore("is not a file")
        mode: Literal["ro", "rw"] = "rw" if _needs_rollback(path) else "ro"
        with closing(database.connect(path, mode)) as connection:
            connection.text_factory = _decode_text
            yield connection
    except STORE_ERRORS as error:
        problem = database.problem_with_file(error) or f"cannot be read ({error})"
        raise InputError(f"The store {path} {problem}. Nothing was changed.") from None


@contextmanager
def _open_for_writing(path: Path, mode: Literal["rw", "rwc"]) -> Iterator[sqlite3.Connection]:
    """Yield a transaction, and turn the store's errors into a message for the user."""
    try:
        with database.write_transaction(path, mode) as connection:
            yield connection
    except STORE_ERRORS as error:
        problem = database.problem_with_file(error)
        if problem:
            raise InputError(f"The store {path} {problem}. Nothing was changed.") from None
        raise Incomplete(
            f"Cannot write {path} ({error}). Its runs are as they were. See that it is writable, "
            "has room on its disk and is not held by another program, and try again."
        ) from None


def _needs_rollback(path: Path) -> bool:
    """Return whether a killed command left a write half done.

    SQLite rolls that back before the next read, which a read-only connection cannot do.
    """
    try:
        with closing(database.connect(path, "ro")) as connection:
            database.read_format_version(connection)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            return True
        raise
    return False


def _decode_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise UnusableStore("is damaged (a run holds bytes that are not text)") from None
