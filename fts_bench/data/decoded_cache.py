"""A disk cache of decoded data sets, so that slow formats are parsed only once.

Each entry is a .npz file, named by a hash of the source files, the options and this package's code.
"""

import hashlib
import json
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from fts_bench.core.dataset import Dataset, Split
from fts_bench.data.readers.files import opened
from fts_bench.util.cache import cache_dir
from fts_bench.util.digests import digest, source_digest
from fts_bench.util.files import replacing

_KEPT_SETS = 12
_PARTS = ("train", "test")


def file_checksum(path: Path, algorithm: str = "sha256") -> str:
    """Return the checksum of the file's bytes on disk, without unpacking a gzip file."""
    with opened(path), path.open("rb") as file:  # `opened` turns a failure into a message
        return hashlib.file_digest(file, algorithm).hexdigest()


def decode_once(files: Sequence[Path], options: str, decode: Callable[[], Dataset]) -> Dataset:
    """Return `decode()`, or its cached result if the files and the options are unchanged."""
    # Names count too: they say which part a file is, and which class an image has.
    sources = [ascii(f"{file} {file_checksum(file)}") for file in files]
    path = cache_dir("decoded") / f"{digest(source_digest('data'), options, *sources)}.npz"
    try:
        data = _load(path)
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):  # absent or damaged
        data = None
    if data is None:
        data = decode()
        with suppress(OSError, MemoryError):
            _save(data, path)
            _remove_oldest(path.parent)
    return replace(data, files=tuple(files))


def _save(data: Dataset, path: Path) -> None:
    """Write the arrays, and the other fields as one JSON string."""
    metadata = {field.name: getattr(data, field.name) for field in fields(data)}
    arrays: dict[str, Any] = {}
    for part in _PARTS:
        for name, array in vars(metadata.pop(part)).items():
            if array is not None:
                arrays[f"{part}_{name}"] = array
    with replacing(path) as draft:
        np.savez(draft, about=json.dumps(metadata), **arrays)


def _load(path: Path) -> Dataset:
    with np.load(path) as saved:
        metadata = json.loads(saved["about"].item())
        for name, value in metadata.items():
            if isinstance(value, list):  # JSON has no tuples
                metadata[name] = tuple(value)
        for part in _PARTS:
            inputs, labels = saved[f"{part}_inputs"], saved[f"{part}_labels"]
            metadata[part] = Split(inputs, labels, saved.get(f"{part}_groups"))
    return Dataset(**metadata)


def _remove_oldest(folder: Path) -> None:
    by_age = sorted(folder.glob("*.npz"), key=lambda path: path.stat().st_mtime)
    for old in by_age[:-_KEPT_SETS]:
        old.unlink()
