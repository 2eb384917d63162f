"""Load a function or class that the user named as `file.py:name`."""

import importlib
import re
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from fts_bench.util.errors import InputError, summary

# The user's package is imported below this name, as its own may be taken, say by `code` or `utils`.
_ABOVE = "fts_bench_user"

_OURS = __name__.partition(".")[0]


def is_reference(text: str) -> bool:
    return re.search(r"\.py(:|:[^\W\d][\w.]*)?$", text) is not None


def file_of(text: str) -> str | None:
    """The file in a text such as `file.py:name`, if it names one."""
    named = re.match(r"(.*?\.py):", text)
    return named[1] if named else None


def load(reference: str) -> Callable[..., Any]:
    file, _, name = (reference if ".py:" in reference else f"{reference}:").rpartition(".py:")
    path = Path(f"{file}.py").expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path in '{reference}'.")
    names = _run(path)
    first, *attributes = name.split(".")
    code = names.get(first)
    for attribute in attributes:
        code = getattr(code, attribute, None)
    if not callable(code):
        own = [key for key, value in names.items() if _is_own(value, names["__name__"])]
        problem = f"has no function or class '{name}'" if name else "needs a name after a colon"
        raise InputError(f"{path} {problem}. It defines: {', '.join(own) or 'nothing'}.")
    return code


def _is_own(value: object, module: str) -> bool:
    """Code that the file wrote or made, such as a scripted function, and did not only import."""
    kind = type(value)
    made = kind.__name__ in ("ScriptFunction", "partial") or hasattr(kind, "forward")
    return made or getattr(value, "__module__", "") == module


def _run(path: Path) -> dict[str, Any]:
    folder = path.resolve().parent
    known, no_bytecode = set(sys.modules), sys.dont_write_bytecode
    packages = [*takewhile(lambda f: (f / "__init__.py").is_file(), [folder, *folder.parents])]
    # The second is for imports that name the package in full.
    added = [str(folder), *(str(package.parent) for package in packages[-1:])]
    sys.path[:0] = added
    sys.dont_write_bytecode = True  # a .pyc hides an edit made within the same second
    try:
        with redirect_stdout(sys.stderr):  # stdout is for results
            return runpy.run_path(str(path), run_name=_module_name(path, len(packages)))
    except (Exception, SystemExit) as error:
        cause = summary(error) + where_raised(error)
        raise InputError(f"{path} failed to load ({cause}). Fix it and retry.") from error
    finally:
        sys.dont_write_bytecode = no_bytecode
        for entry in added:
            sys.path.remove(entry)
        # Its helpers are forgotten, so that the next load sees edits and workers are sent copies.
        tops = {_ABOVE, *(top.name for top in packages[-1:] if not is_library(top.name))}
        inside = {name for name in sys.modules if name.partition(".")[0] in tops}
        for name in (_modules_from(folder) | inside) - known:
            del sys.modules[name]


def _module_name(path: Path, package_depth: int) -> str:
    """A file with relative imports runs inside its package, which is imported here."""
    dots = re.findall(rb"^\s*from +(\.+)[\w. ]*\bimport\b", path.read_bytes(), re.MULTILINE)
    if not dots:
        return path.stem
    folders = path.resolve().parents[: max(package_depth, *map(len, dots))]
    sys.modules[_ABOVE] = ModuleType(_ABOVE)
    sys.modules[_ABOVE].__path__ = [str(folders[-1].parent)]
    package = ".".join([_ABOVE, *(folder.name for folder in reversed(folders))])
    importlib.import_module(package)
    return f"{package}.{path.stem}"


def _modules_from(folder: Path) -> set[str]:
    def lies_there(name: str, module: Any) -> bool:
        home = folder / name.partition(".")[0]
        origin = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        ours = home.name == _OURS
        return not ours and (origin == home.with_suffix(".py") or origin.is_relative_to(home))

    return {name for name, module in list(sys.modules.items()) if lies_there(name, module)}


@contextmanager
def local_modules_by_value() -> Iterator[None]:
    """For pickling: a worker may lack the modules beside the user's script, or see newer ones."""
    import cloudpickle

    local = _modules_from(Path.cwd()) | _modules_from(Path(sys.path[0]).resolve())
    modules = {sys.modules[name] for name in local - cloudpickle.list_registry_pickle_by_value()}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def is_library(module: str | None) -> bool:
    """Whether a module is installed code, as opposed to the user's own."""
    package = (module or "").partition(".")[0]
    origin = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    return _is_installed(origin) or package in (*sys.stdlib_module_names, _OURS)


@cache
def is_library_file(file: str | None) -> bool:
    """Whether a file is installed code, Python's own or ours. Code without a file is the user's."""
    if not file:
        return False
    path = Path(file)
    homes = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]
    return _is_installed(path) or any(path.is_relative_to(home) for home in homes)


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def where_raised(error: BaseException) -> str:
    """The last line of the user's own code that the error passed, as words to append."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [
        (frame, line) for frame, line in frames if not is_library(frame.f_globals.get("__name__"))
    ]
    return f", at {Path(own[-1][0].f_code.co_filename).name} line {own[-1][1]}" if own else ""


def name_of(code: Callable[..., Any]) -> str:
    code = getattr(code, "func", code)  # of a functools.partial
    return getattr(code, "__name__", type(code).__name__).strip("<>")
