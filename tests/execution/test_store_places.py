"""The store on a Windows share, and on file systems without locks."""

import errno
import sqlite3
from contextlib import closing
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from support import invented_record, stored_runs

from fts_bench import InputError
from fts_bench.core.records import MeasurementPlan
from fts_bench.execution.store import database
from fts_bench.execution.store.run_store import Store
from fts_bench.util.files import check_writable


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of a pure path's URI
@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\server\share\my runs.db"), "file:////server/share/my%20runs.db"),
        (PureWindowsPath(r"C:\runs.db"), "file:///C:/runs.db"),
        (PurePosixPath("/home/a?b#c.db"), "file:///home/a%3Fb%23c.db"),
    ],
)
def test_a_uri_never_has_a_host(path, uri):
    assert database.file_uri(path) == uri


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS], ids=["NFS", "Lustre"])
def without_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, "no locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "lockf", refuse)


def test_without_locks_writers_still_exclude_each_other(without_locks):
    path = Path("runs.sqlite")
    with database.write_transaction(path, "rwc") as connection:
        connection.execute(database.INSERT_ROW, ("key", "plan", "record", "checksum"))
        assert Path("runs.sqlite.lock").exists()
        second_writer = database.write_transaction(path, "rw", lock_timeout=0)
        with pytest.raises(sqlite3.OperationalError, match="locked"), second_writer:
            pass
    assert stored_runs() == 1 and [each.name for each in Path().iterdir()] == ["runs.sqlite"]


def test_without_locks_the_advice_names_what_a_killed_command_left(without_locks, monkeypatch):
    warnings = []
    with closing(Store(Path("runs.sqlite"), warnings.append)) as runs:
        monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0)
        Path("runs.sqlite.lock").mkdir()
        runs.save([("key", MeasurementPlan(), invented_record(50))])
        Path("runs.sqlite.lock").rmdir()
    assert f"remove {Path('runs.sqlite.lock').resolve()}" in warnings[0] and stored_runs() == 1


def test_a_denied_folder_is_tried_once(monkeypatch):
    tries = []

    def deny(path, *_):
        tries.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(Path, "open", deny)
    with pytest.raises(InputError, match="Access is denied"):
        check_writable(Path("table.csv"))
    assert len(tries) == 1
