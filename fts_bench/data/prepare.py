"""From examples as they were read to a `Dataset`. Every source of data ends here."""

import math
import unicodedata
from dataclasses import dataclass, field, replace

import numpy as np

from fts_bench.data.dataset import Dataset, Split
from fts_bench.engines.chance import generator
from fts_bench.errors import InputError, summary
from fts_bench.memory import require_memory
from fts_bench.phrases import count
from fts_bench.spec import require_count

MAX_VALUES = 20_000_000_000
MAX_CLASSES = 10_000
TEST_SHARE = 0.2
# k/255 is this far from exact, in pixel levels, when it was saved as fp16 or with three decimals.
_ROUNDING = 0.13
_CHUNK = 4096
_NO_LABEL = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "?")


@dataclass
class Part:
    source: str  # the file, for messages
    inputs: np.ndarray
    labels: np.ndarray


@dataclass
class Raw:
    train: Part
    test: Part | None = None
    notes: list[str] = field(default_factory=list)


def require_room(source: object, values: int, item_bytes: int) -> None:
    if values > MAX_VALUES:
        raise InputError(
            f"{source} holds {values:,} values. Use a subset of at most {MAX_VALUES:,}."
        )
    copies = item_bytes + (2 if item_bytes == 1 else 12)
    require_memory(values * copies, f"Reading {source}", "Use a subset of it.")


def prepare(raw: Raw, name: str) -> Dataset:
    parts = [_checked(part) for part in (raw.train, raw.test) if part]
    shape = parts[0].inputs.shape[1:]
    if math.prod(parts[-1].inputs.shape[1:]) != math.prod(shape):
        raise InputError(
            f"The examples in {parts[-1].source} have shape {parts[-1].inputs.shape[1:]}, but "
            f"those in {parts[0].source} have {shape}. Give both parts the same inputs."
        )
    parts = _narrowed(parts)
    names, numbers = _class_numbers(parts)
    classes = len(names)
    splits = [_in_content_order(p.inputs, labels) for p, labels in zip(parts, numbers, strict=True)]
    notes = list(raw.notes)
    if any(isinstance(name, str) for name in names):  # a misspelt word would be a class of its own
        sizes = np.bincount(numbers[0])
        rarest = [f"{names[n]} ({sizes[n]:,})" for n in np.argsort(sizes, kind="stable")[:10]]
        notes.append(f"{classes:,} classes, the rarest first: {', '.join(rarest)}.")
    if raw.test is None:
        splits = list(_stratified(splits[0], round(TEST_SHARE * len(splits[0]))))
        if not all(map(len, splits)):
            raise InputError(
                f"{raw.train.source} has too few examples per class to split. Add more."
            )
        notes.append(
            f"No labelled test part: {len(splits[1]):,} of {sum(map(len, splits)):,} examples "
            "were held out by a seeded, stratified split."
        )
    if (splits[0].inputs.min(axis=0) == splits[0].inputs.max(axis=0)).all():
        raise InputError(f"All examples in {raw.train.source} are the same. Check the inputs.")
    train, test = _scaled(*splits)
    if train.inputs.dtype == np.uint8 and test.inputs.dtype != np.uint8:
        brightest = test.inputs.max()
        if brightest < 0.004 or brightest > 100:
            raise InputError(
                f"One part of {name} has pixels from 0 to 255, and the other from 0 to 1. "
                "Save both on one scale."
            )
    if train.inputs.dtype != np.uint8:
        notes.append("Each input was scaled to 0-1 by its range in the training part.")
    elif len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0] >= 64:
        shape = (1, side, side)
    return Dataset(name, train, test, shape, classes, notes=tuple(notes))


def with_validation(data: Dataset, examples: int) -> Dataset:
    require_count("validation", examples, 1, len(data.train) - data.classes)
    train, validation = _stratified(data.train, examples)
    return replace(data, train=train, validation=validation)


def _checked(part: Part) -> Part:
    source = part.source
    try:
        inputs, labels = np.asarray(part.inputs), np.asarray(part.labels)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{source} cannot become an array ({summary(error)}).") from None
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or not inputs.size:
        raise InputError(
            f"{source} has inputs of type {inputs.dtype} and shape {inputs.shape}. "
            "They must be numbers, with one row or image for each example."
        )
    require_room(source, inputs.size, inputs.itemsize)
    wide = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    if wide and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.size != len(inputs):
        raise InputError(
            f"{source} has {len(inputs):,} examples but {labels.size:,} labels. "
            "Each example needs one label: check that the files belong together."
        )
    if inputs.dtype.kind == "f":
        sizes = np.abs(inputs).reshape(len(inputs), -1).max(axis=1)
        if not (finite := sizes.astype(float) < 1e38).all():
            raise InputError(
                f"{source} has a missing or infinite value in example {finite.argmin() + 1}. "
                "Fill it in or remove the example."
            )
    if inputs.ndim == 3:
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and inputs.shape[3] <= 4 < inputs.shape[1]:
        inputs = inputs.transpose(0, 3, 1, 2)
    return Part(source, inputs, labels.ravel())


