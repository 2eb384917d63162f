"""Reads data given through the Python API: arrays, tensors or pandas DataFrames."""

import sys
from dataclasses import replace
from typing import Any

from fts_bench.data.raw import Part, Raw
from fts_bench.data.readers.arrays import from_arrays
from fts_bench.data.readers.frames import frame_sheet
from fts_bench.data.readers.sheet import Tables, plain_heading
from fts_bench.util.errors import InputError


def from_python(dataset: Any) -> Raw | Tables:
    """Return `Tables` if the inputs are DataFrames, and otherwise the arrays as `Raw`."""
    if _is_pandas(dataset, "DataFrame"):
        return Tables(frame_sheet("dataset", dataset))
    if isinstance(dataset, tuple | list) and len(dataset) == 2 and _are_train_and_test(*dataset):
        train, test = dataset
        return Tables(frame_sheet("dataset (train)", train), frame_sheet("dataset (test)", test))

    raw = from_arrays(dataset)
    parts: list[Any] = raw.parts  # whose inputs and labels are still as the user gave them
    _require_labels_in_order(parts)
    raw = replace(raw, train=_with_declared_classes(raw.train), label_names=_names(parts[0].labels))
    are_frames = [_is_pandas(part.inputs, "DataFrame") for part in parts]
    if not any(are_frames):
        return raw
    if not all(are_frames):
        raise InputError(
            "Only one of the training and test data is a DataFrame, so their columns cannot be "
            "matched by name. Give both as frames, or both as arrays."
        )
    sheets = [frame_sheet(part.source, part.inputs.reset_index(drop=True)) for part in parts]
    return Tables(sheets[0], sheets[1] if raw.test else None, labels_apart=raw)


def _with_declared_classes(part: Part) -> Part:
    is_categorical = str(getattr(part.labels, "dtype", "")) == "category"
    return replace(part, declares_classes=is_categorical)


def _names(labels: Any) -> tuple[str, ...]:
    """Return the labels' pandas names, except the numbers that pandas gives to unnamed columns."""
    names = labels.columns if _is_pandas(labels, "DataFrame") else [getattr(labels, "name", None)]
    return tuple(
        plain_heading(name) for name in names if isinstance(name, str) and not name.isdigit()
    )


def _is_pandas(value: Any, *classes: str) -> bool:
    # Whoever has a frame has imported pandas already, and nobody else should wait for it.
    pandas = sys.modules.get("pandas")
    return pandas is not None and any(isinstance(value, getattr(pandas, name)) for name in classes)


def _are_train_and_test(first: Any, second: Any) -> bool:
    """Whether two frames share two headings, as opposed to being inputs and their labels."""
    if not (_is_pandas(first, "DataFrame") and _is_pandas(second, "DataFrame")):
        return False
    shared = {str(name).lower() for name in first} & {str(name).lower() for name in second}
    if len(first) == len(second):  # inputs and one-hot labels may both be headed 0, 1, 2
        shared = {name for name in shared if not name.isdigit()}
    return len(shared) > 1


def _require_labels_in_order(parts: list[Any]) -> None:
    """Raise if a pandas index or heading contradicts matching labels to inputs by position."""
    for part in parts:
        if not _is_pandas(part.inputs, "DataFrame"):
            continue
        has_index = _is_pandas(part.labels, "DataFrame", "Series")
        if has_index and _disagree(part.inputs.index, part.labels.index):
            raise InputError(
                f"{part.source} has one index for its inputs and another for its labels. If the "
                "rows are in the same order, give y.to_numpy(). If only the index says which "
                "belong together, give y.loc[x.index]."
            )
    headings = {tuple(part.labels) for part in parts if _is_pandas(part.labels, "DataFrame")}
    if len(headings) > 1 and max(map(len, headings)) > 1:
        raise InputError(
            "The one-hot labels of the training and test data differ in their columns. "
            "Give one column of classes instead."
        )


def _disagree(first: Any, second: Any) -> bool:
    """Whether two indexes say that their rows do not match by position.

    An index that merely counts from 0 says nothing, unless the other is a shuffle of it.
    """
    if len(first) != len(second) or first.equals(second):
        return False
    counting = list(range(len(first)))
    return counting not in (first.tolist(), second.tolist()) or set(first) == set(second)
