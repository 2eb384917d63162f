"""Our version, and those of the libraries that decide a run's numbers."""

from functools import cache
from importlib import import_module

__version__ = "0.4.0"


@cache
def library_version(module: str) -> str:
    """Return the installed version of a library, if possible without the cost of importing it."""
    # Imported late: this module loads before the Ctrl-C handler is set, so it must load quickly.
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(module)
    except PackageNotFoundError:  # it is installed under another name, as Triton often is
        return str(import_module(module).__version__)
