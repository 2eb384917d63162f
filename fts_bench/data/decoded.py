"""Decode a set once, and keep the arrays under a digest of the files that they came from."""

import hashlib
import json
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from fts_bench.core.dataset import Dataset, Split
from fts_bench.data.reading import opened
from fts_bench.data.splitting import originals
from fts_bench.util.cache import cache_dir
from fts_bench.util.digests import digest, source_digest
from fts_bench.util.files import replacing

_KEPT_SETS = 12


def file_checksum(path: Path, algorithm: str = "sha256") -> str:
    with opened(path), path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def decode_once(files: Sequence[Path], options: str, decode: Callable[[], Dataset]) -> Dataset:
    # Names count too: they say which part a file is, and which class an image has.
    sources = [f"{file} {file_checksum(file)}" for file in files]
    folder = cache_dir("decoded")
    path = folder / f"{digest(source_digest('data'), options, *map(ascii, sources))}.npz"
    with (
        suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile),
        np.load(path) as saved,
    ):
        about = json.loads(saved["about"].item())
        train, test = (Split(saved[f"x_{part}"], saved[f"y_{part}"]) for part in ("train", "test"))
        about |= {key: tuple(value) for key, value in about.items() if isinstance(value, list)}
        if about["groups_copies"]:
            train, test = (replace(part, groups=originals(part.inputs)) for part in (train, test))
        return replace(Dataset(train=train, test=test, **about), files=tuple(files))
    data = decode()
    about = {f.name: getattr(data, f.name) for f in fields(data) if f.name not in ("train", "test")}
    with suppress(OSError, MemoryError):
        with replacing(path) as draft:
            np.savez(
                draft,
                about=json.dumps(about),
                x_train=data.train.inputs,
                y_train=data.train.labels,
                x_test=data.test.inputs,
                y_test=data.test.labels,
            )
        for old in sorted(folder.glob("*.npz"), key=lambda p: p.stat().st_mtime)[:-_KEPT_SETS]:
            old.unlink()
    return replace(data, files=tuple(files))
