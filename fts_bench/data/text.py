"""A text as windows of characters, each with the characters that follow them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fts_bench.core.dataset import Dataset, Split
from fts_bench.data.reading import opened, visible
from fts_bench.util.errors import InputError
from fts_bench.util.memory import require_memory
from fts_bench.util.phrases import count

CONTEXT = 64
_TRAINING_SHARE = 0.9
_LEAST_CHARACTERS = 10 * (CONTEXT + 1)  # which leave a window to test on
_BYTES_PER_CHARACTER = 24  # at the peak of reading


def read_text(path: Path, name: str) -> Dataset:
    """The end tests, so that no test window lies between two that train."""
    codes = np.frombuffer(_decoded(path).encode("utf-32-le"), np.uint32)
    if len(codes) < _LEAST_CHARACTERS:
        raise InputError(
            f"{path} has {count(len(codes), 'character')}, and at least {_LEAST_CHARACTERS} are "
            "needed. Give a longer text."
        )
    used = np.bincount(codes) > 0
    if (kinds := int(used.sum())) < 2:
        raise InputError(f"{path} only repeats one character. Give a text.")
    ids, cut = (used.cumsum(dtype=np.int64) - 1)[codes], int(_TRAINING_SHARE * len(codes))
    return Dataset(name, _windows(ids[:cut]), _windows(ids[cut:]), (CONTEXT,), kinds, task="text")


def read_own_text(path: Path, name: str) -> Dataset:
    files = visible(path) if path.is_dir() else [path]
    if len(files) != 1 or files[0].is_dir():
        raise InputError(f"{path} is a folder, and a language model needs one text file. Name it.")
    data = read_text(files[0], name)
    reading = f"text of {data.classes:,} different characters; the last tenth tests."
    return replace(data, reading=reading)


def _decoded(path: Path) -> str:
    require_memory(_BYTES_PER_CHARACTER * path.stat().st_size, f"Reading {path}", "Use part of it.")
    with opened(path) as file:
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            problem = f"byte {error.start + 1:,} is not valid"
        else:
            if "\0" not in text:
                return text.replace("\r\n", "\n")
            problem = "it holds zero bytes"
    raise InputError(f"{path} is not UTF-8 text: {problem}. Give a text file, saved as UTF-8.")


def _windows(ids: np.ndarray) -> Split:
    end = (len(ids) - 1) // CONTEXT * CONTEXT
    return Split(ids[:end].reshape(-1, CONTEXT), ids[1 : end + 1].reshape(-1, CONTEXT))
