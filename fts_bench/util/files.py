"""Safe file output: write atomically, check paths early, and never overwrite an input."""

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
    """Yield a temporary path to write to. It replaces `path` only if the block succeeds."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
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
    """Write a UTF-8 file atomically, without translating line endings."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def check_writable(path: Path) -> None:
    """Raise InputError if `path` cannot be written. Nothing is left behind or changed."""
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
    """Raise InputError if an output is the same file as an input, even through a link.

    `what` describes the inputs in the message, such as "the data".
    """
    output_by_identity = {_identity(path): path for path in outputs}
    if not output_by_identity:
        return
    for path in inputs:
        if output := output_by_identity.get(_identity(path)):
            raise InputError(
                f"Writing {output} would overwrite {what}, {path}. Choose another name for the "
                "output."
            )


def _identity(path: Path) -> object:
    """Return a value that is equal for all paths to one file, which need not exist yet."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return os.path.normcase(os.path.realpath(path))
    if not status.st_ino:  # some network drives on Windows do not number their files
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


@cache
def supports_locks(folder: Path) -> bool:
    """Whether files in a folder can be locked. NFS without lockd and Lustre without flock can't."""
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
