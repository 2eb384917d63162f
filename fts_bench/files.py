"""Where the tool keeps its files, and how it replaces one."""

import atexit
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path, user_data_path

from fts_bench.errors import InputError


def default_data_dir() -> Path:
    return Path(os.environ.get("FTS_BENCH_CACHE_DIR") or user_cache_path("fts-bench"))


def default_store() -> Path:
    return user_data_path("fts-bench") / "runs.sqlite"


def cache_dir(part: str) -> Path:
    """A folder for what can be made again. With a read-only home it lasts for this process."""
    folder = default_data_dir() / part
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else _scratch_dir()


@cache
def _scratch_dir() -> Path:
    folder = tempfile.mkdtemp(prefix="fts-bench-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def digest(*parts: str | bytes | memoryview) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:32]


@cache
def source_digest(package: str) -> str:
    """Changes with any edit to one of our subpackages, so that its cached output is remade."""
    files = sorted((Path(__file__).parent / package).rglob("*.py"))
    return digest(*(file.read_bytes() for file in files))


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
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from None
