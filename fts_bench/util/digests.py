"""Hashes of data and of our own source code, for use as keys in the cache and the store."""

import hashlib
from functools import cache
from pathlib import Path


def digest(*parts: str | bytes | memoryview) -> str:
    """Return a 32-character hash of the parts. Where one part ends and the next begins matters."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:32]


@cache
def source_digest(package: str) -> str:
    """Return a hash of the source of one of our subpackages, and of `core` and `util`.

    As part of a cache key, it makes any edit to that code invalidate what the code produced.
    """
    root = Path(__file__).parents[1]
    files: list[Path] = []
    for folder in (package, "core", "util"):
        files.extend((root / folder).rglob("*.py"))
    return digest(*(file.read_bytes() for file in sorted(files)))
