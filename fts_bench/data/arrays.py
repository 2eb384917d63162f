"""Keras-style `.npz` files, and arrays given through the Python API."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fts_bench.data.prepare import Part, Raw, require_room
from fts_bench.data.reading import VALIDATION_NAMES, opened
from fts_bench.errors import InputError

_INPUTS, _LABELS = (
    {"x", "images", "data", "inputs", "features"},
    {"y", "labels", "target", "targets"},
)


def read_npz(path: Path) -> Raw:
    with opened(path) as file, np.load(file, allow_pickle=False) as archive:
        require_room(path, sum(entry.file_size for entry in archive.zip.infolist()), 1)
        if not all(name.endswith(".npy") for name in archive.zip.namelist()):
            raise InputError(f"{path} is a zip archive. Unpack it, and give the folder or file.")
        try:
            return _from_named(archive, str(path))
        except ValueError as error:
            if isinstance(error, InputError):
                raise
            cause = "pickled objects, which are never loaded" if "pickle" in str(error) else error
            raise InputError(
                f"Cannot read {path}: {cause}. Save plain numeric or text arrays."
            ) from None


def _from_named(arrays: Mapping[str, Any], source: str) -> Raw:
    def find(kind: set[str], part: set[str]) -> Any:
        for key in arrays:
            words = set(re.split(r"[\W_]+", key.lower()))
            if words & kind and words - kind == part:
                return arrays[key]
        return None

    def read(*part: str) -> Part | None:
        if (labels := find(_LABELS, set(part))) is None:
            return None
        name = " ".join([source, *(f"({word})" for word in part)])
        if (inputs := find(_INPUTS, set(part))) is None:
            raise InputError(
                f"{name} has labels but no inputs. Name them {'_'.join(['x', *part])}."
            )
        return Part(name, inputs, labels)

    if not (train := read("train") or read()):
        raise InputError(
            f"{source} has the arrays {', '.join(arrays) or '(none)'}. It needs inputs and labels: "
            "x_train and y_train (with x_test and y_test, if any), or x and y."
        )
    return Raw(train, next(filter(None, map(read, ["test", *VALIDATION_NAMES])), None))


def from_python(given: Any) -> Raw:
    source = "The data"
    if isinstance(given, Mapping):
        return _from_named(given, source)
    match given:
        case ((x, y), (x_test, y_test)) | (x, y, x_test, y_test):
            return Raw(Part("The training data", x, y), Part("The test data", x_test, y_test))
        case (x, y):
            return Raw(Part(source, x, y))
    raise InputError(
        "dataset must be a name, a path, (x, y) or ((x_train, y_train), (x_test, y_test))."
    )
