"""Checks the arrays that a reader returned, and brings them into one standard form.

In that form, images have their channels first and each example has one label, which is a number or
a string. A *part* is the training examples or the test examples.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fts_bench.data.labels import is_missing
from fts_bench.data.raw import Column, Part, Raw, require_room
from fts_bench.util.errors import InputError, summary

LARGEST_NUMBER = np.float64(1e38)  # about the most that float32 holds


def checked_parts(raw: Raw) -> tuple[list[Part], tuple[int, ...]]:
    """Return the parts in the standard form, and the shape of one example."""
    parts, shapes = zip(*map(_checked, raw.parts), strict=True)
    if math.prod(shapes[-1]) != math.prod(shapes[0]):
        raise InputError(
            f"The examples in {parts[-1].source} have shape {shapes[-1]}, but those in "
            f"{parts[0].source} have {shapes[0]}. Give both parts the same inputs."
        )
    return list(parts), shapes[0]


def require_finite(source: str, columns: list[Column], example_numbers: np.ndarray) -> None:
    """Raise if a value is too large for float32.

    `example_numbers` has each row's position in the source, for the message.
    """
    for column in columns:
        if column.values.dtype.kind != "f":
            continue
        infinite = np.abs(column.values) >= LARGEST_NUMBER
        if infinite.any():
            example = example_numbers[infinite.argmax()]
            raise InputError(
                f"{source} has an infinite value in example {example}, {column}. "
                "Replace it or remove the example."
            )


def _checked(part: Part) -> tuple[Part, tuple[int, ...]]:
    """Return one part in the standard form, and the shape of one example."""
    if isinstance(part.inputs, list) and part.inputs and isinstance(part.inputs[0], Column):
        return _with_plain_labels(part, len(part.inputs[0].values)), (len(part.inputs),)
    inputs = _checked_inputs(part.source, _array(part.source, part.inputs))
    return _with_plain_labels(replace(part, inputs=inputs), len(inputs)), inputs.shape[1:]


def _checked_inputs(source: str, inputs: np.ndarray) -> np.ndarray:
    """Return numeric inputs, with any images as [example, channel, height, width]."""
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or not inputs.size:
        message = (
            f"{source} has inputs of type {inputs.dtype} and shape {inputs.shape}. "
            "They must be numbers, with one row or image for each example."
        )
        if inputs.dtype.kind in "OUS":
            message += " For a table with text, give a DataFrame, or the path of a CSV file."
        raise InputError(message)
    require_room(source, inputs.size, inputs.itemsize)
    if inputs.ndim > 2 and inputs.dtype.kind == "f" and np.isnan(inputs.max()):
        example = np.isnan(inputs).reshape(len(inputs), -1).any(axis=1).argmax() + 1
        raise InputError(
            f"{source} has a missing value in example {example}. Fill it in or remove the example."
        )
    if inputs.ndim == 3:  # grey images
        return inputs[:, None]
    if inputs.ndim == 4 and inputs.shape[3] <= 4 < inputs.shape[1]:  # channels last
        return inputs.transpose(0, 3, 1, 2)
    return inputs


def _array(source: str, values: object) -> np.ndarray:
    try:
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            # np.asarray would give the values under the mask, which are often codes such as -999.
            return np.where(values.mask, np.nan, values.data)
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{source} cannot become an array ({summary(error)}).") from None


def _with_plain_labels(part: Part, examples: int) -> Part:
    """Return the part with one label for each example. One-hot labels become class numbers."""
    labels = _array(part.source, part.labels)
    is_wide = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    if is_wide and len(labels) == examples:
        one_hot = np.isin(labels, (0, 1)).all(axis=1) & (labels.sum(axis=1) == 1)
        if not one_hot.all():
            raise InputError(
                f"{part.source} is multi-label: the {labels.shape[1]} labels of example "
                f"{one_hot.argmin() + 1} are not one-hot. Give each example one class or target."
            )
        return replace(part, labels=labels.argmax(axis=1), declares_classes=True)
    if labels.size != examples:
        raise InputError(
            f"{part.source} has {examples:,} examples but {labels.size:,} labels. "
            "Each example needs one label: check that the files belong together."
        )
    return replace(part, labels=_numbers_or_words(labels.ravel()))


def _numbers_or_words(labels: np.ndarray) -> np.ndarray:
    """Convert labels of any other type, such as objects, bytes or dates, to floats or strings."""
    if labels.dtype.kind in "biufU":
        return labels
    objects = labels.tolist()
    words = np.array([_word(label) for label in objects])
    if not any(isinstance(label, str | bytes) for label in objects):
        with suppress(ValueError):
            return np.where(is_missing(words), "nan", words).astype(float)
    return words


def _word(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return "" if label is None else str(label)
