"""What the readers of users' files share."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten

from fts_bench.util.errors import InputError

VALIDATION_NAMES = ("val", "valid", "validation")  # such a part tests, if there is no test part


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedIOBase]:
    """The file's contents. Browsers unpack archives and keep the name, so only the bytes count."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        cause = shorten(str(error), 80)  # zipfile may quote the whole file
        raise InputError(f"{path} is cut short or damaged ({cause}). Get a fresh copy.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from None


def head(path: Path) -> bytes:
    """The first bytes of a file that should hold data."""
    with opened(path) as file:
        start = file.read(512)
    if not start:
        raise InputError(f"{path} is empty. Get a fresh copy.")
    if re.search(rb"<(!doctype|html|\?xml|head)", start.lower()):
        raise InputError(f"{path} is a web page, not data: the download failed. Download it again.")
    return start


def role(path: Path) -> str | None:
    """`train` or `test`, if the name says which."""
    name = path.name.lower().replace("t10k", " test ")
    roles = set(re.findall(r"(?<![a-z])(train|test)(?:ing)?(?:set|data|images)?(?![a-z])", name))
    return roles.pop() if len(roles) == 1 else None


def visible(folder: Path) -> list[Path]:
    """A folder's entries, less what file managers and archivers leave there."""
    litter = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith(litter))
    except OSError as error:
        raise InputError(
            f"Cannot read {folder}: {error.strerror}. Check its permissions."
        ) from None
