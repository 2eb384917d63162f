"""Keras-style `.npz` files, and arrays given through the Python API."""

import re
from collections.abc import Mapping
from operator import length_hint
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from fts_bench.data.raw import Part, Raw, require_room
from fts_bench.data.reading import VALIDATION_NAMES, opened
from fts_bench.util.errors import InputError, summary

_INPUTS, _LABELS = (
    {"x", "images", "data", "inputs", "features"},
    {"y", "labels", "target", "targets"},
)


def read_npz(path: Path) -> Raw:
    with opened(path) as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                entries = archive.zip.infolist()
                if not all(entry.filename.endswith(".npy") for entry in entries):
                    raise InputError(
                        f"{path} is a zip archive, such as a workbook. Unpack it and give the "
                        "folder or file, or save the table as CSV."
                    )
                require_room(path, sum(entry.file_size for entry in entries), 1)
                return _from_named(archive, str(path))
        except InputError:
            raise
        # A damaged array's header fails in Python's own parser, and a zip's flags in zipfile.
        except (ValueError, SyntaxError, TokenError, RuntimeError, OverflowError) as error:
            pickled = "pickle" in str(error)
            cause = "pickled objects, which are never loaded" if pickled else summary(error)[:100]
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


def from_arrays(given: Any) -> Raw:
    source = "The data"
    if isinstance(given, Mapping):
        return _from_named(given, source)
    match given:
        case (x, x_test, y, _) if 0 < length_hint(x) == length_hint(y) != length_hint(x_test):
            raise InputError(
                "The four parts of dataset seem to be in train_test_split's order. "
                "Give ((x_train, y_train), (x_test, y_test))."
            )
        case ((x, y), (x_test, y_test)) | (x, y, x_test, y_test):
            return Raw(Part("The training data", x, y), Part("The test data", x_test, y_test))
        case (x, y):
            return Raw(Part(source, x, y))
    raise InputError(
        "dataset must be a name, a path, a DataFrame or a pair of them, (x, y) or "
        "((x_train, y_train), (x_test, y_test))."
    )
