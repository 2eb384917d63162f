"""Downloads one file of a published data set, from the first mirror that has an intact copy."""

import http.client
import urllib.request
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from fts_bench.util.errors import InputError
from fts_bench.util.files import replacing, supports_locks
from fts_bench.util.listener import Listener

TIMEOUT_SECONDS = 5.0  # of silence, not for the whole file
MAX_BYTES = 1_000_000_000


class Unavailable(InputError):
    """A named set is not on disk, and cannot be downloaded."""


def download(
    mirrors: list[str], target: Path, verify: Callable[[Path], bool], listener: Listener
) -> None:
    """Download the file named like `target`, and keep it only if `verify` accepts it.

    Mirrors that fail are removed from `mirrors`, so that the next file does not wait for them.
    Raises `Unavailable` if all fail.
    """
    problems = []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Without a lock, two commands at worst fetch the same file twice.
        lock = FileLock(target.with_name(".download.lock"))
        with lock if supports_locks(target.parent) else nullcontext():
            while mirrors and not target.exists():  # another command may have fetched it
                url = f"{mirrors[0].rstrip('/')}/{target.name}"
                try:
                    _fetch(url, target, verify, listener)
                except (OSError, ValueError, http.client.HTTPException) as error:
                    failed_mirror = mirrors.pop(0)
                    problems.append(f"{failed_mirror}: {getattr(error, 'reason', error)}")
    except OSError as error:
        problems.append(f"cannot write to {target.parent}: {error.strerror}")
    if not target.exists():
        raise Unavailable(f"the download failed ({'; '.join(problems)})")


def _fetch(url: str, target: Path, verify: Callable[[Path], bool], listener: Listener) -> None:
    with replacing(target) as draft, urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply:
        size = int(reply.headers.get("Content-Length") or 0)
        with listener.task(f"Downloading {target.name}") as show, draft.open("wb") as file:
            while file.tell() < MAX_BYTES and (chunk := reply.read1(1 << 16)):
                file.write(chunk)
                show(file.tell() / size if size else 0)
        if not verify(draft):
            raise ValueError(f"{target.name} arrived cut short or with other contents")
