"""From examples as they were read to a `Dataset`. Every source of data ends here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fts_bench.core.dataset import Dataset, Split
from fts_bench.data import remarks
from fts_bench.data.checks import checked, require_finite
from fts_bench.data.choices import Choices
from fts_bench.data.columns import AS_ASKED, choose_inputs, is_kept
from fts_bench.data.encoding import comparable, encoded, fit, side_by_side, unchanged
from fts_bench.data.labels import class_numbers
from fts_bench.data.pixels import as_pixels, image_shape
from fts_bench.data.raw import Column, Part, Raw
from fts_bench.data.splitting import (
    content_order,
    copies_by_chance,
    found_among,
    held_out,
    originals,
)
from fts_bench.data.targets import quantities, require_classes, standardised
from fts_bench.util.errors import InputError, require_count
from fts_bench.util.phrases import count

TEST_SHARE = 0.2


@dataclass(frozen=True)
class _Division:
    train: np.ndarray  # rows of the first part
    test: np.ndarray  # rows of the last part, which is the first if there is only one
    leaked: np.ndarray  # marks those of `test` that are copies of a training example
    groups_copies: bool
    notes: list[str]


def prepare_published(raw: Raw, name: str) -> Dataset:
    """A named set's images and parts stay as published, copies and all."""
    assert raw.test
    (train, shape), (test, _) = checked(raw.train), checked(raw.test)
    names, labels = class_numbers([train, test])
    splits = []
    for part, numbers in zip((train, test), labels, strict=True):
        pixels = np.ascontiguousarray(part.inputs).reshape(len(numbers), -1)
        splits.append(Split(pixels, numbers)[content_order(pixels, numbers)])
    return Dataset(name, splits[0], splits[1], shape, len(names))


def prepare(
    raw: Raw, name: str, choices: Choices, published: Mapping[str, str], as_ids: bool
) -> Dataset:
    """A user's own data. `published` gives the named sets' names by their fingerprints."""
    source = raw.train.source
    parts, shape = _checked_parts(raw)
    flat = len(shape) == 1
    if not raw.label:
        if not flat:
            choices.refuse_columns(source)
        elif choices.label is not None:
            raise InputError(f"{source} has its labels apart, so --label-column does not apply.")
    columns = [_columns(part) for part in parts]
    label = raw.label or Column(0, "y", parts[0].labels)
    if targets := quantities(parts, choices.task):
        names, labels = list[float | str](), targets
    else:
        if not choices.task and not (flat and is_kept(source, columns[0], label, choices)):
            require_classes(source, raw.label, parts[0].labels)
        names, labels = class_numbers(parts)
    left_out: dict[Column, str] = {}
    given_shape = shape
    if flat:
        left_out = choose_inputs(
            source, columns[0], label, labels[0], raw.label_headings, choices, as_ids
        )
        given_shape = (len(columns[0]) - list(left_out.values()).count(AS_ASKED),)
        used = [column not in left_out for column in columns[0]]
        columns = [[c for c, use in zip(part, used, strict=True) if use] for part in columns]
    for part, its_columns in zip(parts, columns, strict=True):
        require_finite(part.source, its_columns)

    pixels = None if as_ids else as_pixels(name, columns, flat)
    if as_ids:
        ids = unchanged(name, columns)
        division = _divide(source, ids, labels)
        inputs, shape = (ids[0][division.train], ids[-1][division.test]), given_shape
        described, notes = f"{count(len(columns[0]), 'input')}, unscaled, as ids", list[str]()
    elif pixels:
        division = _divide(source, pixels, labels)
        inputs = pixels[0][division.train], pixels[-1][division.test]
        shape = image_shape(len(columns[0])) if flat else shape
        described, notes = remarks.image_inputs(shape), []
    else:
        values = comparable(columns)
        division = _divide(source, list(map(side_by_side, values)), labels)
        encoders = [
            fit(cells[division.train], column.is_nominal)
            for cells, column in zip(values[0], columns[0], strict=True)
        ]
        inputs = (
            encoded(values[0], division.train, encoders),
            encoded(values[-1], division.test, encoders),
        )
        shape = inputs[0].shape[1:] if flat else shape
        described, notes = remarks.table_inputs(encoders), remarks.encoding_notes(columns, encoders)

    train = Split(inputs[0], labels[0][division.train])
    test = Split(inputs[1], labels[-1][division.test])
    target_std = float(train.labels.std()) if targets else None
    if targets:
        notes = [*notes, remarks.target_scale(train.labels)]
        train, test = standardised(source, train, test)
    if division.groups_copies:
        train, test = (replace(part, groups=originals(part.inputs)) for part in (train, test))
    data = Dataset(
        name, train, test, shape, len(names) or 1, task="regress" if targets else "classify"
    )
    if pixels and data.fingerprint in published:
        return replace(data, name=published[data.fingerprint])
    return replace(
        data,
        test=test[~division.leaked] if division.leaked.any() else test,
        target_std=target_std,
        notes=(*remarks.class_sizes(names, labels[0]), *division.notes, *notes),
        reading=remarks.reading(raw.label, len(names), described, left_out),
        groups_copies=division.groups_copies,
        given_shape=given_shape,
        is_table=flat and not pixels,
    )


