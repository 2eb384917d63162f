"""Reads a text file as data for a character-level language model.

An example is a *window* of `context` character ids. Its labels are the same window, shifted on by
one character.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from fts_bench.core.dataset import DEFAULT_CONTEXT, Dataset, Split
from fts_bench.data.readers.files import opened_as_text, text_encoding, visible
from fts_bench.util.errors import InputError, require_count
from fts_bench.util.memory import require_memory
from fts_bench.util.phrases import count

_TRAINING_SHARE = 0.9
_MOST_BLOCKS = 100  # each leaves a seam in the training text
# Shorter stretches of text recur by chance, so finding one again is no sign of a copy.
_SHORTEST_COPY = 64
_PIECE = 1 << 24  # characters hashed at a time
_BYTES_PER_CHARACTER = 40  # at the peak of reading


def read_text(path: Path, name: str, context: int = DEFAULT_CONTEXT) -> Dataset:
    """Read a named text. Its last tenth is the test part, as in published results."""
    ids, characters = _character_ids(path, "utf-8-sig", context)
    cut = int(_TRAINING_SHARE * len(ids))
    train, test = _windows(ids[:cut], context), _windows(ids[cut:], context)
    return Dataset(name, train, test, (context,), characters, task="text", files=(path,))


def read_own_text(path: Path, name: str, context: int = DEFAULT_CONTEXT) -> Dataset:
    """Read a user's text.

    Its end may be unlike the rest, so the test part is made of blocks from all through it.
    """
    files = visible(path) if path.is_dir() else [path]
    if len(files) != 1 or files[0].is_dir():
        raise InputError(f"{path} is a folder, and a language model needs one text file. Name it.")
    (file,) = files
    encoding = text_encoding(file)
    # Short windows are split and checked for copies several at a time, as one stretch.
    windows_per_stretch = math.ceil(_SHORTEST_COPY / context)
    ids, characters = _character_ids(file, encoding, windows_per_stretch * context)
    stretches = _windows(ids, windows_per_stretch * context)
    train, test = _hold_out_blocks(stretches, round((1 - _TRAINING_SHARE) * len(stretches)))

    is_copy = _found_in(train.inputs.ravel(), test.inputs)
    if is_copy.all():
        raise InputError(
            f"The blocks of {file} that would test only repeat other parts of it. Remove the "
            "repeats."
        )
    train, test = _cut(train, context), _cut(test[~is_copy], context)
    notes = []
    if encoding == "cp1252":
        notes.append(f"{file} is not UTF-8, so it was read as Windows-1252.")
    if is_copy.any():
        copies = count(int(is_copy.sum()) * windows_per_stretch, "test window")
        notes.append(f"Left out {copies} that the training part has.")
    training_counts = np.bincount(train.inputs.ravel(), minlength=characters)
    is_unseen = training_counts[test.labels] == 0
    if is_unseen.mean() >= 0.01:
        share = f"{is_unseen.mean():.0%}"
        notes.append(f"{share} of the test characters never occur in the training part.")
    return Dataset(
        name,
        train,
        test,
        (context,),
        characters,
        notes=tuple(notes),
        reading=f"text of {characters:,} different characters; blocks from all through it test.",
        task="text",
        files=(file,),
    )


def with_validation_windows(data: Dataset, windows: int) -> Dataset:
    """Hold out training windows in the same way as the test part was held out."""
    require_count("validation", windows, 1, len(data.train) - 1)
    is_tested_on_blocks = data.test.groups is not None
    if is_tested_on_blocks:
        train, validation = _hold_out_blocks(data.train, windows)
    else:
        train, validation = data.train[:-windows], data.train[-windows:]
    return replace(data, train=train, validation=validation)


def _hold_out_blocks(windows: Split, wanted: int) -> tuple[Split, Split]:
    """Return the windows that remain, and `wanted` held-out ones in evenly spaced blocks."""
    blocks = min(wanted, _MOST_BLOCKS)
    block_of_window = np.arange(wanted) * blocks // wanted
    # Each block lies in the middle of an equal share of the windows that remain.
    remaining = len(windows) - wanted
    remaining_before = (2 * block_of_window + 1) * remaining // (2 * blocks)
    held = remaining_before + np.arange(wanted)
    others = np.delete(np.arange(len(windows)), held)
    # A block's windows are neighbours in the text, so they are not independent examples.
    return windows[others], replace(windows[held], groups=block_of_window)


def _character_ids(path: Path, encoding: str, context: int) -> tuple[np.ndarray, int]:
    """The text as numbers from 0, and how many different characters it has."""
    require_memory(_BYTES_PER_CHARACTER * path.stat().st_size, f"Reading {path}", "Use part of it.")
    with opened_as_text(path, encoding) as text:
        codes = np.frombuffer(text.read().encode("utf-32-le"), np.uint32)
    needed = 10 * (context + 1)  # which leave a window to test on
    if len(codes) < needed:
        remedy = ", or a shorter --context" if context > DEFAULT_CONTEXT else ""
        raise InputError(
            f"{path} has {count(len(codes), 'character')}, and at least {needed:,} are "
            f"needed. Give a longer text{remedy}."
        )
    is_used = np.bincount(codes) > 0
    if is_used.sum() < 2:
        raise InputError(f"{path} only repeats one character. Give a text.")
    id_of_code = is_used.cumsum(dtype=np.int64) - 1
    return id_of_code[codes], int(is_used.sum())


def _windows(ids: np.ndarray, context: int) -> Split:
    """Cut the text into windows that do not overlap: inputs and labels are [window, context]."""
    end = (len(ids) - 1) // context * context
    return Split(ids[:end].reshape(-1, context), ids[1 : end + 1].reshape(-1, context))


def _cut(stretches: Split, context: int) -> Split:
    """Cut each stretch of text into windows, which stay in its group."""
    groups = stretches.groups
    if groups is not None:
        groups = groups.repeat(stretches.inputs.shape[1] // context)
    inputs, labels = stretches.inputs.reshape(-1, context), stretches.labels.reshape(-1, context)
    return Split(inputs, labels, groups)


def _found_in(text: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    """Whether each stretch occurs anywhere in the text, by 64-bit hashes."""
    length = stretches.shape[1]
    wanted, found = _hashes(stretches, length)[:, 0], []
    for start in range(0, len(text), _PIECE):
        hashes = _hashes(text[start : start + _PIECE + length - 1], length)
        found.append(hashes[np.isin(hashes, wanted)])
    return np.isin(wanted, np.concatenate(found))


def _hashes(ids: np.ndarray, length: int) -> np.ndarray:
    """A hash of each stretch of `length` ids along the last axis.

    Each round joins the hashes of two neighbouring stretches into that of one twice as long. In
    the last round they may overlap.
    """
    hashes, covered = ids.astype(np.uint64), 1
    while covered < length:
        shift = min(covered, length - covered)
        left = (hashes[..., :-shift] + np.uint64(covered)) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (left ^ (left >> np.uint64(29))) + hashes[..., shift:]
        covered += shift
    return hashes
