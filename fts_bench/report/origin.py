"""What gives a result again: its command, our version, and the checksums of the user's code."""

import hashlib
import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fts_bench.user_code.sources import with_local_imports
from fts_bench.util.loading import file_of, is_library, name_of
from fts_bench.util.versions import __version__

MAKER = f"fts-bench {__version__}"


@dataclass(frozen=True)
class Origin:
    command: str | None = None  # None if Python gave what no line can say
    checksums: Mapping[str, str | None] = field(default_factory=dict)  # None with no source

    @property
    def lines(self) -> list[str]:
        """As a shell would take them."""
        sums = (f"# SHA-256 of {name}: {sha or 'unknown'}" for name, sha in self.checksums.items())
        made = f"# Made with {MAKER}{', by:' if self.command else ', from Python.'}"
        return [made, *filter(None, [self.command]), *sums]

    def to_json(self) -> dict[str, Any]:
        sums = dict(self.checksums)
        return {"fts_bench": __version__, "command": self.command, "code_sha256": sums}

    def to_csv(self) -> dict[str, Any]:
        sums = "; ".join(f"{name}: {sha or 'unknown'}" for name, sha in self.checksums.items())
        return self.to_json() | {"code_sha256": sums}


def checksums(code: Iterable[tuple[str, Any]]) -> dict[str, str | None]:
    """Of each definition, given with the text that named it. A file's is that of `sha256sum`."""
    found: dict[str, str | None] = {}
    for text, definition in code:
        written = getattr(definition, "func", definition)  # of a functools.partial
        if not (inspect.isroutine(written) or inspect.isclass(written)):
            written = type(written)
        if named_file := file_of(text):
            _add_file(named_file, found)
        elif callable(definition) and not is_library(written.__module__):
            try:
                file = inspect.getsourcefile(inspect.unwrap(written)) or ""
                if Path(file).is_file():
                    _add_file(os.path.relpath(file), found)
                else:  # a notebook's cell
                    found[name_of(written)] = _sha256(inspect.getsource(written).encode())
            except (OSError, TypeError, ValueError):
                found[name_of(written)] = None
    return found


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _add_file(name: str, found: dict[str, str | None]) -> None:
    """With the files that it imports from beside it, since an edit there changes it too."""
    for file, content in with_local_imports([name]).items():
        found[file] = None if content is None else _sha256(content)
