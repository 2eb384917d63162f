"""Short names for contents."""

import hashlib
from functools import cache
from pathlib import Path


def digest(*parts: str | bytes | memoryview) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:32]


@cache
def source_digest(package: str) -> str:
    """Changes with any edit to a subpackage or to those under it, so that its output is remade."""
    home = Path(__file__).parents[1]
    files = sorted(
        file for part in (package, "core", "util") for file in (home / part).rglob("*.py")
    )
    return digest(*(file.read_bytes() for file in files))