def _narrowed(parts: list[Part]) -> list[Part]:
    """As bytes or fp32. An input far from 0, such as a time, is moved first, to keep its detail."""
    if all(part.inputs.dtype == np.uint8 for part in parts):
        return parts
    flat = [part.inputs.reshape(len(part.inputs), -1) for part in parts]
    low, high = flat[0].min(axis=0).astype(float), flat[0].max(axis=0).astype(float)
    offset = np.where((low < high) & (np.abs(low) > 1000 * (high - low)), low, 0)
    moved = (inputs - offset if offset.any() else inputs for inputs in flat)
    # Adding 0 turns -0.0 into 0.0.
    return [
        replace(part, inputs=inputs.astype(np.float32) + np.float32(0))
        for part, inputs in zip(parts, moved, strict=True)
    ]


def _class_name(label: object, source: str) -> tuple[bool, int | str]:
    """Sorts numbers by value, before words. `7`, `7.0` and `"07"` are one class."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()
    if text.lower() in _NO_LABEL:
        raise InputError(
            f"{source} has an example whose label is missing ('{text}'). Add it or remove the "
            "example. If that is a class, rename it."
        )
    try:
        number = float(text)
    except ValueError:
        return True, " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".").split())
    if not number.is_integer():
        raise InputError(
            f"{source} has the label {text}. Labels are classes: whole numbers or words."
        )
    return False, int(number)


def _class_numbers(parts: list[Part]) -> tuple[list[int | str], list[np.ndarray]]:
    found = []
    for part in parts:
        labels = part.labels
        if labels.dtype == object:
            labels = np.array(["" if label is None else str(label) for label in labels])
        distinct, which = np.unique(labels, return_inverse=True)
        found.append(([_class_name(label, part.source) for label in distinct.tolist()], which))
    classes = {name: number for number, name in enumerate(sorted(set(found[0][0])))}
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{parts[0].source} has {count(len(classes), 'distinct label')}, and 2 to "
            f"{MAX_CLASSES:,} are needed. Check that the labels are the examples' classes."
        )
    if unseen := sorted(set(found[-1][0]) - set(classes)):
        raise InputError(
            f"{parts[-1].source} has the label '{unseen[0][1]}', which no training example has. "
            "Use the same labels in both parts."
        )
    numbers = [np.array([classes[n] for n in names], np.int32)[which] for names, which in found]
    return [name for _, name in classes], numbers


def _in_content_order(inputs: np.ndarray, labels: np.ndarray) -> Split:
    """Folders of images have no order of their own, so no source's order may reach the result."""
    inputs = np.ascontiguousarray(inputs).reshape(len(inputs), -1)
    # Big-endian bytes sort as the numbers do, so pixels give one order in any type and scale.
    keys = inputs.astype(inputs.dtype.newbyteorder(">"), copy=False)
    rows = keys.view(f"V{keys.strides[0]}").ravel()
    return Split(inputs, labels)[np.lexsort((labels, rows))]


def _stratified(split: Split, wanted: int) -> tuple[Split, Split]:
    """The rest, and `wanted` examples drawn from each class in proportion to its size."""
    shuffled = generator(0).permutation(len(split))
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    sizes = np.bincount(split.labels)
    rank = np.arange(len(split)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    size = np.repeat(sizes, sizes)
    spare = rank + 1 < size  # each class keeps an example to train on
    drawn = by_class[spare][np.argsort(((rank + 0.5) / size)[spare], kind="stable")[:wanted]]
    held = np.zeros(len(split), bool)
    held[drawn] = True
    return split[~held], split[held]


def _as_pixels(inputs: np.ndarray, factor: int) -> np.ndarray | None:
    if inputs.dtype == np.uint8 and factor == 1:
        return inputs
    pixels = np.empty(inputs.shape, np.uint8)
    for start in range(0, len(inputs), _CHUNK):
        levels = inputs[start : start + _CHUNK] * np.float32(factor)
        nearest = np.rint(levels).clip(0, 255)
        if np.abs(levels - nearest).max() > (_ROUNDING if factor > 1 else 1e-3):
            return None
        pixels[start : start + _CHUNK] = nearest
    return pixels


def _scaled(train: Split, test: Split) -> tuple[Split, Split]:
    """The one scaling rule, fitted on the training part. docs/data.md states it."""
    brightest = float(train.inputs.max())
    factor = 255 if brightest <= 1 else 1
    pixels = _as_pixels(train.inputs, factor) if brightest * factor > 127.5 else None
    if pixels is not None:
        test_inputs = _as_pixels(test.inputs, factor)
        if test_inputs is None:
            test_inputs = test.inputs * np.float32(factor / 255)
        return Split(pixels, train.labels), Split(test_inputs, test.labels)
    low = train.inputs.min(axis=0).astype(np.float32)
    span = train.inputs.max(axis=0) - low
    span[span == 0] = np.inf  # an input that never varies teaches nothing, and becomes 0
    return Split((train.inputs - low) / span, train.labels), Split(
        (test.inputs - low) / span, test.labels
    )
