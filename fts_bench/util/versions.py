"""Our version, and those of the libraries that decide a run's numbers."""

from functools import cache
from importlib import import_module

__version__ = "0.3.0"


@cache
def library_version(module: str) -> str:
    """Without importing it, unless it is installed under another name, as Triton often is."""
    # Slow to import, and this module loads before Ctrl-C can be caught.
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(module)
    except PackageNotFoundError:
        return str(import_module(module).__version__)
