"""Records how to reproduce a result: its command, our version, and checksums of user code."""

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
    """How a result was made. Every export carries it."""

    command: str | None = None  # None if no command could do the same, as with arrays in memory
    checksums: Mapping[str, str | None] = field(default_factory=dict)  # None if unreadable

    @property
    def lines(self) -> list[str]:
        """The command with the rest as comments, ready to paste into a shell."""
        if self.command:
            lines = [f"# Made with {MAKER}, by:", self.command]
        else:
            lines = [f"# Made with {MAKER}, from Python."]
        for name, sha in self.checksums.items():
            lines.append(f"# SHA-256 of {name}: {sha or 'unknown'}")
        return lines

    def to_json(self) -> dict[str, Any]:
        sums = dict(self.checksums)
        return {"fts_bench": __version__, "command": self.command, "code_sha256": sums}

    def to_csv(self) -> dict[str, Any]:
        sums = "; ".join(f"{name}: {sha or 'unknown'}" for name, sha in self.checksums.items())
        return self.to_json() | {"code_sha256": sums}


def checksums(code: Iterable[tuple[str, Any]]) -> dict[str, str | None]:
    """Return the SHA-256 of each file or notebook cell that defines the user's code.

    `code` pairs each function or class with the text that named it, such as `acts.py:mine`.
    """
    found: dict[str, str | None] = {}
    for text, definition in code:
        function_or_class = getattr(definition, "func", definition)  # of a functools.partial
        if not (inspect.isroutine(function_or_class) or inspect.isclass(function_or_class)):
            function_or_class = type(function_or_class)
        if named_file := file_of(text):
            _add_file(named_file, found)
        elif callable(definition) and not is_library(function_or_class.__module__):
            try:
                file = inspect.getsourcefile(inspect.unwrap(function_or_class)) or ""
                if Path(file).is_file():
                    _add_file(os.path.relpath(file), found)
                else:  # a notebook's cell
                    found[name_of(function_or_class)] = _sha256(
                        inspect.getsource(function_or_class).encode()
                    )
            except (OSError, TypeError, ValueError):
                found[name_of(function_or_class)] = None
    return found


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _add_file(name: str, found: dict[str, str | None]) -> None:
    """Add the file's checksum, and those of the local files that it imports."""
    for file, content in with_local_imports([name]).items():
        found[file] = None if content is None else _sha256(content)
