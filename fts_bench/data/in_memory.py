"""Data given through the Python API. pandas frames are read as the tables in files are."""

import sys
from dataclasses import replace
from typing import Any

from fts_bench.data.arrays import from_arrays
from fts_bench.data.choices import Choices
from fts_bench.data.raw import Raw
from fts_bench.data.sheets import frame_sheet, plain_heading
from fts_bench.data.tables import labelled, unlabelled
from fts_bench.util.errors import InputError


def from_python(given: Any, choices: Choices) -> Raw:
    if _is(given, "DataFrame"):
        return labelled(frame_sheet("The data", given), None, choices)
    if isinstance(given, tuple | list) and len(given) == 2 and _are_train_and_test(*given):
        train, test = map(frame_sheet, ("The training data", "The test data"), given)
        return labelled(train, test, choices)
    raw = from_arrays(given)
    parts: list[Any] = [part for part in (raw.train, raw.test) if part]
    _require_labels_in_order(parts)
    framed = [_is(part.inputs, "DataFrame") for part in parts]
    if not any(framed):
        return raw
    if not all(framed):
        raise InputError(
            "Only one of the training and test data is a DataFrame, so their columns cannot be "
            "matched by name. Give both as frames, or both as arrays."
        )
    columns = unlabelled(*(frame_sheet(p.source, p.inputs.reset_index(drop=True)) for p in parts))
    raw = Raw(*(replace(part, inputs=own) for part, own in zip(parts, columns, strict=True)))
    return replace(raw, label_names=_names(raw.train.labels))


def _names(labels: Any) -> tuple[str, ...]:
    """Not the numbers that pandas gives to any columns without a name."""
    names = labels.columns if _is(labels, "DataFrame") else [getattr(labels, "name", None)]
    return tuple(
        plain_heading(name) for name in names if isinstance(name, str) and not name.isdigit()
    )


def _is(given: Any, *kinds: str) -> bool:
    # Whoever has a frame has imported pandas, and nobody else should wait for it.
    pandas = sys.modules.get("pandas")
    return any(isinstance(given, getattr(pandas, kind)) for kind in kinds if pandas)


def _are_train_and_test(first: Any, second: Any) -> bool:
    """And not inputs and their labels, which are equally long and share no two names."""
    if not (_is(first, "DataFrame") and _is(second, "DataFrame")):
        return False
    shared = {str(name).lower() for name in first} & {str(name).lower() for name in second}
    return sum(len(first) != len(second) or not name.isdigit() for name in shared) > 1


def _require_labels_in_order(parts: list[Any]) -> None:
    """Labels are taken by position, so pandas' own names for them must not say otherwise."""
    for part in parts:
        indexed = _is(part.inputs, "DataFrame") and _is(part.labels, "DataFrame", "Series")
        if indexed and _disagree(part.inputs.index, part.labels.index):
            raise InputError(
                f"{part.source} has one index for its inputs and another for its labels. If the "
                "rows are in the same order, give y.to_numpy(). If only the index says which "
                "belong together, give y.loc[x.index]."
            )
    one_hot = [p.labels for p in parts if _is(p.labels, "DataFrame")]
    if len({tuple(frame) for frame in one_hot}) > 1 and any(f.shape[1] > 1 for f in one_hot):
        raise InputError(
            "The one-hot labels of the training and test data differ in their columns. "
            "Give one column of classes instead."
        )


def _disagree(first: Any, second: Any) -> bool:
    """An index that merely counts from 0 says nothing, unless the other is a shuffle of it."""
    if len(first) != len(second) or first.equals(second):
        return False
    counting = list(range(len(first)))
    return counting not in (first.tolist(), second.tolist()) or set(first) == set(second)
