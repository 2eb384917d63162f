"""Load a function or class that the user named as `file.py:name`."""

import re
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from fts_bench.errors import InputError, suggestion, summary


def is_reference(text: str) -> bool:
    return re.search(r"\.py(:\w*)?$", text) is not None


def load(reference: str) -> Callable[..., Any]:
    file, _, name = reference.rpartition(".py")
    path, name = Path(f"{file}.py").expanduser(), name.lstrip(":")
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path in '{reference}'.")
    names = _run(path)
    if not callable(names.get(name)):
        own = [key for key, value in names.items() if getattr(value, "__module__", "") == path.stem]
        problem = f"has no function or class '{name}'" if name else "needs a name after a colon"
        raise InputError(
            f"{path} {problem}.{suggestion(name, own)} It defines: {', '.join(own) or 'nothing'}."
        )
    return names[name]


def _run(path: Path) -> dict[str, Any]:
    import cloudpickle

    folder = path.resolve().parent
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        with redirect_stdout(sys.stderr):  # stdout is for results
            return runpy.run_path(str(path), run_name=path.stem)
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} failed to load ({summary(error)}). Fix it and retry.") from error
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - known:
            module = sys.modules[name]
            home = folder / name.partition(".")[0]
            origin = Path(vars(module).get("__file__") or "")
            if origin == home.with_suffix(".py") or origin.is_relative_to(home):
                # Workers have no copy of the helpers beside the user's file.
                cloudpickle.register_pickle_by_value(module)


def name_of(code: Callable[..., Any]) -> str:
    return getattr(code, "__name__", type(code).__name__).strip("<>")
