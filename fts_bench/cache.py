"""What can be made again. A cache that is damaged, full or read-only only costs time."""

import hashlib
from contextlib import suppress

from fts_bench.files import cache_dir, replacing

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def recall(key: str) -> bytes | None:
    with suppress(OSError):
        saved = (cache_dir("kernels") / key).read_bytes()
        checksum, contents = saved[:_CHECKSUM_BYTES], saved[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, contents):
            return contents
    return None


def remember(key: str, contents: bytes) -> None:
    with suppress(OSError), replacing(cache_dir("kernels") / key) as draft:
        draft.write_bytes(_checksum(key, contents) + contents)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()