def with_validation(data: Dataset, examples: int) -> Dataset:
    if data.task == "text":  # its windows must stay in order, and those held out apart
        require_count("validation", examples, 1, len(data.train) - 1)
        return replace(data, train=data.train[:-examples], validation=data.train[-examples:])
    require_count("validation", examples, 1, len(data.train) - data.classes)
    groups = originals(data.train.inputs) if data.groups_copies else None
    held = held_out(data.train.labels, examples, groups)
    if not held.any():
        raise InputError(f"{data.name} has too few different examples for validation. Add more.")
    return replace(data, train=data.train[~held], validation=data.train[held])


def _checked_parts(raw: Raw) -> tuple[list[Part], tuple[int, ...]]:
    parts, shapes = zip(*(checked(part) for part in (raw.train, raw.test) if part), strict=True)
    if math.prod(shapes[-1]) != math.prod(shapes[0]):
        raise InputError(
            f"The examples in {parts[-1].source} have shape {shapes[-1]}, but those in "
            f"{parts[0].source} have {shapes[0]}. Give both parts the same inputs."
        )
    return list(parts), shapes[0]


def _columns(part: Part) -> list[Column]:
    if isinstance(part.inputs, list):
        return part.inputs
    table = part.inputs.reshape(len(part.inputs), -1)
    table = table.view(np.uint8) if table.dtype == bool else table
    return [Column(number, "", values) for number, values in enumerate(table.T, 1)]


def _divide(source: str, inputs: list[np.ndarray], labels: list[np.ndarray]) -> _Division:
    order, *given = (content_order(*part) for part in zip(inputs, labels, strict=True))
    first = originals(inputs[0])
    if not first.any():
        raise InputError(f"All examples in {source} are the same. Check the inputs.")
    shared = found_among(inputs[1], inputs[0])[given[0]] if given else np.zeros(0, bool)
    by_chance, natural = copies_by_chance(inputs[0], first, int(shared.sum()))
    if given:
        leaked = shared & (not by_chance)
        if leaked.all():
            raise InputError(
                f"Every test example is a copy of one in {source}. Give a test part of other "
                "examples, or none."
            )
        note = (
            f"Left out {count(int(leaked.sum()), 'test example')} that the training part has too."
        )
        return _Division(order, given[0], leaked, not natural, [note] * bool(leaked.any()))

    wanted = round(TEST_SHARE * len(order))
    held = held_out(labels[0][order], wanted, None if natural else first[order])
    if not held.any():
        raise InputError(f"{source} has too few different examples to split. Add more.")
    notes = [
        f"No labelled test part: {held.sum():,} of {len(held):,} examples were held out by a "
        "seeded, stratified split."
    ]
    if copies := int((first != np.arange(len(first))).sum()):
        fate = (
            "With so few categories that is natural, so they may be on both sides of the split."
            if natural
            else "Copies stay on one side of the split."
        )
        notes.append(f"The inputs of {count(copies, 'example')} repeat another's. {fate}")
    return _Division(order[~held], order[held], np.zeros(held.sum(), bool), not natural, notes)
