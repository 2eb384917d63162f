"""What every reader's examples must satisfy."""

import numpy as np

from fts_bench.data.raw import Column, Part, require_room
from fts_bench.util.errors import InputError, summary


def checked(part: Part) -> tuple[Part, tuple[int, ...]]:
    """The part with one label for each example, and an example's shape, channels first."""
    source = part.source
    if isinstance(part.inputs, list) and part.inputs and isinstance(part.inputs[0], Column):
        labels = _labels(part, len(part.inputs[0].values))
        return Part(source, part.inputs, labels), (len(part.inputs),)
    inputs = _array(source, part.inputs)
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or not inputs.size:
        raise InputError(
            f"{source} has inputs of type {inputs.dtype} and shape {inputs.shape}. "
            "They must be numbers, with one row or image for each example."
            + " For a table with text, give a DataFrame, or the path of a CSV file."
            * (inputs.dtype.kind in "OUS")
        )
    require_room(source, inputs.size, inputs.itemsize)
    labels = _labels(part, len(inputs))
    if inputs.ndim > 2 and inputs.dtype.kind == "f" and np.isnan(inputs.max()):
        example = np.isnan(inputs).reshape(len(inputs), -1).any(axis=1).argmax() + 1
        raise InputError(
            f"{source} has a missing value in example {example}. Fill it in or remove the example."
        )
    if inputs.ndim == 3:
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and inputs.shape[3] <= 4 < inputs.shape[1]:
        inputs = inputs.transpose(0, 3, 1, 2)
    return Part(source, inputs, labels), inputs.shape[1:]


def _array(source: str, given: object) -> np.ndarray:
    try:
        return np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{source} cannot become an array ({summary(error)}).") from None


def _labels(part: Part, examples: int) -> np.ndarray:
    source, labels = part.source, _array(part.source, part.labels)
    wide = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    if wide and len(labels) == examples:
        one_hot = np.isin(labels, (0, 1)).all(axis=1) & (labels.sum(axis=1) == 1)
        if not one_hot.all():
            raise InputError(
                f"{source} is multi-label: the {labels.shape[1]} labels of example "
                f"{one_hot.argmin() + 1} are not one-hot. Give each example one class or target."
            )
        labels = labels.argmax(axis=1)
    if labels.size != examples:
        raise InputError(
            f"{source} has {examples:,} examples but {labels.size:,} labels. "
            "Each example needs one label: check that the files belong together."
        )
    return labels.ravel()


def require_finite(source: str, columns: list[Column]) -> None:
    for column in (column for column in columns if column.values.dtype.kind == "f"):
        if (huge := np.abs(column.values) >= np.float64(1e38)).any():
            raise InputError(
                f"{source} has an infinite value in example {huge.argmax() + 1}, {column}. "
                "Replace it or remove the example."
            )
