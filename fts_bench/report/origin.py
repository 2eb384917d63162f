"""What gives a result again: its command, our version, and the checksums of the user's code."""

import ast
import hashlib
import inspect
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from fts_bench.util.loading import is_library, name_of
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
        if named := re.match(r"(.*?\.py):", text):
            _add_file(named[1], found)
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


def _add_file(name: str, found: dict[str, str | None], roots: tuple[Path, ...] = ()) -> None:
    """With the files that it imports from beside it, since an edit there changes it too."""
    if name in found:
        return
    found[name], folder = None, Path(name).parent
    roots = roots or (folder, *_above_package(folder))
    with suppress(OSError, SyntaxError):
        content = Path(name).expanduser().read_bytes()
        found[name] = _sha256(content)
        for module in _imports(ast.parse(content)):
            packages = (
                f"{package}/__init__.py" for package in [module, *Path(module).parents[:-1]]
            )
            for path, root in product([f"{module}.py", *packages], (folder, *roots)):
                if Path(file := os.path.normpath(root / path)).expanduser().is_file():
                    _add_file(file, found, roots)


def _above_package(folder: Path) -> Iterator[Path]:
    """From which a file in a package can import that package by its full name."""
    for _ in folder.expanduser().resolve().parents:
        if not (folder / "__init__.py").expanduser().is_file():
            return
        yield (folder := Path(os.path.normpath(folder / "..")))


def _imports(tree: ast.AST) -> Iterator[str]:
    """As paths from the file's folder, without their endings."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.replace(".", "/") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = "../" * (node.level - 1) + (node.module or "").replace(".", "/") or "."
            yield from (home, *(f"{home}/{alias.name}" for alias in node.names))
