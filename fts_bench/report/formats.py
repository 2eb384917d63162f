"""The file formats of --output and --plot, and the check of their paths before any training."""

from pathlib import Path

from fts_bench.util.errors import InputError
from fts_bench.util.files import PathLike, check_writable

FORMATS = {
    ".txt": "table",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
    ".csv": "csv",
    ".json": "json",
}
PICTURES = (".png", ".svg", ".pdf")


def checked_path(file: PathLike, option: str) -> Path:
    """Return the path for the option "output" or "plot".

    Raises if its extension is unknown or it cannot be written.
    """
    path = Path(file).expanduser()
    extensions = PICTURES if option == "plot" else FORMATS
    if path.suffix.lower() not in extensions:
        known = ", ".join(extensions)
        raise InputError(
            f"--{option} {path}: the extension picks the format, so use one of {known}."
        )
    check_writable(path)
    return path
