"""The on-disk cache of things that can be rebuilt, such as compiled kernels.

A cache that is damaged, full or read-only never causes an error. It only costs time.
"""

import atexit
import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from fts_bench.util.files import replacing

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def default_data_dir() -> Path:
    """Return the folder for downloaded data and caches: $FTS_BENCH_CACHE_DIR, or the system's."""
    return Path(os.environ.get("FTS_BENCH_CACHE_DIR") or user_cache_path("fts-bench"))


def cache_dir(name: str) -> Path:
    """Return the cache's subfolder of this name, or a temporary folder if that is not writable."""
    folder = default_data_dir() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else _scratch_dir()


@cache
def _scratch_dir() -> Path:
    """Return a temporary folder that lasts until this process exits."""
    folder = tempfile.mkdtemp(prefix="fts-bench-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def recall(key: str) -> bytes | None:
    """Return the bytes that `remember` saved under this key, or None if missing or damaged."""
    with suppress(OSError):
        saved = (cache_dir("kernels") / key).read_bytes()
        checksum, contents = saved[:_CHECKSUM_BYTES], saved[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, contents):
            return contents
    return None


def remember(key: str, contents: bytes) -> None:
    """Save bytes under a key, which must be a valid file name. A failed write is ignored."""
    with suppress(OSError), replacing(cache_dir("kernels") / key) as draft:
        draft.write_bytes(_checksum(key, contents) + contents)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()
