"""What all readers share: opening files, detecting encodings, and listing folders.

Every failure becomes an `InputError` that names the file and a remedy.
"""

import gzip
import io
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import TextIO

from fts_bench.util.errors import InputError
from fts_bench.util.memory import require_memory

VALIDATION_NAMES = ("val", "valid", "validation")  # used for testing, if there is no test part
# For each encoding that is read, Python's codec that also skips its byte-order mark.
_CODECS = {
    "utf-8": "utf-8-sig",
    "utf-16le": "utf-16",
    "utf-16be": "utf-16",
    "windows-1252": "cp1252",
}
# Beautiful Soup logs a warning about a file that is not text, for which we have our own message.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open the file for reading bytes. A gzip file is unpacked, whatever its name."""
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


def text_encoding(path: Path) -> str:
    """Return the file's codec: UTF-8, UTF-16 with a byte-order mark, or else Windows-1252."""
    from bs4 import UnicodeDammit

    with opened(path) as file:
        require_memory(3 * path.stat().st_size, f"Reading {path}", "Use part of it.")
        decoded = UnicodeDammit(file.read(), user_encodings=["utf-8", "windows-1252"])
    text, codec = decoded.unicode_markup or "", _CODECS.get(decoded.original_encoding or "")
    is_binary = text.count("\0") > len(text) / 100
    if not codec or decoded.contains_replacement_characters or is_binary:
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. If it is a table or a text, "
            "save it as UTF-8."
        )
    return codec


@contextmanager
def opened_as_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open the file for reading text. Every style of line ending is read as a newline."""
    with opened(path) as file:
        yield io.TextIOWrapper(file, encoding)  # type: ignore[type-var]


def head(path: Path) -> bytes:
    """Return the file's first 512 bytes. Raises if it is empty, or is a web page."""
    with opened(path) as file:
        start = file.read(512)
    if not start:
        raise InputError(f"{path} is empty. Get a fresh copy.")
    if re.search(rb"<(!doctype|html|\?xml|head)", start.lower()):
        raise InputError(f"{path} is a web page, not data: the download failed. Download it again.")
    return start


def role(path: Path) -> str | None:
    """Return "train" or "test" if the file's name says which it is, and otherwise None."""
    name = path.name.lower().replace("t10k", " test ")
    roles = set(re.findall(r"(?<![a-z])(train|test)(?:ing)?(?:set|data|images)?(?![a-z])", name))
    return roles.pop() if len(roles) == 1 else None


def visible(folder: Path) -> list[Path]:
    """Return a folder's sorted entries, without hidden files and the litter of other programs."""
    litter = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith(litter))
    except OSError as error:
        raise InputError(
            f"Cannot read {folder}: {error.strerror}. Check its permissions."
        ) from None
