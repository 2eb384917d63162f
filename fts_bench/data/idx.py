"""IDX files, the format of MNIST."""

import math
import re
import struct
from pathlib import Path

import numpy as np

from fts_bench.data.raw import Part, Raw, require_room
from fts_bench.data.reading import head, opened, role, visible
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_USUAL_NAME = re.compile(r"idx\d|ubyte", re.IGNORECASE)


def has_idx_header(start: bytes) -> bool:
    return len(start) >= 8 and start[:2] == b"\0\0" and start[2] in _TYPES and 1 <= start[3] <= 4


def idx_files(folder: Path) -> list[Path]:
    """Files known by name or by header. Archivers often put each in a folder of its own name."""
    found = []
    for path in visible(folder):
        if _USUAL_NAME.search(path.name):
            found += idx_files(path) if path.is_dir() else [path]
        elif path.is_file():
            try:
                found += [path] if has_idx_header(head(path)) else []
            except InputError:
                continue  # some other file, whose state is not our concern
    return found


def read_idx(path: Path) -> np.ndarray:
    start = head(path)
    if not has_idx_header(start) or len(start) < 4 + 4 * start[3]:
        raise InputError(f"{path} is not an IDX file, whatever its name. Get a fresh copy.")
    dtype, shape = np.dtype(_TYPES[start[2]]), struct.unpack_from(f">{start[3]}I", start, 4)
    require_room(path, math.prod(shape), dtype.itemsize)
    size = math.prod(shape) * dtype.itemsize
    with opened(path) as file:
        file.seek(4 + 4 * len(shape))
        content, beyond = file.read(size), file.read(1)
    if len(content) < size or beyond:
        problem = "is longer than its header says" if beyond else "is cut short"
        raise InputError(f"{path} {problem}: it should hold {shape[0]:,} items. Get a fresh copy.")
    return np.frombuffer(content, dtype).reshape(shape)


def read_idx_set(paths: list[Path]) -> Raw:
    arrays: dict[Path, np.ndarray] = {}
    for path in paths:
        array = read_idx(path)
        twins = (other for known, other in arrays.items() if role(known) == role(path))
        if not any(np.array_equal(array, other) for other in twins):  # packed and unpacked
            arrays[path] = array

    def train_first(dimensions: range) -> list[Path]:
        chosen = [path for path, array in arrays.items() if array.ndim in dimensions]
        order = {"train": 0, None: 1, "test": 2}
        return sorted(chosen, key=lambda path: (order[role(path)], -len(arrays[path])))

    images, labels = train_first(range(2, 5)), train_first(range(1, 2))
    unlabelled = len(images) == 2 and len(labels) == 1 and role(labels[0]) != "test"
    if unlabelled and len(arrays[labels[0]]) == len(arrays[images[0]]):
        images.pop()  # test images without labels
    unnamed = [len(arrays[path]) for path in images if role(path) is None]
    crossed = any(
        {*map(role, pair)} == {"train", "test"} for pair in zip(images, labels, strict=False)
    )
    unclear = crossed or len(set(unnamed)) < len(unnamed)
    if len(images) != len(labels) or len(images) > 2 or unclear:
        raise InputError(
            f"{paths[0].parent} has {count(len(images), 'IDX file')} of images and "
            f"{len(labels)} of labels. It needs one of each for training and, optionally, for "
            "testing, with 'train' and 'test' in their names."
        )
    train, *test = (
        Part(f"{x} with {y.name}", arrays[x], arrays[y])
        for x, y in zip(images, labels, strict=True)
    )
    return Raw(train, test[0] if test else None)
