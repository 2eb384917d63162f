"""Which files can be written. Checked before any training."""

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


def checked_path(given: PathLike, option: str) -> Path:
    path, known = Path(given).expanduser(), PICTURES if option == "plot" else FORMATS
    if path.suffix.lower() not in known:
        raise InputError(
            f"--{option} {path}: the extension picks the format, so use one of {', '.join(known)}."
        )
    check_writable(path)
    return path
