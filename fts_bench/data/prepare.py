"""The last step of loading: splits the examples, scales their inputs and builds the `Dataset`.

Inputs are prepared in one of three ways. Images stay bytes, ids for an embedding stay unchanged,
and all else is encoded column by column.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fts_bench.core.dataset import Dataset, Split, TaskName
from fts_bench.data import descriptions
from fts_bench.data.choices import Choices
from fts_bench.data.labels import class_numbers
from fts_bench.data.pixels import all_resized, as_pixels, image_shape
from fts_bench.data.raw import Raw
from fts_bench.data.readers.sheet import Tables
from fts_bench.data.review import Examples, review
from fts_bench.data.splitting import Division, content_order, divide, held_out
from fts_bench.data.standard_form import checked_parts
from fts_bench.data.tabular.encoding import comparable, encoded, fit, side_by_side, unchanged
from fts_bench.data.targets import standardised
from fts_bench.data.text import with_validation_windows
from fts_bench.util.errors import InputError, require_count
from fts_bench.util.phrases import count


@dataclass(frozen=True)
class _Inputs:
    """The training and test inputs as a network takes them, and how they were split."""

    division: Division
    train: np.ndarray
    test: np.ndarray
    shape: tuple[int, ...]
    description: str  # for the caption
    notes: list[str] = field(default_factory=list)


def prepare_published(raw: Raw, name: str) -> Dataset:
    """Return a named set, such as MNIST, with its published split and any duplicates."""
    parts, shape = checked_parts(raw)
    names, labels = class_numbers(parts)
    splits = []
    for part, numbers in zip(parts, labels, strict=True):
        pixels = np.ascontiguousarray(part.inputs).reshape(len(numbers), -1)
        splits.append(Split(pixels, numbers)[content_order(pixels, numbers)])
    train, test = splits
    return Dataset(name, train, test, shape, len(names))


def prepare(
    raw_data: Raw | Tables, name: str, choices: Choices, published: Mapping[str, str], as_ids: bool
) -> Dataset:
    """Return a user's own data, checked, split and scaled.

    `published` maps a hash of a named set's examples to its name, so that a user's copy of MNIST is
    called MNIST. `as_ids` leaves the inputs unscaled.
    """
    examples = review(raw_data, choices, as_ids)
    pixels = as_pixels(name, examples.inputs) if examples.are_images and not as_ids else None
    if pixels:
        inputs = _image_inputs(examples, pixels, choices.image_size)
    else:
        inputs = _id_inputs(examples) if as_ids else _scaled_inputs(examples)
    _require_image_size(examples.source, inputs.shape, choices.image_size)

    division, is_regression = inputs.division, not examples.class_names
    # The test examples come from the last part, which is the first if the user gave only one.
    train = Split(inputs.train, examples.labels[0][division.train])
    test = Split(inputs.test, examples.labels[-1][division.test])
    notes = descriptions.ignored_rows(raw_data) if isinstance(raw_data, Tables) else []
    notes += descriptions.class_sizes(examples.class_names, examples.labels[0])
    notes += [*division.notes, *examples.notes, *inputs.notes]
    target_std = float(train.labels.std()) if is_regression else None
    if is_regression:
        notes.append(descriptions.target_scale(train.labels))
        train, test = standardised(examples.source, train, test)
    outputs = 1 if is_regression else len(examples.class_names)
    task: TaskName = "regress" if is_regression else "classify"
    data = Dataset(name, train, test, inputs.shape, outputs, task=task)
    if pixels and not examples.groups and data.fingerprint in published:
        return replace(data, name=published[data.fingerprint])

    if division.groups:
        train = replace(train, groups=division.groups[0][division.train])
        test = replace(test, groups=division.groups[-1][division.test])
    return replace(
        data,
        train=train,
        test=test[~division.leaked] if division.leaked.any() else test,
        target_std=target_std,
        notes=tuple(notes),
        reading=descriptions.reading(examples, inputs.description),
        given_shape=examples.shape,
        is_table=len(examples.shape) == 1 and not pixels,
    )


def with_validation(data: Dataset, examples: int) -> Dataset:
    """Return the data with about so many training examples held out for validation."""
    if data.task == "text":
        return with_validation_windows(data, examples)
    require_count("validation", examples, 1, len(data.train) - data.classes)
    held = held_out(data.train.labels, examples, data.train.groups)
    if not held.any():
        raise InputError(f"{data.name} has too few different examples for validation. Add more.")
    return replace(data, train=data.train[~held], validation=data.train[held])


def _divide(examples: Examples, inputs: list[np.ndarray]) -> Division:
    return divide(examples.source, inputs, examples.labels, examples.groups)


def _id_inputs(examples: Examples) -> _Inputs:
    ids = unchanged(examples.source, examples.inputs)
    division = _divide(examples, ids)
    description = f"{count(len(examples.inputs[0]), 'input')}, unscaled, as ids"
    train, test = ids[0][division.train], ids[-1][division.test]
    return _Inputs(division, train, test, examples.shape, description)


def _image_inputs(examples: Examples, pixels: list[np.ndarray], size: int | None) -> _Inputs:
    shape = examples.shape if len(examples.shape) > 1 else image_shape(len(examples.inputs[0]))
    if size and len(shape) == 3 and shape[1:] != (size, size):
        pixels = [all_resized(examples.source, part, shape, size) for part in pixels]
        shape = (shape[0], size, size)
    division = _divide(examples, pixels)
    train, test = pixels[0][division.train], pixels[-1][division.test]
    return _Inputs(division, train, test, shape, descriptions.image_inputs(shape))


def _scaled_inputs(examples: Examples) -> _Inputs:
    """Encode each column, using statistics of the training examples only."""
    values = comparable(examples.inputs)
    division = _divide(examples, [side_by_side(part) for part in values])
    encoders = [
        fit(cells[division.train], column.is_nominal)
        for cells, column in zip(values[0], examples.inputs[0], strict=True)
    ]
    train = encoded(values[0], division.train, encoders)
    test = encoded(values[-1], division.test, encoders)
    shape = examples.shape if len(examples.shape) > 1 else train.shape[1:]
    notes = descriptions.encoding_notes(examples.inputs, encoders)
    return _Inputs(division, train, test, shape, descriptions.table_inputs(encoders), notes)


def _require_image_size(source: str, shape: tuple[int, ...], size: int | None) -> None:
    if size and shape[1:] != (size, size):
        raise InputError(
            f"--image-size resizes image files and arrays of 8-bit images, and {source} holds "
            "neither. Remove it."
        )
