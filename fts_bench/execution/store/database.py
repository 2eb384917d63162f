"""The format of the store's SQLite file, and how to open, check and lock it.

The store keeps finished training runs, in one table. Several commands may use it at once, and it
may be on a network drive. docs/store.md lists the versions of the format.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from fts_bench.util.digests import digest
from fts_bench.util.files import supports_locks

FORMAT_VERSION = 3
LOCK_TIMEOUT_SECONDS = 15
_APPLICATION_ID = int.from_bytes(b"FTSB")  # in the file's header, where it marks the file as ours
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

_CREATE_TABLE = """
CREATE TABLE runs (
    key TEXT NOT NULL,
    plan TEXT NOT NULL,
    record TEXT NOT NULL,
    checksum TEXT NOT NULL,
    PRIMARY KEY (key, plan)
)"""
_SELECT_HEADER = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version"""
INSERT_ROW = "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)"


class StoreRow(NamedTuple):
    """A row of the table. A run that was measured under two plans has two rows."""

    key: str  # the hash of everything that decides the run's numbers
    plan: str  # the `MeasurementPlan`, as JSON
    record: str  # the `RunRecord`, as JSON
    checksum: str  # of the key and the record, since SQLite does not notice corrupted values


class UnusableStore(Exception):
    """The file is damaged, too new or not a store. The message goes after "The store X"."""


STORE_ERRORS = OSError, sqlite3.Error, UnusableStore  # all that reading or writing it may raise


def connect(
    path: Path, mode: Literal["ro", "rw", "rwc"], lock_timeout: float = LOCK_TIMEOUT_SECONDS
) -> sqlite3.Connection:
    """Open the file in one of SQLite's modes: read only, read and write, or also create."""
    if mode == "rwc":
        path.parent.mkdir(parents=True, exist_ok=True)
    uri = f"{file_uri(path.absolute())}?mode={mode}"
    if lock_folder(path):
        uri += "&vfs=unix-dotfile"
    return sqlite3.connect(uri, uri=True, timeout=lock_timeout)


def file_uri(path: PurePath) -> str:
    """Return an absolute path as a URI that SQLite accepts."""
    location = path.as_uri().removeprefix("file://")
    if location.startswith("/"):
        return f"file://{location}"
    # A Windows share. SQLite refuses a host in a URI, so the server has to be part of the path.
    return f"file:////{location}"


def lock_folder(path: Path) -> Path | None:
    """Return the folder that serves as the store's lock, or None if the file system has locks.

    Some network file systems have none. There we use SQLite's `unix-dotfile` mode, which takes the
    lock by creating this folder.
    """
    file = Path(os.path.realpath(path))
    if supports_locks(file.parent):
        return None
    return file.with_name(f"{file.name}.lock")


@contextmanager
def write_transaction(
    path: Path, mode: Literal["rw", "rwc"], lock_timeout: float = LOCK_TIMEOUT_SECONDS
) -> Iterator[sqlite3.Connection]:
    """Take the write lock and yield a connection. Commits at the end, unless there is an error.

    It opens and checks the file anew, in case the file was moved or replaced since the last write.
    """
    with closing(connect(path, mode, lock_timeout)) as connection:
        initialise_if_blank(connection)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection


def initialise_if_blank(connection: sqlite3.Connection) -> None:
    """Turn a blank database into an empty store. Raises UnusableStore if it is neither."""
    if read_format_version(connection):
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if read_format_version(connection):  # another command did it while we waited for the lock
            return
        connection.execute(_CREATE_TABLE)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def read_format_version(connection: sqlite3.Connection) -> int:
    """Return the store's format, or 0 if it is blank. Raises UnusableStore if we can't read it."""
    application_id, version, table_count = connection.execute(_SELECT_HEADER).fetchone()
    is_blank = application_id == 0 and version == 0 and table_count == 0
    if application_id != _APPLICATION_ID and not is_blank:
        raise UnusableStore("is another program's database")
    if version > FORMAT_VERSION:
        raise UnusableStore(f"has format {version}, which needs a newer fts-bench")
    return int(version)


def upgrade_format_version(connection: sqlite3.Connection, version: int) -> None:
    """Mark the store as holding rows of this format, so that older releases refuse it.

    The rows of older formats are left as they are.
    """
    (current_version,) = connection.execute("PRAGMA user_version").fetchone()
    if current_version < version:
        connection.execute(f"PRAGMA user_version = {version}")


def row_checksum(key: str, record: str | bytes) -> str:
    return digest(key, record)


def verify_row(key: str, record: bytes | None, checksum: str) -> None:
    """Raise UnusableStore if a row is corrupted. `record` is bytes, as it may not be UTF-8."""
    if row_checksum(key, record or b"") != checksum:
        raise UnusableStore("is damaged (a run does not match its checksum)")


def problem_with_file(error: Exception) -> str | None:
    """Return what an error shows to be wrong with the file, in words that go after "The store X".

    Returns None if the file itself may be sound, as with a full disk or a lock.
    """
    if isinstance(error, UnusableStore):
        return str(error)
    if _sqlite_code(error) in _DAMAGE_CODES:
        return f"is damaged or not a store ({error})"
    return None


def is_lock_timeout(error: Exception) -> bool:
    return _sqlite_code(error) == sqlite3.SQLITE_BUSY


def _sqlite_code(error: Exception) -> int:
    """Return SQLite's primary result code, or 0 for an error that is not SQLite's."""
    extended_code = getattr(error, "sqlite_errorcode", 0)
    return extended_code & 0xFF
