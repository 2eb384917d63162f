"""Finds the source files of a user's code by following its local imports, and hashes them."""

import ast
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from fts_bench.util.digests import digest


def source_checksum(files: Iterable[str]) -> str:
    """Return a hash of these files and their local imports, ignoring comments and layout."""
    contents = filter(None, with_local_imports(files).values())
    return digest(*sorted({_syntax_digest(content) for content in contents}))


def with_local_imports(files: Iterable[str]) -> dict[str, bytes | None]:
    """Return the content of each file, and of each that it imports from its own folder or package.

    A file that cannot be read has None.
    """
    found: dict[str, bytes | None] = {}
    waiting = [(file, _import_roots(Path(file).parent)) for file in files]
    while waiting:
        file, roots = waiting.pop(0)
        if file in found:
            continue
        try:
            found[file] = content = Path(file).expanduser().read_bytes()
        except OSError:
            found[file] = None
            continue
        for root in dict.fromkeys([Path(file).parent, *roots]):
            for relative in _possible_imports(content):
                imported = os.path.normpath(root / relative)
                if Path(imported).expanduser().is_file():
                    waiting.append((imported, roots))
    return found


def _import_roots(folder: Path) -> list[Path]:
    """The folder, and those above it from which its package is imported by its full name."""
    roots = [folder]
    for _ in folder.expanduser().resolve().parents:
        if not (roots[-1] / "__init__.py").expanduser().is_file():
            break
        roots.append(Path(os.path.normpath(roots[-1] / "..")))
    return roots


@lru_cache(1024)
def _possible_imports(content: bytes) -> tuple[str, ...]:
    """The relative paths at which the modules that a file imports could lie."""
    paths: list[str] = []
    for module in _imported_modules(_parsed(content)):
        packages = [module, *Path(module).parents[:-1]]
        paths += [f"{module}.py", *(f"{package}/__init__.py" for package in packages)]
    return tuple(dict.fromkeys(paths))


def _imported_modules(tree: ast.AST) -> Iterator[str]:
    """Yield each module that may be imported, as a relative path without `.py`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.replace(".", "/") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            upwards = "../" * (node.level - 1)  # `level` counts the dots in `from ..a import b`
            package = (node.module or "").replace(".", "/")
            home = (upwards + package) or "."
            yield home
            yield from (f"{home}/{alias.name}" for alias in node.names)


@lru_cache(1024)
def _syntax_digest(content: bytes) -> str:
    return digest(ast.dump(_WithoutDocstrings().visit(_parsed(content))))


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, statement: ast.Expr) -> ast.Expr | None:
        return None if isinstance(statement.value, ast.Constant) else statement


def _parsed(content: bytes) -> ast.AST:
    """A file that is not valid Python counts as one constant, so that any edit to it shows."""
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError):
        return ast.Constant(content)
