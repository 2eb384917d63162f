"""Loads a function or class that the user names as `file.py:name`, called a reference.

It also tells the user's code from installed libraries, for error messages and for pickling.
"""

import importlib.util
import re
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from fts_bench.util.errors import InputError, summary

# The user's package is imported inside this made-up one, because its own name may be taken
# already, as `code` or `utils` might be.
_PARENT_PACKAGE = "fts_bench_user"
_OUR_PACKAGE = __name__.partition(".")[0]

# Captures the dots of `from ..module import name`.
_RELATIVE_IMPORT = re.compile(rb"^\s*from +(\.+)[\w. ]*\bimport\b", re.MULTILINE)


def is_reference(text: str) -> bool:
    """Whether the text looks like `file.py:name`, even if the name or the colon is missing."""
    return re.search(r"\.py(:|:[^\W\d][\w.]*)?$", text) is not None


def file_of(text: str) -> str | None:
    """Return the `file.py` of a text that starts with `file.py:`, and otherwise None."""
    match = re.match(r"(.*?\.py):", text)
    return match[1] if match else None


def load(reference: str) -> Callable[..., Any]:
    """Run the file in `file.py:name`, and return the function or class. The name may have dots."""
    with_colon = reference if ".py:" in reference else f"{reference}:"
    stem, _, name = with_colon.rpartition(".py:")
    path = Path(f"{stem}.py").expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path in '{reference}'.")

    file_globals = _run_file(path)
    global_name, *attributes = name.split(".")
    code = file_globals.get(global_name)
    for attribute in attributes:
        code = getattr(code, attribute, None)
    if callable(code):
        return code

    module = file_globals["__name__"]
    defined = [key for key, value in file_globals.items() if _is_defined_in(module, value)]
    problem = f"has no function or class '{name}'" if name else "needs a name after a colon"
    raise InputError(f"{path} {problem}. It defines: {', '.join(defined) or 'nothing'}.")


@contextmanager
def imported(reference: str) -> Iterator[Callable[..., Any]]:
    """Like `load`, but as an ordinary import that lasts for the block.

    Meanwhile the file's modules can be imported, as `pickle`, `torch.save` and imports inside
    functions need. Afterwards they are forgotten, with whatever their variables held.
    """
    stem, _, name = reference.rpartition(".py:")
    path = Path(f"{stem}.py").expanduser().resolve()
    packages = _enclosing_packages(path.parent)
    with _temporary_imports(path, top_package=packages[-1] if packages else None):
        module_name = _prepare_module(path, len(packages))
        if module_name in sys.modules:  # such as code.py or random.py
            module_name = f"{_PARENT_PACKAGE}_{module_name}"
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            yield attrgetter(name)(module)
        finally:
            del sys.modules[module_name]


def _is_defined_in(module: str, value: object) -> bool:
    """Whether a module's global is code that it defined or built, rather than imported."""
    # A scripted function, a partial or a layer carries a library's name, though the user built it.
    value_type = type(value)
    if value_type.__name__ in ("ScriptFunction", "partial") or hasattr(value_type, "forward"):
        return True
    return getattr(value, "__module__", "") == module


def _run_file(path: Path) -> dict[str, Any]:
    """Execute a user's file, and return its globals."""
    folder = path.resolve().parent
    packages = _enclosing_packages(folder)
    with _temporary_imports(path.resolve(), top_package=packages[-1] if packages else None):
        try:
            with redirect_stdout(sys.stderr):  # stdout is for results
                return runpy.run_path(str(path), run_name=_prepare_module(path, len(packages)))
        except (Exception, SystemExit) as error:
            cause = summary(error) + where_raised(error)
            raise InputError(f"{path} failed to load ({cause}). Fix it and retry.") from error


def _enclosing_packages(folder: Path) -> list[Path]:
    """Return the folder and its parents, for as long as each has an `__init__.py`."""
    packages = []
    for candidate in (folder, *folder.parents):
        if not (candidate / "__init__.py").is_file():
            break
        packages.append(candidate)
    return packages


