"""Reads Keras-style `.npz` files, and arrays given through the Python API."""

import re
from collections.abc import Mapping
from operator import length_hint
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from fts_bench.data.raw import Part, Raw, require_room
from fts_bench.data.readers.files import VALIDATION_NAMES, opened
from fts_bench.util.errors import InputError, summary

_INPUT_NAMES = {"x", "images", "data", "inputs", "features"}
_LABEL_NAMES = {"y", "labels", "target", "targets"}


def read_npz(path: Path) -> Raw:
    """Read arrays named like `x_train` and `y_train`, or `x` and `y`. Pickles are refused."""
    with opened(path) as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                entries = archive.zip.infolist()
                if not all(entry.filename.endswith(".npy") for entry in entries):
                    raise InputError(
                        f"{path} is a zip archive. Unpack it and give the folder or file. If it is "
                        "a workbook, name it .xlsx."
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
    train = _named_part(arrays, source, "train") or _named_part(arrays, source, None)
    if not train:
        raise InputError(
            f"{source} has the arrays {', '.join(arrays) or '(none)'}. It needs inputs and labels: "
            "x_train and y_train (with x_test and y_test, if any), or x and y."
        )
    for role in ("test", *VALIDATION_NAMES):
        if test := _named_part(arrays, source, role):
            return Raw(train, test)
    return Raw(train)


def _named_part(arrays: Mapping[str, Any], source: str, role: str | None) -> Part | None:
    """Return the arrays of one role, such as `x_train` and `y_train` for "train", or None.

    With no role, it looks for plain names such as `x` and `y`.
    """

    role_words = {role} if role else set()

    def find(names: set[str]) -> Any:
        for key in arrays:
            words = set(re.split(r"[\W_]+", key.lower()))
            if words & names and words - names == role_words:
                return arrays[key]
        return None

    labels = find(_LABEL_NAMES)
    if labels is None:
        return None
    source, inputs_name = (f"{source} ({role})", f"x_{role}") if role else (source, "x")
    inputs = find(_INPUT_NAMES)
    if inputs is None:
        raise InputError(f"{source} has labels but no inputs. Name them {inputs_name}.")
    return Part(source, inputs, labels)


def from_arrays(dataset: Any) -> Raw:
    """Read `(x, y)`, two such pairs, or a mapping with the names that a .npz file would have."""
    source = "dataset"
    if isinstance(dataset, Mapping):
        return _from_named(dataset, source)
    match dataset:
        case (x, x_test, y, _) if 0 < length_hint(x) == length_hint(y) != length_hint(x_test):
            raise InputError(
                "The four parts of dataset seem to be in train_test_split's order. "
                "Give ((x_train, y_train), (x_test, y_test))."
            )
        case ((x, y), (x_test, y_test)) | (x, y, x_test, y_test):
            return Raw(Part("dataset (train)", x, y), Part("dataset (test)", x_test, y_test))
        case (x, y):
            return Raw(Part(source, x, y))
    raise InputError(
        "dataset must be a name, a path, a DataFrame or a pair of them, (x, y) or "
        "((x_train, y_train), (x_test, y_test))."
    )
