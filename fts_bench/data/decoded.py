"""Decode a set once, and keep the arrays under a digest of the files that they came from."""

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
    """Of the bytes as they are on disk, packed or not."""
    with opened(path), path.open("rb") as file:  # `opened` turns a failure into a message
        return hashlib.file_digest(file, algorithm).hexdigest()


def decode_once(files: Sequence[Path], options: str, decode: Callable[[], Dataset]) -> Dataset:
    """What `decode` gives, from the cache if the files and the options are as they were."""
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
    about = {each.name: getattr(data, each.name) for each in fields(data)}
    arrays: dict[str, Any] = {}
    for part in _PARTS:
        for name, array in vars(about.pop(part)).items():
            if array is not None:
                arrays[f"{part}_{name}"] = array
    with replacing(path) as draft:
        np.savez(draft, about=json.dumps(about), **arrays)


def _load(path: Path) -> Dataset:
    with np.load(path) as saved:
        about = json.loads(saved["about"].item())
        about |= {name: tuple(value) for name, value in about.items() if isinstance(value, list)}
        for part in _PARTS:
            inputs, labels = saved[f"{part}_inputs"], saved[f"{part}_labels"]
            about[part] = Split(inputs, labels, saved.get(f"{part}_groups"))
    return Dataset(**about)


def _remove_oldest(folder: Path) -> None:
    by_age = sorted(folder.glob("*.npz"), key=lambda path: path.stat().st_mtime)
    for old in by_age[:-_KEPT_SETS]:
        old.unlink()
