"""Reads IDX files, the format of MNIST. Each holds one array, of images or of labels."""

import math
import re
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np

from fts_bench.data.raw import Part, Raw, require_room
from fts_bench.data.readers.files import head, opened, role, visible
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_USUAL_NAME = re.compile(r"idx\d|ubyte", re.IGNORECASE)


def has_idx_header(start: bytes) -> bool:
    """Whether the bytes start with two zeros, a known type code and a number of dimensions."""
    return len(start) >= 8 and start[:2] == b"\0\0" and start[2] in _TYPES and 1 <= start[3] <= 4


def idx_files(folder: Path) -> list[Path]:
    """Return the folder's IDX files, recognised by name or by header.

    It also looks inside folders that are named like an IDX file, which archivers often make.
    """
    found = []
    for path in visible(folder):
        if _USUAL_NAME.search(path.name):
            found += idx_files(path) if path.is_dir() else [path]
        elif path.is_file():
            with suppress(InputError):  # some other file, whose state is not our concern
                if has_idx_header(head(path)):
                    found.append(path)
    return found


def read_idx(path: Path) -> np.ndarray:
    """Return the array in one IDX file."""
    start = head(path)
    if not has_idx_header(start) or len(start) < 4 + 4 * start[3]:
        raise InputError(f"{path} is not an IDX file, whatever its name. Get a fresh copy.")
    type_code, dimensions = start[2], start[3]
    dtype = np.dtype(_TYPES[type_code])
    shape = struct.unpack_from(f">{dimensions}I", start, 4)  # big-endian 32-bit sizes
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
    """Pair files of images with files of labels, by their names or else by their sizes."""
    arrays = _distinct_arrays(paths)
    role_order = {"train": 0, None: 1, "test": 2}
    train_first = sorted(arrays, key=lambda path: (role_order[role(path)], -len(arrays[path])))
    images = [path for path in train_first if arrays[path].ndim > 1]
    labels = [path for path in train_first if arrays[path].ndim == 1]

    has_only_training_labels = len(labels) == 1 and role(labels[0]) != "test"
    if (
        len(images) == 2
        and has_only_training_labels
        and len(arrays[labels[0]]) == len(arrays[images[0]])
    ):
        images.pop()  # test images without labels are of no use
    pairs = list(zip(images, labels, strict=False))
    mixes_parts = any({role(x), role(y)} == {"train", "test"} for x, y in pairs)
    sizes_without_role = [len(arrays[path]) for path in images if role(path) is None]
    sizes_tie = len(set(sizes_without_role)) < len(sizes_without_role)
    if len(images) != len(labels) or len(images) > 2 or mixes_parts or sizes_tie:
        raise InputError(
            f"{paths[0].parent} has {count(len(images), 'IDX file')} of images and "
            f"{len(labels)} of labels. It needs one of each for training and, optionally, for "
            "testing, with 'train' and 'test' in their names."
        )
    parts = [Part(f"{x} with {y.name}", arrays[x], arrays[y]) for x, y in pairs]
    return Raw(parts[0], parts[1] if len(parts) > 1 else None)


def _distinct_arrays(paths: list[Path]) -> dict[Path, np.ndarray]:
    """Each file's array, but only once for a file that is there both packed and unpacked."""
    arrays: dict[Path, np.ndarray] = {}
    for path in paths:
        array = read_idx(path)
        same_role = (other for known, other in arrays.items() if role(known) == role(path))
        if not any(np.array_equal(array, other) for other in same_role):
            arrays[path] = array
    return arrays