@contextmanager
def _temporary_imports(file: Path, top_package: Path | None) -> Iterator[None]:
    """Let the block import the user's modules beside a file and in its package, then forget them.

    Forgetting them lets the next load see edits, and makes pickling send workers their code.
    """
    folder = file.parent
    search_paths = [str(folder)]
    if top_package:
        search_paths.append(str(top_package.parent))  # for absolute imports of the package
    modules_before = set(sys.modules)
    bytecode_setting = sys.dont_write_bytecode
    arguments = sys.argv
    sys.argv = [str(file)]  # a script that parses its arguments must not see ours
    sys.path[:0] = search_paths
    sys.dont_write_bytecode = True  # a .pyc hides an edit made within the same second
    try:
        yield
    finally:
        sys.dont_write_bytecode = bytecode_setting
        sys.argv = arguments
        for entry in search_paths:
            sys.path.remove(entry)

        user_packages = {_PARENT_PACKAGE}
        if top_package and not is_library(top_package.name):
            user_packages.add(top_package.name)
        in_packages = {name for name in sys.modules if name.partition(".")[0] in user_packages}
        for name in (_modules_from(folder) | in_packages) - modules_before:
            del sys.modules[name]


def _prepare_module(path: Path, package_depth: int) -> str:
    """Return the module name to run a file under, importing its package if it needs one."""
    import_levels = [len(dots) for dots in _RELATIVE_IMPORT.findall(path.read_bytes())]
    if not import_levels:
        return path.stem
    folders = path.resolve().parents[: max(package_depth, *import_levels)]  # innermost first
    parent = sys.modules[_PARENT_PACKAGE] = ModuleType(_PARENT_PACKAGE)
    parent.__path__ = [str(folders[-1].parent)]
    package = ".".join([_PARENT_PACKAGE, *(folder.name for folder in reversed(folders))])
    importlib.import_module(package)
    return f"{package}.{path.stem}"


def _modules_from(folder: Path) -> set[str]:
    """Return the names of the modules that were imported from a folder, other than ours."""
    names = set()
    for name, module in list(sys.modules.items()):
        top_level = folder / name.partition(".")[0]
        if top_level.name == _OUR_PACKAGE:
            continue
        # Through `__dict__`, because asking a lazy module for an attribute may import things.
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if file == top_level.with_suffix(".py") or file.is_relative_to(top_level):
            names.add(name)
    return names


@contextmanager
def local_modules_by_value() -> Iterator[None]:
    """Within the block, pickle the code of the user's local modules, and not just their names.

    A worker may lack the modules beside the user's script, or see newer versions of them.
    """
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
    """Whether a module is installed code, Python's own or ours, as opposed to the user's."""
    package = (module or "").partition(".")[0]
    origin = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    return _is_installed(origin) or package in (*sys.stdlib_module_names, _OUR_PACKAGE)


@cache
def is_library_file(file: str | None) -> bool:
    """Whether a file is installed code, Python's own or ours. Code without a file is the user's."""
    if not file:
        return False
    path = Path(file)
    standard_library = Path(sysconfig.get_path("stdlib"))
    our_source = Path(__file__).parents[1]
    if path.is_relative_to(standard_library) or path.is_relative_to(our_source):
        return True
    return _is_installed(path)


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def where_raised(error: BaseException) -> str:
    """Return ", at file.py line 7" for the user's innermost frame in a traceback, or "" if none."""
    location = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not is_library(frame.f_globals.get("__name__")):
            location = f", at {Path(frame.f_code.co_filename).name} line {line}"
    return location


def name_of(code: Callable[..., Any]) -> str:
    """Return the name to show for a function, a class or any other callable."""
    code = getattr(code, "func", code)  # unwraps a functools.partial
    return getattr(code, "__name__", type(code).__name__).strip("<>")  # "<lambda>" has brackets
