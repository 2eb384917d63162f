"""Turns labels as they were written, such as `cat` or `7.0`, into class numbers from 0."""

import math
import unicodedata

import numpy as np

from fts_bench.data.raw import Part
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

MAX_CLASSES = 10_000
# The ways in which files write a missing value, which this package calls a gap.
GAPS = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "?"})
# A column with one of these headings is taken for the labels without asking.
SURE_LABEL_HEADINGS = frozenset({"label", "labels", "target"})
# These extra headings are only hints, because inputs can have them too.
LABEL_HEADINGS = SURE_LABEL_HEADINGS | {"class", "category", "digit", "y"}

ClassName = float | str


def plain_word(text: str) -> str:
    """Return one spelling for `Oak`, `oak` and `oak.`.

    A single letter keeps its case, since `A` and `a` are two classes in character recognition.
    """
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    text = text.rstrip(".") or text
    return text if len(text) == 1 else text.casefold()


def is_missing(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the examples that have no label."""
    if labels.dtype.kind != "U":
        return np.isnan(labels)
    distinct, indices = np.unique(labels, return_inverse=True)
    return np.array([word.strip().lower() in GAPS for word in distinct.tolist()])[indices]


def counts_from_0_or_1(distinct: np.ndarray) -> bool:
    """Whether these sorted values are 0, 1, 2 and so on, or 1, 2, 3 and so on."""
    first = distinct[0]
    return first in (0, 1) and np.array_equal(distinct, int(first) + np.arange(len(distinct)))


def class_numbers(parts: list[Part]) -> tuple[list[ClassName], list[np.ndarray]]:
    """Return the sorted class names, and each part's labels as indices into them.

    `parts` is the training part, followed by the test part if there is one.
    """
    names, indices = zip(*(_distinct_names(part.labels) for part in parts), strict=True)
    classes = sorted(set(names[0]), key=_numbers_then_words)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{parts[0].source} has {count(len(classes), 'distinct label')}, and 2 to "
            f"{MAX_CLASSES:,} are needed. Check that the labels are the examples' classes."
        )
    if unseen := sorted(set(names[-1]) - set(classes), key=_numbers_then_words):
        raise InputError(
            f"{parts[-1].source} has the label '{unseen[0]}', which no training example has. "
            "Use the same labels in both parts."
        )
    number_of = {name: number for number, name in enumerate(classes)}
    labels = []
    for part_names, part_indices in zip(names, indices, strict=True):
        labels.append(np.array([number_of[name] for name in part_names], np.int32)[part_indices])
    return classes, labels


def _distinct_names(labels: np.ndarray) -> tuple[list[ClassName], np.ndarray]:
    """The class of each distinct label, and each example's index into those."""
    distinct, indices = np.unique(labels, return_inverse=True)
    return [_class_name(str(label)) for label in distinct.tolist()], indices


def _class_name(text: str) -> ClassName:
    """Return the class that a label names, so that `7`, `7.0` and `"07"` are one class."""
    try:
        number = float(text)
    except ValueError:
        return plain_word(text)
    if math.isnan(number):  # a class that is called "nan"
        return plain_word(text)
    return int(number) if number.is_integer() else number


def _numbers_then_words(name: ClassName) -> tuple[object, ...]:
    """A sort key that puts numbers before words."""
    return (True, name.casefold(), name) if isinstance(name, str) else (False, name)
