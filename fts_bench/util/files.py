"""Write files safely: only whole ones, and never over one that the command reads."""

import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from fts_bench.util.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must stay what it is
        yield path
        return
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Choose another path.")
    try:
        with _scratch_file(path.parent):
            pass
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from None


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Iterable[Path], what: str) -> None:
    """Raise if an output is one of the inputs under any name. `what` says what they hold."""
    written = {_identity(path): path for path in outputs}
    if not written:
        return
    for path in inputs:
        if output := written.get(_identity(path)):
            raise InputError(
                f"Writing {output} would overwrite {what}, {path}. Choose another name for the "
                "output."
            )


def _identity(path: Path) -> object:
    """Equal for all names of one file, such as links to it, even if it is yet to be made."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return os.path.normcase(os.path.realpath(path))
    if not status.st_ino:  # some network drives on Windows do not number their files
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


@cache
def supports_locks(folder: Path) -> bool:
    """False on a file system without file locks: NFS without lockd, or Lustre without flock."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with _scratch_file(folder) as descriptor:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
    return True


@contextmanager
def _scratch_file(folder: Path) -> Iterator[int]:
    """Yield the descriptor of a new file, which is removed afterwards.

    `tempfile` would retry 2³¹ times in a denied folder on Windows (CPython issue 66305).
    """
    path = folder / f".{uuid.uuid4().hex}"
    file = path.open("xb")
    try:
        yield file.fileno()
    finally:
        file.close()
        path.unlink()
